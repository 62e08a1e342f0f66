//! Reads a graph's nodes from the driver.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_proto::KernelId;

use super::{Context, Kernel, Shape};
use crate::cuda::arguments::SavedNode;
use crate::cuda::{self, FunctionAttribute, Graph, GraphNode, KernelNode, LaunchAttributes, node};
use crate::monitor::Monitor;

/// Child graphs are followed this deep.
const MAX_DEPTH: usize = 64;
/// A copy or fill of up to this many bytes takes about as long as an empty one.
const BRIEF_BYTES: u64 = 1 << 20;

/// A kernel node that could run a twin.
pub struct Site {
    pub handle: GraphNode,
    pub kernel: Arc<Kernel>,
    pub shape: Arc<Shape>,
    pub saved: SavedNode,
    pub placement: Placement,
    context: Arc<Context>,
    given_up: AtomicBool,
}

/// What stays the same about a kernel node when the program gives it new parameters.
#[derive(Clone, Copy)]
pub struct Placement {
    pub attributes: LaunchAttributes,
    /// Whether no other node of the executable runs before it.
    pub is_first: bool,
}

impl Site {
    pub fn is_usable_in(&self, context: &Arc<Context>) -> bool {
        (Arc::ptr_eq(context, &self.context) || Arc::ptr_eq(context.home(), &self.context))
            && self.kernel.is_current()
            && !self.given_up.load(Relaxed)
    }

    pub fn give_up(&self) {
        self.given_up.store(true, Relaxed);
    }
}

#[derive(PartialEq)]
pub struct Edges {
    /// Equal for two graphs whose nodes, taken in order, are joined alike.
    hash: u64,
    pub is_chain: bool,
}

pub enum Work {
    /// The start of a graph's nodes, with its edges if they can be read.
    Edges(Option<Edges>),
    /// With its shape, unless that could not be recorded.
    Kernel(Option<(KernelId, Arc<Shape>)>, Option<Arc<Site>>),
    /// Kernels may run that the host cannot count.
    Opaque,
    /// Its memory lives as long as its graph, which must then end when the program says.
    Allocation,
    /// It writes no memory itself.
    Inert,
    /// A copy or a fill, with whether it is a small one.
    Transfer(bool),
    Other,
}

pub struct Node {
    pub handle: GraphNode,
    pub work: Work,
    pub enabled: bool,
    /// That of a kernel node.
    pub placement: Option<Placement>,
}

/// `handle` is the node's in the graph that was instantiated.
pub fn kernel_work(monitor: &'static Monitor, handle: GraphNode, node: &KernelNode, placement: Placement) -> Work {
    let describe = || {
        let function = if node.function.0 != 0 { node.function } else { node.kernel };
        let given = Some(node.context).filter(|context| context.0 != 0);
        let own = || monitor.modules.describe(function)?.context.filter(|context| context.0 != 0);
        let context = given.or_else(own).or_else(cuda::Context::current)?;
        let (region, current) = (monitor.region()?, context.enter().ok()?);
        let context = monitor.contexts.get(monitor, context, &current)?;
        let kernel = context.kernel(monitor, function, &current)?;
        // A node may report its function's preference as its own.
        let preferred = || kernel.function.attribute(FunctionAttribute::SharedCarveout);
        let carveout = placement.attributes.carveout.filter(|percent| preferred() != Ok(i32::from(*percent)));
        let placement = Placement { attributes: LaunchAttributes { carveout, ..placement.attributes }, ..placement };
        let shape = kernel.shape(region, &context.gpu, &node.size, placement.attributes, &current)?;

        let saved = kernel.arch.and_then(|_| SavedNode::new(*node, kernel.function.parameter_layout().ok()?));
        if kernel.arch.is_some() && saved.is_none() {
            region.set_reason(kernel.id, "it runs in a CUDA graph, whose arguments this driver does not describe");
        }
        let record = (kernel.id, Arc::clone(&shape));
        let site = saved.map(|saved| Site {
            handle,
            kernel,
            shape,
            saved,
            placement,
            context,
            given_up: AtomicBool::new(false),
        });
        Some(Work::Kernel(Some(record), site.map(Arc::new)))
    };
    describe().unwrap_or(Work::Kernel(None, None))
}

/// The nodes in the driver's order, with a child graph's right after its own. `known` has the
/// handles to use in place of their own, where `graph` stands in for one that was instantiated.
/// `depth` is 0 unless it stands in for a child graph.
pub fn nodes_of(monitor: &'static Monitor, graph: Graph, known: &[GraphNode], depth: usize) -> Vec<Node> {
    let (_relaxed, mut list) = (cuda::Relaxed::new(), Vec::new());
    list_nodes(monitor, graph, depth, known, &mut list);
    list
}

fn list_nodes(monitor: &'static Monitor, graph: Graph, depth: usize, known: &[GraphNode], list: &mut Vec<Node>) {
    let head = |work| Node { handle: GraphNode(0), work, enabled: true, placement: None };
    let Some(handles) = graph.nodes().ok().filter(|_| depth < MAX_DEPTH) else { return list.push(head(Work::Opaque)) };
    let edges = graph.edges().ok();
    list.push(head(Work::Edges(edges.as_ref().map(|edges| summarize(edges, &handles)))));
    let dependent = edges.map(|edges| HashSet::<_>::from_iter(edges.into_iter().map(|(_, to)| to)));
    for own in handles {
        let (kind, handle) = (own.kind(), known.get(list.len()).copied().unwrap_or(own));
        let is_first = depth == 0 && dependent.as_ref().is_some_and(|nodes| !nodes.contains(&own));
        let placement = (kind == Ok(node::KERNEL)).then(|| Placement { attributes: own.launch_attributes(), is_first });
        let work = match kind {
            Ok(node::KERNEL) if own.is_device_updatable() => Work::Opaque,
            Ok(node::KERNEL) => match own.kernel().ok().zip(placement) {
                Some((kernel, placement)) => kernel_work(monitor, handle, &kernel, placement),
                None => Work::Kernel(None, None),
            },
            Ok(node::CONDITIONAL) | Err(_) => Work::Opaque,
            Ok(node::ALLOCATION) => Work::Allocation,
            Ok(node::EMPTY | node::CHILD_GRAPH) => Work::Inert,
            Ok(kind @ (node::COPY | node::FILL)) => Work::Transfer(own.bytes(kind).is_some_and(|it| it <= BRIEF_BYTES)),
            Ok(_) => Work::Other,
        };
        list.push(Node { handle, work, enabled: true, placement });
        if kind == Ok(node::CHILD_GRAPH) {
            list_nodes(monitor, own.child().unwrap_or_default(), depth + 1, known, list);
        }
    }
}

fn summarize(edges: &[(GraphNode, GraphNode)], handles: &[GraphNode]) -> Edges {
    let (index, mut hasher): (HashMap<_, _>, _) = (handles.iter().zip(0_usize..).collect(), DefaultHasher::new());
    edges.iter().for_each(|(from, to)| (index.get(from), index.get(to)).hash(&mut hasher));
    let (starts, ends): (HashSet<_>, HashSet<_>) = edges.iter().copied().unzip();
    let is_chain = [edges.len(), starts.len(), ends.len()] == [handles.len().saturating_sub(1); 3];
    Edges { hash: hasher.finish(), is_chain }
}
