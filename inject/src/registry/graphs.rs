//! The kernels in each executable graph, followed through the program's updates.
//!
//! A graph is cloned when it is instantiated, for a shadow. That ends at the first update, and twins
//! then go into the program's own executable, through the handles of its source graph. So when the
//! program destroys that source, it is kept until its executables are destroyed too.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use warpmeter_proto::Tally;

use super::Contents;
use super::graph_nodes::{Node, Work, kernel_work, nodes_of};
use crate::cuda::{Graph, GraphExec, GraphNode, KernelNode, Relaxed};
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
}

impl Graphs {
    pub fn instantiated(&self, monitor: &'static Monitor, exec: GraphExec, graph: Graph, flags: u64) {
        let (nodes, device_launch) = (nodes_of(monitor, graph, &[]), flags & DEVICE_LAUNCH != 0);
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
        let clone = can_shadow.then(|| (Relaxed::new(), graph.duplicate().ok()).1).flatten();
        let contents = clone.map(|clone| {
            let shadow = Some(Arc::new(Shadow::new(clone, flags & !UPLOAD, nodes.len())));
            Arc::new(Contents { shadow, ..Contents::of(&nodes_of(monitor, clone, &[]), true, &pace) })
        });
        let executable = Executable { nodes, index, device_launch, source, changeable, contents, pace };
        executable.explain(monitor);
        lock(&self.executables).insert(exec, executable);
        if let Some(region) = monitor.region().filter(|_| device_launch) {
            // The host may never launch it.
            region.counter.tally(Tally::OpaqueGraphLaunches, 1);
        }
    }

    /// The program destroys a source graph. Says whether that is put off.
    pub fn keeps(&self, graph: Graph) -> bool {
        let mut executables = lock(&self.executables);
        let shadowed = executables.values().filter(|it| it.has_shadow()).map(|it| it.nodes.len()).sum::<usize>();
        let users = Vec::from_iter(executables.values_mut().filter(|it| it.source == Some(graph)));
        if shadowed > MOST_KEPT_NODES && users.iter().all(|it| it.has_shadow()) {
            users.into_iter().for_each(|it| (it.source, it.changeable) = (None, false));
            lock(&self.sources).remove(&graph);
        }
        lock(&self.sources).get_mut(&graph).map(|source| source.destroyed_by_program = true).is_some()
    }

    /// The program destroys an executable graph with `call`.
    pub fn destroy(&self, exec: GraphExec, call: impl FnOnce() -> bool) {
        let Some(mut executable) = lock(&self.executables).remove(&exec) else { return };
        let succeeded = call();
        succeeded.then(|| executable.forget_contents());
        let (graph, mut sources) = (executable.source, lock(&self.sources));
        let Some((graph, source)) = graph.and_then(|graph| Some((graph, sources.get_mut(&graph)?))) else { return };
        source.executables -= 1;
        if source.executables == 0
            && sources.remove(&graph).is_some_and(|source| source.destroyed_by_program && succeeded)
        {
            graph.destroy();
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
        let new = nodes_of(monitor, graph, &known);
        self.change(exec, child, |executable, first| {
            for (old, new) in executable.nodes[first + skipped..].iter_mut().zip(new) {
                executable.changeable &= match (&old.work, &new.work) {
                    (Work::Edges(old), Work::Edges(new)) => old.is_some() && old == new,
                    (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
                };
                old.work = new.work;
            }
            executable.explain(monitor);
        });
    }

    pub fn kernel_set(&self, monitor: &'static Monitor, exec: GraphExec, node: GraphNode, kernel: &KernelNode) {
        // New parameters leave a node's attributes as they were.
        let is_plain = |it: &mut Executable, index: usize| matches!(&it.nodes[index].work, Work::Kernel(_, Some(site)) if !site.cooperative);
        let work = kernel_work(monitor, node, kernel, self.change(exec, Some(node), is_plain) != Some(true));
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
        const REASON: &str = "its CUDA graph allocates, is steered by the GPU or was reordered, and cannot be changed safely, so it is timed as a whole";
        let Some(region) = monitor.region().filter(|_| !self.changeable) else { return };
        for node in &self.nodes {
            if let Work::Kernel(_, Some(site)) = &node.work {
                region.set_reason(site.kernel.id, REASON);
            }
        }
    }
}
