//! The kernels in each executable graph, followed through the program's updates.
//!
//! A graph is cloned when it is instantiated, for a shadow. That ends at the first update, and twins then go into the
//! program's own executable, through the node handles of its *source* graph. So when the program destroys that source,
//! it is kept until its executables are destroyed too.
//!
//! A graph holds references to user objects, and an executable holds its own. Keeping the source is harmless only
//! while those are the same, so in a process with user objects it ends when either gets others.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use warpmeter_proto::Tally;

use super::nodes::{self, KernelWork, Node, nodes_of};
use super::{GraphContents, GraphStats};
use crate::driver::{Graph, GraphExec, GraphNode, KernelNode, RelaxedCapture};
use crate::measure::Resolver;
use crate::quiesce::Quiesce;
use crate::registry::graph::Work;
use crate::shm::Region;
use crate::sys::lock;
use crate::twins::shadow::Shadow;

/// Flags of an instantiation.
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
/// Once graphs with shadows have more nodes than this, their sources are not kept as well.
const MAX_KEPT_NODES: usize = 1024;

struct Executable {
    nodes: Vec<Node>,
    /// The place of each handle in `nodes`.
    index: HashMap<GraphNode, usize>,
    /// Whether kernels may launch it too.
    has_device_launch: bool,
    /// The source graph, if it is being kept.
    source: Option<Graph>,
    /// False once the source may hold user objects that this executable does not.
    may_keep_source: bool,
    /// Whether each node's parameters are known for certain, so that they can be put back after a twin's launch.
    is_changeable: bool,
    /// Worked out at the first launch after a change.
    contents: Option<Arc<GraphContents>>,
    /// The shadow that a change has made useless, until it can be destroyed.
    stale_shadow: Option<Arc<Shadow>>,
    stats: Arc<GraphStats>,
}

/// A source graph that executables need.
#[derive(Default)]
struct Source {
    executables: usize,
    is_destroyed_by_program: bool,
}

#[derive(Default)]
pub struct Executables {
    executables: Mutex<HashMap<GraphExec, Executable>>,
    sources: Mutex<HashMap<Graph, Source>>,
    has_user_objects: AtomicBool,
}

impl Executables {
    pub fn instantiated(&self, resolver: &Resolver<'_>, exec: GraphExec, graph: Graph, flags: u64) {
        let (nodes, has_device_launch) = (nodes_of(resolver, graph, &[], false), flags & DEVICE_LAUNCH != 0);
        let has_any = |test: fn(&Work<KernelWork>) -> bool| nodes.iter().any(|node| test(&node.work));
        let is_changeable = !has_device_launch
            && !has_any(|work| matches!(work, Work::Opaque | Work::Allocation))
            && has_any(|work| matches!(work, Work::Kernel(Some(KernelWork { swappable: Some(_), .. }))));
        let (mut source, mut contents, stats) = (None, None, Arc::default());
        if is_changeable {
            source = Some(graph);
            lock(&self.sources).entry(graph).or_default().executables += 1;
            // The updates of other nodes have no hooks, so a shadow would miss them.
            if !has_any(|work| matches!(work, Work::Other)) {
                contents = contents_of_shadow(resolver, graph, flags, nodes.len(), &stats);
            }
        }
        let index = nodes.iter().enumerate().map(|(index, node)| (node.handle, index)).collect();
        let executable = Executable {
            nodes,
            index,
            has_device_launch,
            source,
            may_keep_source: true,
            is_changeable,
            contents,
            stale_shadow: None,
            stats,
        };
        executable.explain(resolver.region);
        lock(&self.executables).insert(exec, executable);
        if has_device_launch {
            // The host may never launch it.
            resolver.region.counter.tally(Tally::OpaqueGraphLaunches, 1);
        }
    }

    /// The program destroys a graph. Says whether that is put off, since it is the source of an executable.
    pub fn defer_destruction(&self, region: &Region, graph: Graph) -> bool {
        let mut executables = lock(&self.executables);
        let shadowed = executables.values().filter(|it| it.has_shadow()).map(|it| it.nodes.len()).sum::<usize>();
        let users = Vec::from_iter(executables.values_mut().filter(|it| it.source == Some(graph)));
        let is_too_costly = shadowed > MAX_KEPT_NODES && users.iter().all(|it| it.has_shadow());
        for user in users.into_iter().filter(|it| is_too_costly || !it.may_keep_source) {
            self.release_source(user);
            user.explain(region);
        }
        let mut sources = lock(&self.sources);
        let Some(source) = sources.get_mut(&graph) else { return false };
        source.is_destroyed_by_program = true;
        true
    }

    /// The program destroys an executable graph with `call`, which says whether the driver accepted that.
    pub fn destroy(&self, exec: GraphExec, call: impl FnOnce() -> bool) {
        let Some(mut executable) = lock(&self.executables).remove(&exec) else { return };
        let is_destroyed = call();
        if is_destroyed {
            executable.forget_contents();
            if let Some(shadow) = &executable.stale_shadow {
                shadow.end();
            }
        } else {
            // The driver may have shut down, so the source is left as it is.
            lock(&self.sources).retain(|graph, _| Some(*graph) != executable.source);
        }
        self.release_source(&mut executable);
    }

    /// A source that the program has destroyed ends with its last user.
    fn release_source(&self, executable: &mut Executable) {
        executable.forbid_changes();
        let mut sources = lock(&self.sources);
        let Some(graph) = executable.source.take() else { return };
        let Some(source) = sources.get_mut(&graph) else { return };
        source.executables -= 1;
        if source.executables == 0 {
            if source.is_destroyed_by_program {
                graph.destroy();
            }
            sources.remove(&graph);
        }
    }

    pub fn retained_user_object(&self, graph: Graph) {
        self.has_user_objects.store(true, Relaxed);
        for executable in lock(&self.executables).values_mut().filter(|it| it.source == Some(graph)) {
            executable.may_keep_source = false;
        }
    }

    pub fn destroying_node(&self, node: GraphNode) {
        for executable in lock(&self.executables).values_mut().filter(|it| it.index.contains_key(&node)) {
            executable.forbid_changes();
        }
    }

    /// Changes an executable graph, given the index of `node`, or with `None` that of the first.
    fn change<T>(
        &self,
        exec: GraphExec,
        node: Option<GraphNode>,
        change: impl FnOnce(&mut Executable, usize) -> T,
    ) -> Option<T> {
        let mut executables = lock(&self.executables);
        let executable = executables.get_mut(&exec)?;
        executable.forget_contents();
        let index = node.map_or(Some(0), |node| executable.index.get(&node).copied());
        executable.is_changeable &= index.is_some();
        Some(change(executable, index?))
    }

    /// The whole graph, or a child graph, has taken the parameters of `graph`. The driver pairs their nodes by
    /// topology, which is by order if their edges come in the same order.
    pub fn updated(&self, resolver: &Resolver<'_>, exec: GraphExec, child: Option<GraphNode>, graph: Graph) {
        // A child graph's nodes come after the node that holds it.
        let skipped = usize::from(child.is_some());
        let handles_from = |it: &mut Executable, first| {
            Vec::from_iter(it.nodes[first + skipped..].iter().map(|node: &Node| node.handle))
        };
        let Some(handles) = self.change(exec, child, handles_from) else { return };
        let new = nodes_of(resolver, graph, &handles, child.is_some());
        self.change(exec, child, |executable, first| {
            for (old, new) in executable.nodes[first + skipped..].iter_mut().zip(new) {
                executable.is_changeable &= match (&old.work, &new.work) {
                    (Work::Edges(old), Work::Edges(new)) => old.is_some() && old == new,
                    (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
                };
                (old.work, old.placement) = (new.work, new.placement);
            }
            executable.may_keep_source &= !self.has_user_objects.load(Relaxed);
            let is_destroyed = |graph| lock(&self.sources).get(&graph).is_some_and(|it| it.is_destroyed_by_program);
            if !executable.may_keep_source && executable.source.is_some_and(is_destroyed) {
                self.release_source(executable);
            }
            executable.explain(resolver.region);
        });
    }

    pub fn kernel_set(&self, resolver: &Resolver<'_>, exec: GraphExec, node: GraphNode, kernel: &KernelNode) {
        let placement = self.change(exec, Some(node), |executable, index| executable.nodes[index].placement).flatten();
        let work = Work::Kernel(placement.and_then(|placement| nodes::describe(resolver, node, kernel, placement)));
        self.change(exec, Some(node), |executable, index| {
            if !matches!(executable.nodes[index].work, Work::Opaque) {
                executable.nodes[index].work = work;
            }
        });
    }

    /// The program changes a node that is no kernel, which a shadow would not follow.
    pub fn changing_other_node(&self, exec: GraphExec) {
        if let Some(executable) = lock(&self.executables).get_mut(&exec)
            && executable.has_shadow()
        {
            executable.forget_contents();
        }
    }

    pub fn node_enabled(&self, exec: GraphExec, node: GraphNode, is_enabled: bool) {
        self.change(exec, Some(node), |executable, index| executable.nodes[index].is_enabled = is_enabled);
    }

    /// Call it after each change of an executable.
    pub fn end_stale_shadow(&self, quiesce: &Quiesce, exec: GraphExec) {
        // Ending it can wait for another thread's `cuMemFree`, so the table is not locked meanwhile.
        let stale = lock(&self.executables).get_mut(&exec).and_then(|executable| executable.stale_shadow.take());
        if let Some(shadow) = stale.filter(|shadow| !shadow.try_end(quiesce))
            && let Some(executable) = lock(&self.executables).get_mut(&exec)
        {
            executable.stale_shadow = Some(shadow);
        }
    }

    /// For a launch. A stale shadow that could not be ended before may be keeping the program's user objects alive.
    pub fn contents(&self, quiesce: &Quiesce, exec: GraphExec) -> Arc<GraphContents> {
        let known = lock(&self.executables).get_mut(&exec).map(|it| (it.contents(), it.stale_shadow.is_some()));
        let Some((contents, has_stale_shadow)) = known else {
            return Arc::new(GraphContents { is_opaque: true, ..GraphContents::default() });
        };
        if has_stale_shadow && !quiesce.gate.has_any_inside() {
            self.end_stale_shadow(quiesce, exec);
        }
        contents
    }
}

/// Clones a graph of so many nodes, and describes the clone.
fn contents_of_shadow(
    resolver: &Resolver<'_>,
    graph: Graph,
    flags: u64,
    nodes: usize,
    stats: &Arc<GraphStats>,
) -> Option<Arc<GraphContents>> {
    let _relaxed = RelaxedCapture::new();
    let clone = graph.duplicate().ok()?;
    let shadow = Some(Arc::new(Shadow::new(clone, flags & !UPLOAD, nodes)));
    Some(Arc::new(GraphContents { shadow, ..GraphContents::of(&nodes_of(resolver, clone, &[], false), true, stats) }))
}

impl Executable {
    fn contents(&mut self) -> Arc<GraphContents> {
        let sum_up = || {
            let contents = GraphContents::of(&self.nodes, self.is_changeable, &self.stats);
            Arc::new(GraphContents { is_opaque: contents.is_opaque || self.has_device_launch, ..contents })
        };
        Arc::clone(self.contents.get_or_insert_with(sum_up))
    }

    fn has_shadow(&self) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.shadow.is_some())
    }

    fn forget_contents(&mut self) {
        let forgotten = self.contents.take();
        if let Some(shadow) = forgotten.and_then(|contents| contents.shadow.clone()) {
            self.stale_shadow = Some(shadow);
        }
    }

    /// Its own nodes get no twins from now on. Those of a shadow still may.
    fn forbid_changes(&mut self) {
        self.is_changeable = false;
        if !self.has_shadow() {
            self.contents = None;
        }
    }

    /// Gives its kernels a reason, if they can have no twins.
    fn explain(&self, region: &Region) {
        const REASON: &str = "its CUDA graph allocates, is steered by the GPU, was reordered or holds user objects, and cannot be changed safely, so it is timed as a whole";
        if self.is_changeable || self.has_shadow() {
            return;
        }
        for node in &self.nodes {
            if let Work::Kernel(Some(KernelWork { shape, swappable: Some(_), .. })) = &node.work {
                region.set_reason(shape.kernel.id, REASON);
            }
        }
    }
}
