//! The work of calls that were made under capture, which is done at each launch of the graph.
//!
//! A node is known by its kernel, its size and the bytes of its arguments, and not by its handle. So it is still found
//! in a clone or a child graph, and no reused handle can give it another's work.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use warpmeter_proto::{CallTotals, KernelId};

use super::SizeClass;
use crate::driver::KernelNode;
use crate::driver::arguments::SavedNode;
use crate::registry::Kernel;
use crate::sys::lock;

/// At least so many of the latest nodes are remembered, and at most twice as many.
const GENERATION: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeKey {
    pub(super) kernel: KernelId,
    hash: u64,
}

impl NodeKey {
    /// `node` has been given or accepted by the driver. `None` if that does not describe the kernel's parameters.
    pub fn of(kernel: &Kernel, node: KernelNode) -> Option<Self> {
        let (saved, mut hasher) =
            (SavedNode::new(node, kernel.function.parameter_layout().ok()?)?, DefaultHasher::new());
        (node.size.grid, node.size.block).hash(&mut hasher);
        saved.values().for_each(|value| value.hash(&mut hasher));
        Some(Self { kernel: kernel.id, hash: hasher.finish() })
    }
}

#[derive(Clone, Copy)]
pub struct CapturedCall {
    /// What one launch of the node adds.
    pub totals: CallTotals,
    pub size_class: SizeClass,
}

#[derive(Default)]
struct Nodes {
    newer: HashMap<NodeKey, CapturedCall>,
    older: HashMap<NodeKey, CapturedCall>,
    /// Those that any of them ever had.
    kernels: HashSet<KernelId>,
}

#[derive(Default)]
pub struct CapturedCalls(Mutex<Nodes>);

impl CapturedCalls {
    pub(super) fn insert(&self, key: NodeKey, call: CapturedCall) {
        let nodes = &mut *lock(&self.0);
        if nodes.newer.len() >= GENERATION {
            nodes.older = std::mem::take(&mut nodes.newer);
        }
        nodes.newer.insert(key, call);
        nodes.kernels.insert(key.kernel);
    }

    /// The call that made a graph's node, if it is a known one.
    pub fn find(&self, kernel: &Kernel, node: KernelNode) -> Option<CapturedCall> {
        if !lock(&self.0).kernels.contains(&kernel.id) {
            return None;
        }
        let key = NodeKey::of(kernel, node)?;
        let nodes = lock(&self.0);
        nodes.newer.get(&key).or(nodes.older.get(&key)).copied()
    }
}
