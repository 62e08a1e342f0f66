//! What sampling keeps for a kernel node.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_proto::CallTotals;

use crate::driver::arguments::SavedNode;
use crate::driver::{self, FunctionAttribute, Graph, GraphNode, KernelNode, Launch, LaunchAttributes, Stream};
use crate::measure::{ContextState, KernelState, Resolver, Shape};
use crate::registry::graph::{self, Placement};
use crate::shm::Region;

pub type Node = graph::Node<KernelWork>;

pub struct KernelWork {
    pub shape: Arc<Shape>,
    /// Unless its kernel can have no twin.
    pub swappable: Option<Arc<SwappableNode>>,
    /// What each launch adds, if a known call of a library made the node.
    pub call: Option<CallTotals>,
}

/// A kernel node that could run a twin.
pub struct SwappableNode {
    pub handle: GraphNode,
    pub kernel: Arc<KernelState>,
    pub shape: Arc<Shape>,
    /// The program's parameters, which are put back after a twin's launch.
    pub saved: SavedNode,
    pub placement: Placement,
    context: Arc<ContextState>,
    is_excluded: AtomicBool,
}

impl SwappableNode {
    pub fn is_usable_in(&self, context: &Arc<ContextState>) -> bool {
        (Arc::ptr_eq(context, &self.context) || Arc::ptr_eq(context.owner(), &self.context))
            && self.kernel.kernel.is_loaded()
            && !self.is_excluded.load(Relaxed)
    }

    /// It gets no twin from now on.
    pub fn exclude(&self) {
        self.is_excluded.store(true, Relaxed);
    }

    pub fn exclude_because(&self, region: &Region, reason: &str) {
        self.exclude();
        region.set_reason(self.kernel.kernel.id, reason);
    }

    /// The launch that it stands for, when its graph is launched into `stream`.
    pub fn as_launch(&self, stream: Stream) -> Launch {
        let size = self.shape.true_size(&self.saved.node.size);
        Launch { function: self.kernel.kernel.function, size, stream, attributes: self.placement.attributes }
    }
}

/// See [`graph::nodes_of`].
pub fn nodes_of(resolver: &Resolver<'_>, graph: Graph, handles: &[GraphNode], is_child: bool) -> Vec<Node> {
    graph::nodes_of(graph, handles, is_child, &|handle, node, placement| describe(resolver, handle, node, placement))
}

/// `handle` is the node's in the graph that was instantiated. `None` if its shape cannot be recorded.
pub fn describe(
    resolver: &Resolver<'_>,
    handle: GraphNode,
    node: &KernelNode,
    placement: Placement,
) -> Option<KernelWork> {
    let function = if node.function.0 != 0 { node.function } else { node.kernel };
    let given = Some(node.context).filter(|context| context.0 != 0);
    let functions = || resolver.modules.describe(function)?.context.filter(|context| context.0 != 0);
    let context = given.or_else(functions).or_else(driver::Context::current)?;
    let current = context.enter().ok()?;
    let context = resolver.context(context, &current)?;
    let kernel = resolver.kernel(&context, function, &current)?;
    // A node may report its function's preference as its own.
    let preferred = || kernel.kernel.function.attribute(FunctionAttribute::SharedCarveout);
    let carveout = placement.attributes.carveout.filter(|percent| preferred() != Ok(i32::from(*percent)));
    let placement = Placement { attributes: LaunchAttributes { carveout, ..placement.attributes }, ..placement };
    let captured = resolver.captured_calls.find(&kernel.kernel, *node);
    let (call, size_class) = match captured {
        Some(call) => (Some(call.totals), call.size_class),
        None => (None, kernel.likeliest_size_class(resolver.region, &node.size, placement.attributes)),
    };
    let shape = kernel.shape(resolver.region, context.gpu(), &node.size, placement.attributes, size_class, &current)?;

    if kernel.twins.arch.is_none() {
        return Some(KernelWork { shape, swappable: None, call });
    }
    let Some(saved) = kernel.kernel.function.parameter_layout().ok().and_then(|it| SavedNode::new(*node, it)) else {
        let reason = "it runs in a CUDA graph, whose arguments this driver does not describe";
        resolver.region.set_reason(kernel.kernel.id, reason);
        return Some(KernelWork { shape, swappable: None, call });
    };
    let is_excluded = AtomicBool::new(false);
    let swappable = SwappableNode { handle, kernel, shape: Arc::clone(&shape), saved, placement, context, is_excluded };
    Some(KernelWork { shape, swappable: Some(Arc::new(swappable)), call })
}
