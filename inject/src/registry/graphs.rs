//! The kernels in each executable graph, followed through the program's updates.
//!
//! A node of an executable graph can be changed only through its handle in the source graph. So
//! when the program destroys that source, it is kept until its executables are destroyed too.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use warpmeter_proto::{KernelId, Tally};

use super::Shape;
use super::graph_nodes::{Node, Site, Work, kernel_work, nodes_of};
use crate::cuda::{Graph, GraphExec, GraphNode, KernelNode};
use crate::lock;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::sampler::Bounds;
use crate::sampling::graph::Pace;

/// The nodes of one shape.
pub struct Member {
    pub kernel: KernelId,
    pub shape: Arc<Shape>,
    pub nodes: u64,
    /// One of them, if they may run twins.
    pub site: Option<Arc<Site>>,
}

/// What one launch of a graph runs.
#[derive(Default)]
pub struct Contents {
    pub members: Vec<Member>,
    /// The kernels that have no shape, and the small copies and fills.
    pub unlisted: u64,
    pub brief: u64,
    pub opaque: bool,
    pub bounds: Bounds,
    /// The nodes that may run twins, those of one shape together.
    pub sites: Vec<Vec<Arc<Site>>>,
    pub pace: Arc<Pace>,
    /// Whether anything but kernels may write memory.
    pub copies: bool,
}

impl Contents {
    pub fn count(&self, region: &Region) {
        self.members.iter().for_each(|member| region.counter.add(member.shape.id, member.nodes));
        if self.unlisted > 0 {
            region.counter.tally(Tally::UnlistedLaunches, self.unlisted);
        }
        if self.opaque {
            region.counter.tally(Tally::OpaqueGraphLaunches, 1);
        }
    }
}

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
    pub fn instantiated(&self, monitor: &'static Monitor, exec: GraphExec, graph: Graph, device_launch: bool) {
        let nodes = nodes_of(monitor, graph, &[]);
        let index = nodes.iter().enumerate().map(|(index, node)| (node.handle, index)).collect();
        let changeable =
            !device_launch && !nodes.iter().any(|node| matches!(node.work, Work::Opaque | Work::Allocation));
        let source = Some(graph)
            .filter(|_| changeable && nodes.iter().any(|node| matches!(node.work, Work::Kernel(_, Some(_)))));
        if let Some(source) = source {
            lock(&self.sources).entry(source).or_default().executables += 1;
        }
        let (changeable, pace) = (source.is_some(), Arc::default());
        let executable = Executable { nodes, index, device_launch, source, changeable, contents: None, pace };
        executable.explain(monitor);
        lock(&self.executables).insert(exec, executable);
        if let Some(region) = monitor.region().filter(|_| device_launch) {
            // The host may never launch it.
            region.counter.tally(Tally::OpaqueGraphLaunches, 1);
        }
    }

    /// The program destroys a source graph. Says whether that is put off.
    pub fn keeps(&self, graph: Graph) -> bool {
        lock(&self.sources).get_mut(&graph).map(|source| source.destroyed_by_program = true).is_some()
    }

    /// The program destroys an executable graph with `call`.
    pub fn destroy(&self, exec: GraphExec, call: impl FnOnce() -> bool) {
        let graph = lock(&self.executables).remove(&exec).and_then(|executable| executable.source);
        let (succeeded, mut sources) = (call(), lock(&self.sources));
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
            (executable.changeable, executable.contents) = (false, None);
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
        graph.contents = None;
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
            let (pace, bounds) = (Arc::clone(&self.pace), Bounds { serial: true, pure: true });
            let mut contents = Contents { opaque: self.device_launch, pace, bounds, ..Contents::default() };
            let (mut members, mut places) = (HashMap::new(), HashMap::new());
            for node in self.nodes.iter().filter(|node| node.enabled) {
                match &node.work {
                    Work::Kernel(None, _) => contents.unlisted += 1,
                    Work::Kernel(Some((kernel, shape)), site) => {
                        let (site, place) = (site.clone().filter(|_| self.changeable), members.len());
                        if let Some(site) = &site {
                            let place = *places.entry(Arc::as_ptr(shape)).or_insert(contents.sites.len());
                            contents.sites.resize_with(places.len(), Vec::new);
                            contents.sites[place].push(Arc::clone(site));
                        }
                        match contents.members.get_mut(*members.entry(shape.id).or_insert(place)) {
                            Some(member) => member.nodes += 1,
                            None => contents.members.push(Member {
                                kernel: *kernel,
                                shape: Arc::clone(shape),
                                nodes: 1,
                                site,
                            }),
                        }
                    }
                    Work::Opaque => contents.opaque = true,
                    Work::Allocation => (contents.copies, contents.bounds.pure) = (true, false),
                    Work::Other(is_brief) => {
                        contents.copies = true;
                        contents.brief += u64::from(*is_brief);
                        contents.bounds.pure &= is_brief;
                    }
                    Work::Edges(edges) => contents.bounds.serial &= edges.as_ref().is_some_and(|it| it.is_chain),
                    Work::Inert => {}
                }
            }
            Arc::new(contents)
        };
        Arc::clone(self.contents.get_or_insert_with(list))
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
