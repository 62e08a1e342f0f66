//! Every hook: its signature, its handler, its exported names, and the names and versions under
//! which `cuGetProcAddress` knows it, all as in `cudaTypedefs.h`.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{graphs, launches, lookup, modules, streams};
use crate::cuda::{
    self, Context, Device, DeviceLaunch, Function, Graph, GraphExec, GraphNode, LaunchConfig, Module, Pointers, Status,
    Stream,
};
use crate::registry::sole_context;
use crate::system::loader;

/// The newest version of CUDA whose signatures the table was checked against.
pub const KNOWN_VERSION: i32 = 13000;
const LATEST: i32 = i32::MAX;
/// The most functions that one hook can wrap.
const WRAPPERS: usize = 16;
/// In a wrapper's slot, above the bits of any address.
const PER_THREAD: usize = 1 << 63;

pub struct Hook {
    /// Each with whether it takes a null stream for the thread's own.
    pub exports: &'static [(&'static CStr, bool)],
    pub names: &'static [(&'static CStr, Range<i32>)],
    /// What each wrapper stands for.
    slots: [AtomicUsize; WRAPPERS],
    wrapper: fn(usize) -> usize,
}

impl Hook {
    /// A function that does what `target` does, through this hook. `target` itself if none is left.
    pub fn wrap(&self, target: usize, per_thread: bool) -> usize {
        let wanted = target | if per_thread { PER_THREAD } else { 0 };
        let claim = |slot: &AtomicUsize| {
            slot.compare_exchange(0, wanted, AcqRel, Acquire).is_ok() || slot.load(Acquire) == wanted
        };
        self.slots.iter().position(claim).map_or(target, self.wrapper)
    }
}

/// The function that an export of ours hides, remembered in `known`.
pub fn hidden(known: &AtomicUsize, name: &CStr) -> Option<usize> {
    if known.load(Relaxed) == 0 {
        // A library that was opened with RTLD_LOCAL has a driver that is not next in any order.
        known.store(loader::next_symbol(name).or_else(|| cuda::driver_symbol(name))?, Release);
    }
    // Another thread may have only just loaded the driver.
    Some(known.load(Acquire))
}

macro_rules! export {
    ($name:ident, $per_thread:expr, ($($argument:ident: $type:ty),*)) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            static TARGET: AtomicUsize = AtomicUsize::new(0);
            match hidden(&TARGET, crate::system::c_name!($name)) {
                // SAFETY: the symbol has this signature, and the arguments are the caller's.
                Some(target) => unsafe { enter(target, $per_thread, $($argument),*) },
                None => Status::NOT_FOUND,
            }
        }
    };
}

macro_rules! hook {
    (($($argument:ident: $type:ty),*), $signature:tt, $call:ident => $handler:expr, [$($launch:expr)?], [$($export:ident = $per_thread:expr),*], $names:expr) => {
        /// # Safety
        /// `target` has this signature, and the arguments are valid for it.
        #[inline]
        #[allow(clippy::too_many_arguments)]
        unsafe fn enter(target: usize, per_thread: bool, $($argument: $type),*) -> Status {
            // SAFETY: the caller's promise.
            let _original = || unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Status>(target)($($argument),*) };
            $(
                #[allow(unused_unsafe)]
                // SAFETY: as for a handler.
                let launch: Option<(Function, cuda::Size, Stream)> = unsafe { $launch };
                if let Some((function, size, stream)) = launch
                    && let Some(status) = super::super::call::pass_on(function, &size, stream.explicit(per_thread), _original)
                {
                    return status;
                }
            )?
            // SAFETY: the caller's promise.
            unsafe { handle(target, per_thread, $($argument),*) }
        }

        /// # Safety
        /// As above.
        #[inline(never)]
        #[allow(clippy::too_many_arguments)]
        unsafe fn handle(target: usize, per_thread: bool, $($argument: $type),*) -> Status {
            // SAFETY: the caller's promise.
            let original = || unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Status>(target)($($argument),*) };
            #[allow(unused_unsafe)]
            // SAFETY: a handler uses the arguments only as the driver's documentation says that it does.
            super::super::call::intercept(target, per_thread, &original, |$call| unsafe { $handler })
        }

        unsafe extern "C" fn wrapper<const SLOT: usize>($($argument: $type),*) -> Status {
            let slot = HOOK.slots[SLOT].load(Acquire);
            // SAFETY: the slot was filled with a function of this signature before it was given out.
            unsafe { enter(slot & !PER_THREAD, slot & PER_THREAD != 0, $($argument),*) }
        }

        $(export!($export, $per_thread, $signature);)*

        pub static HOOK: Hook = Hook {
            exports: &[$((crate::system::c_name!($export), $per_thread)),*],
            names: &$names,
            slots: [const { AtomicUsize::new(0) }; WRAPPERS],
            wrapper: |slot| {
                let wrappers: [unsafe extern "C" fn($($type),*) -> Status; WRAPPERS] = [
                    wrapper::<0>, wrapper::<1>, wrapper::<2>, wrapper::<3>, wrapper::<4>, wrapper::<5>, wrapper::<6>, wrapper::<7>,
                    wrapper::<8>, wrapper::<9>, wrapper::<10>, wrapper::<11>, wrapper::<12>, wrapper::<13>, wrapper::<14>, wrapper::<15>,
                ];
                wrappers[slot] as usize
            },
        };
    };
}

/// Each entry is `name(arguments) |call| handler; [exports; per-thread exports] [name at versions]`. After a
/// launch's handler, `or` gives its function, size and stream for the short way.
macro_rules! hooks {
    ($($module:ident $signature:tt |$call:ident| $handler:expr $(, or $launch:expr)?;
        [$($export:ident),* $(; $($per_thread:ident),*)?] [$($name:ident at $versions:expr),*])*) => {
        $(mod $module {
            use super::*;
            hook!($signature, $signature, $call => $handler, [$($launch)?], [$($export = false),* $($(, $per_thread = true)*)?],
                [$((crate::system::c_name!($name), $versions)),*]);
        })*

        pub static HOOKS: &[&Hook] = &[$(&$module::HOOK),*];
    };
}

type Out<T> = *mut T;
type Text = *const c_char;
type Any = *const c_void;

hooks! {
    proc_address(name: Text, found: Out<usize>, version: i32, flags: u64)
        |call| lookup::proc_address(call, name, found, version, flags, false);
        [cuGetProcAddress] [cuGetProcAddress at 0..12000]
    proc_address_v2(name: Text, found: Out<usize>, version: i32, flags: u64, status: Any)
        |call| lookup::proc_address(call, name, found, version, flags, true);
        [cuGetProcAddress_v2] [cuGetProcAddress at 12000..LATEST]

    launch(function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Stream, parameters: Pointers, extra: Pointers)
        |call| launches::plain(call, function, launches::size([gx, gy, gz], [bx, by, bz], shared), stream, parameters, Some(extra)),
        or Some((function, launches::size([gx, gy, gz], [bx, by, bz], shared), stream));
        [cuLaunchKernel; cuLaunchKernel_ptsz] [cuLaunchKernel at 0..LATEST]
    launch_cooperative(function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Stream, parameters: Pointers)
        |call| launches::plain(call, function, launches::size([gx, gy, gz], [bx, by, bz], shared), stream, parameters, None),
        or Some((function, launches::size([gx, gy, gz], [bx, by, bz], shared), stream));
        [cuLaunchCooperativeKernel; cuLaunchCooperativeKernel_ptsz] [cuLaunchCooperativeKernel at 0..LATEST]
    launch_configured(config: *const LaunchConfig, function: Function, parameters: Pointers, extra: Pointers)
        |call| launches::configured(call, config, function, parameters, extra),
        or config.as_ref().map(|config| (function, config.size, config.stream));
        [cuLaunchKernelEx; cuLaunchKernelEx_ptsz] [cuLaunchKernelEx at 0..LATEST]
    launch_on_devices(list: *const DeviceLaunch, count: u32, flags: u32)
        |call| launches::on_devices(call, list, count);
        [cuLaunchCooperativeKernelMultiDevice] [cuLaunchCooperativeKernelMultiDevice at 0..LATEST]
    launch_block(function: Function)
        |call| launches::deprecated(call, function, [1, 1], Stream(0));
        [cuLaunch] [cuLaunch at 0..LATEST]
    launch_grid(function: Function, width: u32, height: u32)
        |call| launches::deprecated(call, function, [width, height], Stream(0));
        [cuLaunchGrid] [cuLaunchGrid at 0..LATEST]
    launch_grid_async(function: Function, width: u32, height: u32, stream: Stream)
        |call| launches::deprecated(call, function, [width, height], stream);
        [cuLaunchGridAsync] [cuLaunchGridAsync at 0..LATEST]

    module_from_file(module: Out<Module>, path: Text)
        |call| modules::load(call, module, false, modules::Source::File(path), modules::Options::NONE);
        [cuModuleLoad] [cuModuleLoad at 0..LATEST]
    module_from_memory(module: Out<Module>, image: Any)
        |call| modules::load(call, module, false, modules::Source::Memory(image), modules::Options::NONE);
        [cuModuleLoadData, cuModuleLoadFatBinary] [cuModuleLoadData at 0..LATEST, cuModuleLoadFatBinary at 0..LATEST]
    module_with_options(module: Out<Module>, image: Any, count: u32, keys: *const u32, values: *const usize)
        |call| modules::load(call, module, false, modules::Source::Memory(image), modules::Options { count, keys, values });
        [cuModuleLoadDataEx] [cuModuleLoadDataEx at 0..LATEST]
    library_from_memory(library: Out<Module>, image: Any, keys: *const u32, values: *const usize, count: u32, own_keys: Any, own_values: Any, own_count: u32)
        |call| modules::load(call, library, true, modules::Source::Memory(image), modules::Options { count, keys, values });
        [cuLibraryLoadData] [cuLibraryLoadData at 0..LATEST]
    library_from_file(library: Out<Module>, path: Text, keys: *const u32, values: *const usize, count: u32, own_keys: Any, own_values: Any, own_count: u32)
        |call| modules::load(call, library, true, modules::Source::File(path), modules::Options { count, keys, values });
        [cuLibraryLoadFromFile] [cuLibraryLoadFromFile at 0..LATEST]
    unload(module: Module)
        |call| call.monitor.modules.unloading(module);
        [cuModuleUnload, cuLibraryUnload] [cuModuleUnload at 0..LATEST, cuLibraryUnload at 0..LATEST]
    module_function(function: Out<Function>, module: Module, name: Text)
        |call| modules::by_name(call, function, module, name, false);
        [cuModuleGetFunction] [cuModuleGetFunction at 0..LATEST]
    library_kernel(kernel: Out<Function>, library: Module, name: Text)
        |call| modules::by_name(call, kernel, library, name, true);
        [cuLibraryGetKernel] [cuLibraryGetKernel at 0..LATEST]
    library_module(module: Out<Module>, library: Module)
        |call| if call.forward() { call.monitor.modules.got_module(*module, library) };
        [cuLibraryGetModule] [cuLibraryGetModule at 0..LATEST]
    kernel_function(function: Out<Function>, kernel: Function)
        |call| if call.forward() { call.monitor.modules.got_from_kernel(*function, kernel) };
        [cuKernelGetFunction] [cuKernelGetFunction at 0..LATEST]

    instantiate(exec: Out<GraphExec>, graph: Graph, failed_node: Any, log: Any, log_size: usize)
        |call| graphs::instantiate(call, exec, graph, || 0);
        [cuGraphInstantiate, cuGraphInstantiate_v2] [cuGraphInstantiate at 0..LATEST]
    instantiate_with_flags(exec: Out<GraphExec>, graph: Graph, flags: u64)
        |call| graphs::instantiate(call, exec, graph, || flags);
        [cuGraphInstantiateWithFlags] [cuGraphInstantiateWithFlags at 0..LATEST]
    instantiate_with_parameters(exec: Out<GraphExec>, graph: Graph, flags_first: *const u64)
        |call| graphs::instantiate(call, exec, graph, || *flags_first);
        [cuGraphInstantiateWithParams; cuGraphInstantiateWithParams_ptsz] [cuGraphInstantiateWithParams at 0..LATEST]
    graph_launch(exec: GraphExec, stream: Stream)
        |call| crate::launch::graph(call.monitor, exec, stream.explicit(call.per_thread), || call.forward(), || call.fulfil());
        [cuGraphLaunch; cuGraphLaunch_ptsz] [cuGraphLaunch at 0..LATEST]
    graph_upload(exec: GraphExec, stream: Stream)
        |call| crate::launch::upload(call.monitor, exec, stream.explicit(call.per_thread), || call.forward());
        [cuGraphUpload; cuGraphUpload_ptsz] [cuGraphUpload at 0..LATEST]
    graph_destroy(exec: GraphExec)
        |call| call.monitor.graphs.destroy(exec, || call.forward());
        [cuGraphExecDestroy] [cuGraphExecDestroy at 0..LATEST]
    source_destroy(graph: Graph)
        |call| if call.monitor.graphs.keeps(graph) { call.fulfil() };
        [cuGraphDestroy] [cuGraphDestroy at 0..LATEST]
    source_node_destroy(node: GraphNode)
        |call| call.monitor.graphs.destroying_node(node);
        [cuGraphDestroyNode] [cuGraphDestroyNode at 0..LATEST]
    graph_update(exec: GraphExec, graph: Graph, failed_node: Any, result: Any)
        |call| graphs::update(call, exec, None, graph);
        [cuGraphExecUpdate] [cuGraphExecUpdate at 0..12000]
    graph_update_v2(exec: GraphExec, graph: Graph, result: Any)
        |call| graphs::update(call, exec, None, graph);
        [cuGraphExecUpdate_v2] [cuGraphExecUpdate at 12000..LATEST]
    set_child_graph(exec: GraphExec, node: GraphNode, graph: Graph)
        |call| graphs::update(call, exec, Some(node), graph);
        [cuGraphExecChildGraphNodeSetParams] [cuGraphExecChildGraphNodeSetParams at 0..LATEST]
    set_kernel_node(exec: GraphExec, node: GraphNode, parameters: Any)
        |call| graphs::set_kernel(call, exec, node, parameters, false);
        [cuGraphExecKernelNodeSetParams] [cuGraphExecKernelNodeSetParams at 0..12000]
    set_kernel_node_v2(exec: GraphExec, node: GraphNode, parameters: Any)
        |call| graphs::set_kernel(call, exec, node, parameters, true);
        [cuGraphExecKernelNodeSetParams_v2] [cuGraphExecKernelNodeSetParams at 12000..LATEST]
    set_node(exec: GraphExec, node: GraphNode, parameters: Any)
        |call| graphs::set_node(call, exec, node, parameters);
        [cuGraphExecNodeSetParams] [cuGraphExecNodeSetParams at 0..LATEST]
    set_transfer_node(exec: GraphExec, node: GraphNode, parameters: Any, context: Context)
        |call| call.monitor.graphs.changing(exec);
        [cuGraphExecMemcpyNodeSetParams, cuGraphExecMemsetNodeSetParams] [cuGraphExecMemcpyNodeSetParams at 0..LATEST, cuGraphExecMemsetNodeSetParams at 0..LATEST]
    enable_node(exec: GraphExec, node: GraphNode, enabled: u32)
        |call| if call.forward() { call.monitor.graphs.enabled(exec, node, enabled != 0) };
        [cuGraphNodeSetEnabled] [cuGraphNodeSetEnabled at 0..LATEST]

    begin_capture(stream: Stream)
        |call| streams::begin_capture(call, stream);
        [cuStreamBeginCapture; cuStreamBeginCapture_ptsz] [cuStreamBeginCapture at 0..10010]
    begin_capture_v2(stream: Stream, mode: i32)
        |call| streams::begin_capture(call, stream);
        [cuStreamBeginCapture_v2; cuStreamBeginCapture_v2_ptsz] [cuStreamBeginCapture at 10010..LATEST]
    begin_capture_to_graph(stream: Stream, graph: Graph, nodes: Any, edges: Any, count: usize, mode: i32)
        |call| streams::begin_capture(call, stream);
        [cuStreamBeginCaptureToGraph; cuStreamBeginCaptureToGraph_ptsz] [cuStreamBeginCaptureToGraph at 0..LATEST]
    end_capture(stream: Stream, graph: Any)
        |call| streams::end_capture(call, stream);
        [cuStreamEndCapture; cuStreamEndCapture_ptsz] [cuStreamEndCapture at 0..LATEST]
    destroy_stream(stream: Stream)
        |call| streams::destroy(call, stream);
        [cuStreamDestroy, cuStreamDestroy_v2] [cuStreamDestroy at 0..LATEST]

    host_function(stream: Stream, function: Any, data: Any)
        |call| streams::hold_up(call, stream);
        [cuLaunchHostFunc; cuLaunchHostFunc_ptsz] [cuLaunchHostFunc at 0..LATEST]
    callback(stream: Stream, function: Any, data: Any, flags: u32)
        |call| streams::hold_up(call, stream);
        [cuStreamAddCallback; cuStreamAddCallback_ptsz] [cuStreamAddCallback at 0..LATEST]
    wait_for_32_bits(stream: Stream, address: u64, value: u32, flags: u32)
        |call| streams::hold_up(call, stream);
        [cuStreamWaitValue32, cuStreamWaitValue32_v2; cuStreamWaitValue32_ptsz, cuStreamWaitValue32_v2_ptsz] [cuStreamWaitValue32 at 0..LATEST]
    wait_for_64_bits(stream: Stream, address: u64, value: u64, flags: u32)
        |call| streams::hold_up(call, stream);
        [cuStreamWaitValue64, cuStreamWaitValue64_v2; cuStreamWaitValue64_ptsz, cuStreamWaitValue64_v2_ptsz] [cuStreamWaitValue64 at 0..LATEST]
    memory_operations(stream: Stream, count: u32, operations: Any, flags: u32)
        |call| streams::hold_up(call, stream);
        [cuStreamBatchMemOp, cuStreamBatchMemOp_v2; cuStreamBatchMemOp_ptsz, cuStreamBatchMemOp_v2_ptsz] [cuStreamBatchMemOp at 0..LATEST]
    wait_for_semaphores(semaphores: Any, parameters: Any, count: u32, stream: Stream)
        |call| streams::hold_up(call, stream);
        [cuWaitExternalSemaphoresAsync; cuWaitExternalSemaphoresAsync_ptsz] [cuWaitExternalSemaphoresAsync at 0..LATEST]

    await_context()
        |call| streams::await_context(call, Context(0));
        [cuCtxSynchronize] [cuCtxSynchronize at 0..13000]
    await_context_v2(context: Context)
        |call| streams::await_context(call, context);
        [cuCtxSynchronize_v2] [cuCtxSynchronize at 13000..LATEST]
    await_stream(stream: Stream)
        |call| streams::await_stream(call, stream);
        [cuStreamSynchronize, cuStreamQuery; cuStreamSynchronize_ptsz, cuStreamQuery_ptsz] [cuStreamSynchronize at 0..LATEST, cuStreamQuery at 0..LATEST]
    await_event_or_free(handle: usize)
        |call| streams::await_other(call);
        [cuEventSynchronize, cuEventQuery, cuMemFree_v2] [cuEventSynchronize at 0..LATEST, cuEventQuery at 0..LATEST, cuMemFree at 3020..LATEST]
    copy_to_host(to: Any, from: u64, bytes: usize)
        |call| streams::await_stream(call, Stream(0));
        [cuMemcpyDtoH_v2; cuMemcpyDtoH_v2_ptds] [cuMemcpyDtoH at 3020..LATEST]
    copy(to: u64, from: u64, bytes: usize)
        |call| streams::await_other(call);
        [cuMemcpy; cuMemcpy_ptds] [cuMemcpy at 0..LATEST]
    copy_in_dimensions(description: Any)
        |call| streams::await_other(call);
        [cuMemcpy2D_v2, cuMemcpy2DUnaligned_v2, cuMemcpy3D_v2; cuMemcpy2D_v2_ptds, cuMemcpy2DUnaligned_v2_ptds, cuMemcpy3D_v2_ptds]
        [cuMemcpy2D at 3020..LATEST, cuMemcpy2DUnaligned at 3020..LATEST, cuMemcpy3D at 3020..LATEST]

    create_context(context: Any, flags: u32, device: Device)
        |_call| sole_context::rule_out();
        [cuCtxCreate, cuCtxCreate_v2] [cuCtxCreate at 0..11040]
    create_context_v3(context: Any, affinities: Any, count: i32, flags: u32, device: Device)
        |_call| sole_context::rule_out();
        [cuCtxCreate_v3] [cuCtxCreate at 11040..12050]
    create_context_v4(context: Any, parameters: Any, flags: u32, device: Device)
        |_call| sole_context::rule_out();
        [cuCtxCreate_v4] [cuCtxCreate at 12050..LATEST]
    create_green_context(context: Any, resources: Any, device: Device, flags: u32)
        |_call| sole_context::rule_out();
        [cuGreenCtxCreate] [cuGreenCtxCreate at 0..LATEST]
    destroy_context(context: Context)
        |call| streams::end_context(call, context);
        [cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach] [cuCtxDestroy at 0..LATEST, cuCtxDetach at 0..LATEST]
    destroy_green_context(context: Any)
        |call| streams::end_green_context(call, context as usize);
        [cuGreenCtxDestroy] [cuGreenCtxDestroy at 0..LATEST]
    release_primary_context(device: Device)
        |call| streams::end_primary_context(call, device);
        [cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2]
        [cuDevicePrimaryCtxRelease at 0..LATEST, cuDevicePrimaryCtxReset at 0..LATEST]
}
