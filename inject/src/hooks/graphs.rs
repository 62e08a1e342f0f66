//! The calls that make and change executable graphs.

use std::ffi::c_void;
use std::mem::offset_of;
use std::time::Instant;

use warpmeter_proto::Tally;

use super::call::Call;
use crate::cuda::{Graph, GraphExec, GraphNode, KernelNode, node};

/// Reading a graph is overhead, but no sample, and so is not taken from the budget.
fn tallied(call: &Call<'_>, read: impl FnOnce()) {
    let started = Instant::now();
    read();
    call.monitor
        .region()
        .inspect(|region| region.counter.tally(Tally::OverheadNanos, started.elapsed().as_nanos() as u64));
}

/// # Safety
/// The arguments are those of the call, as for the functions below.
pub unsafe fn instantiate(call: &Call<'_>, exec: *mut GraphExec, graph: Graph, flags: impl FnOnce() -> u64) {
    if call.forward() {
        // SAFETY: the call succeeded, so it wrote the handle.
        let exec = unsafe { *exec };
        tallied(call, || call.monitor.graphs.instantiated(call.monitor, exec, graph, flags()));
    }
}

pub fn update(call: &Call<'_>, exec: GraphExec, child: Option<GraphNode>, graph: Graph) {
    if call.forward() {
        tallied(call, || call.monitor.graphs.updated(call.monitor, exec, child, graph));
    }
}

pub unsafe fn set_kernel(
    call: &Call<'_>,
    exec: GraphExec,
    node: GraphNode,
    parameters: *const c_void,
    is_second_version: bool,
) {
    if call.forward() {
        let mut kernel = KernelNode::default();
        let size = if is_second_version { size_of::<KernelNode>() } else { offset_of!(KernelNode, kernel) };
        // SAFETY: the call succeeded, so it read this many bytes. Any bytes are a valid `KernelNode`.
        unsafe { parameters.cast::<u8>().copy_to_nonoverlapping((&raw mut kernel).cast(), size) };
        call.monitor.graphs.kernel_set(call.monitor, exec, node, &kernel);
    }
}

pub unsafe fn set_node(call: &Call<'_>, exec: GraphExec, node: GraphNode, parameters: *const c_void) {
    /// A `CUgraphNodeParams` starts with the node's type, and has that type's parameters here.
    const OWN_PARAMETERS: usize = 16;
    if call.forward() {
        // SAFETY: the call succeeded, so the parameters are those of their type.
        unsafe {
            let own = parameters.byte_add(OWN_PARAMETERS);
            match *parameters.cast::<i32>() {
                node::KERNEL => set_kernel(call, exec, node, own, true),
                node::CHILD_GRAPH => update(call, exec, Some(node), *own.cast::<Graph>()),
                _ => call.monitor.graphs.changing(exec),
            }
        }
    }
}
