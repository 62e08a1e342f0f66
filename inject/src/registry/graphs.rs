//! The kernels in each executable graph, followed through the program's updates.
//!
//! A graph is cloned when it is instantiated, for a shadow. That ends at the first update, and twins
//! then go into the program's own executable, through the handles of its source graph. So when the
//! program destroys that source, it is kept until its executables are destroyed too.
//!
//! A graph holds references to user objects, and an executable holds its own. Keeping the source is harmless only
//! while those are the same, so in a process with user objects it ends when either gets others.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use warpmeter_proto::Tally;

use super::Contents;
use super::graph_nodes::{Node, Work, kernel_work, nodes_of};
use crate::cuda::{Graph, GraphExec, GraphNode, KernelNode, Relaxed as RelaxedCapture};
use crate::lock;
use crate::monitor::Monitor;
use crate::sampling::Shadow;
use crate::sampling::graph::Pace;

/// Flags of an instantiation.
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
/// Once graphs with shadows have more nodes than this, their sources are not kept as well.
const MOST_KEPT_NODES: usize = 1024;

struct Executable {
    nodes: Vec<Node>,
    index: HashMap<GraphNode, usize>,
    /// Whether kernels may launch it too.
    device_launch: bool,
    /// The source graph, if it is being kept.
    source: Option<Graph>,
    /// False once the source may hold user objects that this executable does not.
    may_keep_source: bool,
    /// Whether each node's parameters are known for certain, so that they can be put back.
    changeable: bool,
    /// Worked out at the first launch after a change.
    contents: Option<Arc<Contents>>,
    pace: Arc<Pace>,
}

/// A source graph that executables need.
#[derive(Default)]
struct Source {
    executables: usize,
    destroyed_by_program: bool,
}

#[derive(Default)]
pub struct Graphs {
    executables: Mutex<HashMap<GraphExec, Executable>>,
    sources: Mutex<HashMap<Graph, Source>>,
    has_user_objects: AtomicBool,
}

impl Graphs {
    pub fn instantiated(&self, monitor: &'static Monitor, exec: GraphExec, graph: Graph, flags: u64) {
        let (nodes, device_launch) = (nodes_of(monitor, graph, &[], 0), flags & DEVICE_LAUNCH != 0);
        let index = nodes.iter().enumerate().map(|(index, node)| (node.handle, index)).collect();
        let changeable =
            !device_launch && !nodes.iter().any(|node| matches!(node.work, Work::Opaque | Work::Allocation));
        let source = Some(graph)
            .filter(|_| changeable && nodes.iter().any(|node| matches!(node.work, Work::Kernel(_, Some(_)))));
        if let Some(source) = source {
            lock(&self.sources).entry(source).or_default().executables += 1;
        }
        let (changeable, pace) = (source.is_some(), Arc::default());
        // The updates of other nodes have no hooks.
        let can_shadow = changeable && !nodes.iter().any(|node| matches!(node.work, Work::Other));
        let clone = can_shadow.then(|| (RelaxedCapture::new(), graph.duplicate().ok()).1).flatten();
        let contents = clone.map(|clone| {
            let shadow = Some(Arc::new(Shadow::new(clone, flags & !UPLOAD, nodes.len())));
            Arc::new(Contents { shadow, ..Contents::of(&nodes_of(monitor, clone, &[], 0), true, &pace) })
        });
        let executable =
            Executable { nodes, index, device_launch, source, may_keep_source: true, changeable, contents, pace };
        executable.explain(monitor);
        lock(&self.executables).insert(exec, executable);
        if let Some(region) = monitor.region().filter(|_| device_launch) {
            // The host may never launch it.
            region.counter.tally(Tally::OpaqueGraphLaunches, 1);
        }
    }

    /// The program destroys a source graph. Says whether that is put off.
    pub fn keeps(&self, monitor: &'static Monitor, graph: Graph) -> bool {
        let mut executables = lock(&self.executables);
        let shadowed = executables.values().filter(|it| it.has_shadow()).map(|it| it.nodes.len()).sum::<usize>();
        let users = Vec::from_iter(executables.values_mut().filter(|it| it.source == Some(graph)));
        let is_spare = shadowed > MOST_KEPT_NODES && users.iter().all(|it| it.has_shadow());
        for user in users.into_iter().filter(|it| is_spare || !it.may_keep_source) {
            self.let_go_of_source(user);
            user.explain(monitor);
        }
        lock(&self.sources).get_mut(&graph).map(|source| source.destroyed_by_program = true).is_some()
    }

    /// The program destroys an executable graph with `call`.
    pub fn destroy(&self, exec: GraphExec, call: impl FnOnce() -> bool) {
        let Some(mut executable) = lock(&self.executables).remove(&exec) else { return };
        if call() {
            executable.forget_contents();
        } else {
            // The driver may have shut down, so the source is left as it is.
            lock(&self.sources).retain(|graph, _| Some(*graph) != executable.source);
        }
        self.let_go_of_source(&mut executable);
    }

    /// Its own nodes can no longer be changed. A source that the program has destroyed ends with its last user.
    fn let_go_of_source(&self, executable: &mut Executable) {
        executable.changeable = false;
        executable.contents.take_if(|contents| contents.shadow.is_none());
        let mut sources = lock(&self.sources);
        let Some((graph, source)) = executable.source.take().and_then(|it| Some((it, sources.get_mut(&it)?))) else {
            return;
        };
        source.executables -= 1;
        if source.executables == 0 && sources.remove(&graph).is_some_and(|source| source.destroyed_by_program) {
            graph.destroy();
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
            executable.changeable = false;
            executable.contents.take_if(|contents| contents.shadow.is_none());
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
        let graph = executables.get_mut(&exec)?;
        graph.forget_contents();
        let index = node.map_or(Some(0), |node| graph.index.get(&node).copied());
        graph.changeable &= index.is_some();
        Some(change(graph, index?))
    }

    /// The whole graph, or a child graph, has taken the parameters of `graph`. The driver pairs
    /// their nodes by topology, which is by order if their edges come in the same order.
    pub fn updated(&self, monitor: &'static Monitor, exec: GraphExec, child: Option<GraphNode>, graph: Graph) {
        let skipped = usize::from(child.is_some());
        let handles = |it: &mut Executable, first| {
            Vec::from_iter(it.nodes[first + skipped..].iter().map(|node: &Node| node.handle))
        };
        let Some(known) = self.change(exec, child, handles) else { return };
        let new = nodes_of(monitor, graph, &known, skipped);
        self.change(exec, child, |executable, first| {
            for (old, new) in executable.nodes[first + skipped..].iter_mut().zip(new) {
                executable.changeable &= match (&old.work, &new.work) {
                    (Work::Edges(old), Work::Edges(new)) => old.is_some() && old == new,
                    (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
                };
                (old.work, old.placement) = (new.work, new.placement);
            }
            executable.may_keep_source &= !self.has_user_objects.load(Relaxed);
            let is_destroyed = |graph| lock(&self.sources).get(&graph).is_some_and(|it| it.destroyed_by_program);
            if !executable.may_keep_source && executable.source.is_some_and(is_destroyed) {
                self.let_go_of_source(executable);
            }
            executable.explain(monitor);
        });
    }

    pub fn kernel_set(&self, monitor: &'static Monitor, exec: GraphExec, node: GraphNode, kernel: &KernelNode) {
        let placement = self.change(exec, Some(node), |executable, index| executable.nodes[index].placement);
        let work = placement.flatten().map_or(Work::Kernel(None, None), |it| kernel_work(monitor, node, kernel, it));
        self.change(exec, Some(node), |executable, index| {
            if !matches!(executable.nodes[index].work, Work::Opaque) {
                executable.nodes[index].work = work;
            }
        });
    }

    /// The program changes a node that is no kernel.
    pub fn changing(&self, exec: GraphExec) {
        lock(&self.executables).get_mut(&exec).filter(|it| it.has_shadow()).map(Executable::forget_contents);
    }

    pub fn enabled(&self, exec: GraphExec, node: GraphNode, enabled: bool) {
        self.change(exec, Some(node), |executable, index| executable.nodes[index].enabled = enabled);
    }

    pub fn contents(&self, exec: GraphExec) -> Arc<Contents> {
        let known = lock(&self.executables).get_mut(&exec).map(Executable::contents);
        known.unwrap_or_else(|| Arc::new(Contents { opaque: true, ..Contents::default() }))
    }
}

impl Executable {
    fn contents(&mut self) -> Arc<Contents> {
        let list = || {
            let contents = Contents::of(&self.nodes, self.changeable, &self.pace);
            Arc::new(Contents { opaque: contents.opaque || self.device_launch, ..contents })
        };
        Arc::clone(self.contents.get_or_insert_with(list))
    }

    fn has_shadow(&self) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.shadow.is_some())
    }

    fn forget_contents(&mut self) {
        self.contents.take().and_then(|contents| contents.shadow.clone()).inspect(|shadow| shadow.end());
    }

    /// Gives its kernels a reason, if it cannot be measured.
    fn explain(&self, monitor: &'static Monitor) {
        const REASON: &str = "its CUDA graph allocates, is steered by the GPU, was reordered or holds user objects, and cannot be changed safely, so it is timed as a whole";
        let Some(region) = monitor.region().filter(|_| !self.changeable && !self.has_shadow()) else { return };
        for node in &self.nodes {
            if let Work::Kernel(_, Some(site)) = &node.work {
                region.set_reason(site.kernel.id, REASON);
            }
        }
    }
}
