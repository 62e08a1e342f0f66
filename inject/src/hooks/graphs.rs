//! The calls that make and change executable graphs.

use std::ffi::c_void;
use std::mem::offset_of;
use std::time::Instant;

use super::call::Call;
use crate::driver::{Graph, GraphExec, GraphNode, KernelNode, node};
use crate::measure::Resolver;

/// Reading a graph is overhead, but no sample, and so is not taken from the budget.
fn as_overhead(call: &Call<'_>, read: impl FnOnce(&Resolver<'_>)) {
    let started = Instant::now();
    if let Some(region) = call.runtime.region() {
        read(&call.runtime.resolver(region));
        region.add_overhead(started.elapsed());
    }
}

/// # Safety
/// The arguments are those of the call, as for the functions below.
pub unsafe fn instantiate(call: &Call<'_>, exec: *mut GraphExec, graph: Graph, flags: impl FnOnce() -> u64) {
    if call.forward() {
        // SAFETY: the call succeeded, so it wrote the handle.
        let exec = unsafe { *exec };
        as_overhead(call, |resolver| call.runtime.executables.instantiated(resolver, exec, graph, flags()));
    }
}

pub fn update(call: &Call<'_>, exec: GraphExec, child: Option<GraphNode>, graph: Graph) {
    if call.forward() {
        as_overhead(call, |resolver| call.runtime.executables.updated(resolver, exec, child, graph));
        after_change(call, exec);
    }
}

pub fn set_other_node(call: &Call<'_>, exec: GraphExec) {
    call.runtime.executables.changing_other_node(exec);
    after_change(call, exec);
}

pub fn enable_node(call: &Call<'_>, exec: GraphExec, node: GraphNode, is_enabled: bool) {
    if call.forward() {
        call.runtime.executables.node_enabled(exec, node, is_enabled);
        after_change(call, exec);
    }
}

fn after_change(call: &Call<'_>, exec: GraphExec) {
    call.runtime.executables.end_stale_shadow(&call.runtime.quiesce, exec);
}

/// The source of an executable may be kept, though the program is told that it has been destroyed.
pub fn destroy_source(call: &Call<'_>, graph: Graph) {
    let Some(region) = call.runtime.existing_region() else { return };
    let is_deferred = call.runtime.executables.defer_destruction(region, graph);
    if is_deferred {
        call.fulfil();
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
        if let Some(region) = call.runtime.region() {
            call.runtime.executables.kernel_set(&call.runtime.resolver(region), exec, node, &kernel);
            after_change(call, exec);
        }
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
                _ => set_other_node(call, exec),
            }
        }
    }
}
