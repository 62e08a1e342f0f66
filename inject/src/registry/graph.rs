//! Reads a graph's nodes from the driver into one flat list, child graphs included.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::driver::{Graph, GraphNode, KernelNode, LaunchAttributes, RelaxedCapture, node};

/// Child graphs are followed this deep.
const MAX_DEPTH: usize = 64;
/// A copy or fill of up to this many bytes takes about as long as an empty one.
const MAX_SMALL_TRANSFER: u64 = 1 << 20;

/// What stays the same about a kernel node when the program gives it new parameters.
#[derive(Clone, Copy)]
pub struct Placement {
    pub attributes: LaunchAttributes,
    /// Whether no other node of the executable runs before it.
    pub is_root: bool,
}

#[derive(PartialEq)]
pub struct Edges {
    /// Equal for two graphs whose nodes, taken in order, are joined alike.
    hash: u64,
    pub is_chain: bool,
}

/// What a node does. `K` is the caller's description of a kernel node.
pub enum Work<K> {
    /// No node, but the start of a graph's or a child graph's nodes, with its edges if they can be read.
    Edges(Option<Edges>),
    /// With `None` if it could not be described.
    Kernel(Option<K>),
    /// Kernels may run that the host cannot count.
    Opaque,
    /// Its memory lives as long as its graph, which must therefore end when the program destroys it.
    Allocation,
    /// An empty node, or the node of a child graph.
    Nothing,
    /// A copy or a fill.
    Transfer { is_small: bool },
    /// A host function, an event, a semaphore or the like.
    Other,
}

pub struct Node<K> {
    pub handle: GraphNode,
    pub work: Work<K>,
    pub is_enabled: bool,
    /// That of a kernel node.
    pub placement: Option<Placement>,
}

/// Describes a kernel node, given its handle in the graph that was instantiated.
pub type DescribeKernel<'a, K> = &'a dyn Fn(GraphNode, &KernelNode, Placement) -> Option<K>;

/// The nodes in the driver's order, with those of a child graph right after its own.
///
/// Where `graph` updates an executable, `handles` has those of the graph that was instantiated, which are used in
/// place of its own. `is_child` says that it updates a child graph.
pub fn nodes_of<K>(graph: Graph, handles: &[GraphNode], is_child: bool, kernel: DescribeKernel<'_, K>) -> Vec<Node<K>> {
    let (_relaxed, mut list) = (RelaxedCapture::new(), Vec::new());
    append(graph, is_child.into(), handles, kernel, &mut list);
    list
}

fn append<K>(graph: Graph, depth: usize, known: &[GraphNode], kernel: DescribeKernel<'_, K>, list: &mut Vec<Node<K>>) {
    let start = |work| Node { handle: GraphNode(0), work, is_enabled: true, placement: None };
    let handles = match graph.nodes() {
        Ok(handles) if depth < MAX_DEPTH => handles,
        _ => return list.push(start(Work::Opaque)),
    };
    let edges = graph.edges().ok();
    list.push(start(Work::Edges(edges.as_ref().map(|edges| summarize(edges, &handles)))));
    let dependent = edges.map(|edges| HashSet::<_>::from_iter(edges.into_iter().map(|(_, to)| to)));
    for own in handles {
        let (kind, handle) = (own.kind(), known.get(list.len()).copied().unwrap_or(own));
        let mut placement = None;
        let work = match kind {
            Ok(node::KERNEL) => {
                let is_root = depth == 0 && dependent.as_ref().is_some_and(|nodes| !nodes.contains(&own));
                let placement = *placement.insert(Placement { attributes: own.launch_attributes(), is_root });
                if own.is_device_updatable() {
                    Work::Opaque
                } else {
                    Work::Kernel(own.kernel().ok().and_then(|parameters| kernel(handle, &parameters, placement)))
                }
            }
            Ok(node::CONDITIONAL) | Err(_) => Work::Opaque,
            Ok(node::ALLOCATION) => Work::Allocation,
            Ok(node::EMPTY | node::CHILD_GRAPH) => Work::Nothing,
            Ok(kind @ (node::COPY | node::FILL)) => {
                Work::Transfer { is_small: own.bytes(kind).is_some_and(|bytes| bytes <= MAX_SMALL_TRANSFER) }
            }
            Ok(_) => Work::Other,
        };
        list.push(Node { handle, work, is_enabled: true, placement });
        if kind == Ok(node::CHILD_GRAPH) {
            append(own.child().unwrap_or_default(), depth + 1, known, kernel, list);
        }
    }
}

fn summarize(edges: &[(GraphNode, GraphNode)], handles: &[GraphNode]) -> Edges {
    let (index, mut hasher): (HashMap<_, _>, _) = (handles.iter().zip(0_usize..).collect(), DefaultHasher::new());
    for (from, to) in edges {
        (index.get(from), index.get(to)).hash(&mut hasher);
    }
    let (starts, ends): (HashSet<_>, HashSet<_>) = edges.iter().copied().unzip();
    let is_chain = [edges.len(), starts.len(), ends.len()] == [handles.len().saturating_sub(1); 3];
    Edges { hash: hasher.finish(), is_chain }
}
