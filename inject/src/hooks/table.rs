//! Every hook that reads its arguments: its signature, its handler, its exported names, and the names and versions
//! under which `cuGetProcAddress` knows it, all as in `cudaTypedefs.h`.
//!
//! A handler in `GUARDED` gets a [`call::Call`], and one in `LIGHT` a [`call::Light`].

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use super::define::{Hook, PER_THREAD, WRAPPERS, enter, export, handle, hidden, hooks, original, wrappers};
use super::waits::Awaited;
use super::{call, graphs, host_calls, launches, lookup, modules, streams, waits};
use crate::driver::{
    Context, Device, DeviceLaunch, Event, Function, Graph, GraphExec, GraphNode, LaunchConfig, Module, Pointers,
    Status, Stream,
};
use crate::launch::slow_path;
use crate::registry::Question;

/// The newest version of CUDA whose signatures the table was checked against.
pub const KNOWN_VERSION: i32 = 13000;
const LATEST: i32 = i32::MAX;

fn all() -> impl Iterator<Item = &'static Hook> {
    GUARDED.iter().chain(LIGHT).copied()
}

/// The hook of an exported name, and whether that name takes a null stream for the thread's own.
pub fn exported(name: &CStr) -> Option<(&'static Hook, bool)> {
    all().find_map(|hook| hook.exports.iter().find(|(export, _)| *export == name).map(|export| (hook, export.1)))
}

/// The hook of a name and version as `cuGetProcAddress` takes them.
pub fn by_version(name: &CStr, version: i32) -> Option<&'static Hook> {
    all().find(|hook| hook.names.iter().any(|(known, versions)| *known == name && versions.contains(&version)))
}

type Out<T> = *mut T;
type Text = *const c_char;
type Any = *const c_void;

hooks! {
    GUARDED:
    proc_address(name: Text, found: Out<usize>, version: i32, flags: u64)
        |call| lookup::proc_address(call, name, found, version, flags, false);
        [cuGetProcAddress] [cuGetProcAddress at 0..12000]
    proc_address_v2(name: Text, found: Out<usize>, version: i32, flags: u64, status: Any)
        |call| lookup::proc_address(call, name, found, version, flags, true);
        [cuGetProcAddress_v2] [cuGetProcAddress at 12000..LATEST]

    #[unsafe(link_section = ".text.hot")]
    launch(function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Stream, parameters: Pointers, extra: Pointers)
        |call| launches::plain(call, launches::describe(function, [gx, gy, gz], [bx, by, bz], shared, stream), parameters, Some(extra)),
        or call::fast_path(call, launches::describe(function, [gx, gy, gz], [bx, by, bz], shared, stream));
        [cuLaunchKernel; cuLaunchKernel_ptsz] [cuLaunchKernel at 0..LATEST]
    launch_cooperative(function: Function, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Stream, parameters: Pointers)
        |call| launches::plain(call, launches::describe(function, [gx, gy, gz], [bx, by, bz], shared, stream), parameters, None),
        or call::fast_path(call, launches::describe(function, [gx, gy, gz], [bx, by, bz], shared, stream));
        [cuLaunchCooperativeKernel; cuLaunchCooperativeKernel_ptsz] [cuLaunchCooperativeKernel at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    launch_configured(config: *const LaunchConfig, function: Function, parameters: Pointers, extra: Pointers)
        |call| launches::configured(call, config, function, parameters, extra),
        or launches::describe_configured(config, function).and_then(|launch| call::fast_path(call, launch));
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
        |call| modules::unload(call, module);
        [cuModuleUnload, cuLibraryUnload] [cuModuleUnload at 0..LATEST, cuLibraryUnload at 0..LATEST]
    module_function(function: Out<Function>, module: Module, name: Text)
        |call| modules::by_name(call, function, module, name, false);
        [cuModuleGetFunction] [cuModuleGetFunction at 0..LATEST]
    library_kernel(kernel: Out<Function>, library: Module, name: Text)
        |call| modules::by_name(call, kernel, library, name, true);
        [cuLibraryGetKernel] [cuLibraryGetKernel at 0..LATEST]
    library_module(module: Out<Module>, library: Module)
        |call| if call.forward() { call.runtime.modules.got_module(*module, library) };
        [cuLibraryGetModule] [cuLibraryGetModule at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    kernel_function(function: Out<Function>, kernel: Function)
        |call| modules::from_kernel(call, function, kernel),
        or modules::ask_again(call, Question::Handle(kernel));
        [cuKernelGetFunction] [cuKernelGetFunction at 0..LATEST]
    load_function(function: Function)
        |call| modules::load_function(call, || Some(function));
        [cuFuncLoad] [cuFuncLoad at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    function_attribute(value: Any, attribute: i32, function: Function)
        |call| modules::attribute(call, function, None),
        or modules::ask_again(call, Question::Attribute(function, None));
        [cuFuncGetAttribute] [cuFuncGetAttribute at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    kernel_attribute(value: Any, attribute: i32, kernel: Function, device: Device)
        |call| modules::attribute(call, kernel, Some(device)),
        or modules::ask_again(call, Question::Attribute(kernel, Some(device)));
        [cuKernelGetAttribute] [cuKernelGetAttribute at 0..LATEST]
    variable_address(address: Any, bytes: Any, module: Module, name: Text)
        |call| modules::expose(call, module, name);
        [cuModuleGetGlobal_v2, cuLibraryGetGlobal] [cuModuleGetGlobal at 3020..LATEST, cuLibraryGetGlobal at 0..LATEST]
    function_cache_preference(function: Function, preference: i32)
        |call| if call.forward() { call.runtime.modules.prefer_cache(function, None, preference) };
        [cuFuncSetCacheConfig] [cuFuncSetCacheConfig at 0..LATEST]
    kernel_cache_preference(kernel: Function, preference: i32, device: Device)
        |call| if call.forward() { call.runtime.modules.prefer_cache(kernel, Some(device), preference) };
        [cuKernelSetCacheConfig] [cuKernelSetCacheConfig at 0..LATEST]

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
        |call| slow_path::graph(call.runtime, exec, stream.explicit(call.per_thread), &|| call.forward(), &|| call.fulfil());
        [cuGraphLaunch; cuGraphLaunch_ptsz] [cuGraphLaunch at 0..LATEST]
    graph_upload(exec: GraphExec, stream: Stream)
        |call| slow_path::upload(call.runtime, exec, stream.explicit(call.per_thread), &|| call.forward());
        [cuGraphUpload; cuGraphUpload_ptsz] [cuGraphUpload at 0..LATEST]
    graph_destroy(exec: GraphExec)
        |call| call.runtime.executables.destroy(exec, || call.forward());
        [cuGraphExecDestroy] [cuGraphExecDestroy at 0..LATEST]
    source_destroy(graph: Graph)
        |call| graphs::destroy_source(call, graph);
        [cuGraphDestroy] [cuGraphDestroy at 0..LATEST]
    retain_user_object(graph: Graph, object: Any, count: u32, flags: u32)
        |call| if call.forward() { call.runtime.executables.retained_user_object(graph) };
        [cuGraphRetainUserObject] [cuGraphRetainUserObject at 0..LATEST]
    source_node_destroy(node: GraphNode)
        |call| call.runtime.executables.destroying_node(node);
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
        |call| graphs::set_other_node(call, exec);
        [cuGraphExecMemcpyNodeSetParams, cuGraphExecMemsetNodeSetParams] [cuGraphExecMemcpyNodeSetParams at 0..LATEST, cuGraphExecMemsetNodeSetParams at 0..LATEST]
    enable_node(exec: GraphExec, node: GraphNode, enabled: u32)
        |call| graphs::enable_node(call, exec, node, enabled != 0);
        [cuGraphNodeSetEnabled] [cuGraphNodeSetEnabled at 0..LATEST]

    begin_capture(stream: Stream)
        |call| streams::capture(call, stream);
        [cuStreamBeginCapture; cuStreamBeginCapture_ptsz] [cuStreamBeginCapture at 0..10010]
    begin_capture_v2(stream: Stream, mode: i32)
        |call| streams::capture(call, stream);
        [cuStreamBeginCapture_v2; cuStreamBeginCapture_v2_ptsz] [cuStreamBeginCapture at 10010..LATEST]
    begin_capture_to_graph(stream: Stream, graph: Graph, nodes: Any, edges: Any, count: usize, mode: i32)
        |call| streams::capture(call, stream);
        [cuStreamBeginCaptureToGraph; cuStreamBeginCaptureToGraph_ptsz] [cuStreamBeginCaptureToGraph at 0..LATEST]
    end_capture(stream: Stream, graph: Any)
        |call| streams::capture(call, stream);
        [cuStreamEndCapture; cuStreamEndCapture_ptsz] [cuStreamEndCapture at 0..LATEST]
    create_stream(stream: Out<Stream>, flags: u32)
        |call| streams::create(call, stream);
        [cuStreamCreate] [cuStreamCreate at 0..LATEST]
    create_stream_with_priority(stream: Out<Stream>, flags: u32, priority: i32)
        |call| streams::create(call, stream);
        [cuStreamCreateWithPriority] [cuStreamCreateWithPriority at 0..LATEST]
    create_green_stream(stream: Out<Stream>, context: Any, flags: u32, priority: i32)
        |call| streams::create(call, stream);
        [cuGreenCtxStreamCreate] [cuGreenCtxStreamCreate at 0..LATEST]
    destroy_stream(stream: Stream)
        |call| streams::destroy(call, stream);
        [cuStreamDestroy, cuStreamDestroy_v2] [cuStreamDestroy at 0..LATEST]

    create_green_context(context: Any, resources: Any, device: Device, flags: u32)
        |_call| crate::driver::expect_green_contexts();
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

hooks! {
    LIGHT:
    await_context()
        |call| waits::synchronize(call, Awaited::Context);
        [cuCtxSynchronize] [cuCtxSynchronize at 0..13000]
    await_context_v2(context: Context)
        |call| waits::synchronize(call, Awaited::Context);
        [cuCtxSynchronize_v2] [cuCtxSynchronize at 13000..LATEST]
    #[unsafe(link_section = ".text.hot")]
    await_stream(stream: Stream)
        |call| waits::synchronize(call, Awaited::Stream(stream.explicit(call.per_thread)));
        [cuStreamSynchronize; cuStreamSynchronize_ptsz] [cuStreamSynchronize at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    await_event(event: Event)
        |call| waits::synchronize(call, Awaited::Other);
        [cuEventSynchronize] [cuEventSynchronize at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    query_stream(stream: Stream)
        |call| waits::query(call, Awaited::Stream(stream.explicit(call.per_thread)));
        [cuStreamQuery; cuStreamQuery_ptsz] [cuStreamQuery at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    query_event(event: Event)
        |call| waits::query(call, Awaited::Other);
        [cuEventQuery] [cuEventQuery at 0..LATEST]

    free(address: usize)
        |call| waits::free(call);
        [cuMemFree_v2] [cuMemFree at 3020..LATEST]
    release_memory(address_or_handle: usize)
        |call| host_calls::allocate(call);
        [cuMemFreeHost, cuMemHostUnregister, cuMemRelease]
        [cuMemFreeHost at 0..LATEST, cuMemHostUnregister at 0..LATEST, cuMemRelease at 0..LATEST]
    allocate_or_unmap(address: usize, bytes: usize)
        |call| host_calls::allocate(call);
        [cuMemAlloc_v2, cuMemAllocHost_v2, cuMemUnmap]
        [cuMemAlloc at 3020..LATEST, cuMemAllocHost at 3020..LATEST, cuMemUnmap at 0..LATEST]
    allocate_with_flags(address: Any, bytes: usize, flags: u32)
        |call| host_calls::allocate(call);
        [cuMemHostAlloc, cuMemAllocManaged, cuMemHostRegister_v2]
        [cuMemHostAlloc at 0..LATEST, cuMemAllocManaged at 0..LATEST, cuMemHostRegister at 0..LATEST]
    allocate_pitched(address: Any, pitch: Any, width: usize, height: usize, element_bytes: u32)
        |call| host_calls::allocate(call);
        [cuMemAllocPitch_v2] [cuMemAllocPitch at 3020..LATEST]
    create_or_open_memory(address: usize, bytes: usize, properties: Any, flags_or_count: u64)
        |call| host_calls::allocate(call);
        [cuMemCreate, cuMemSetAccess] [cuMemCreate at 0..LATEST, cuMemSetAccess at 0..LATEST]

    create_context(context: Any, flags: u32, device: Device)
        |call| streams::change_context(call);
        [cuCtxCreate, cuCtxCreate_v2] [cuCtxCreate at 0..11040]
    create_context_v3(context: Any, affinities: Any, count: i32, flags: u32, device: Device)
        |call| streams::change_context(call);
        [cuCtxCreate_v3] [cuCtxCreate at 11040..12050]
    create_context_v4(context: Any, parameters: Any, flags: u32, device: Device)
        |call| streams::change_context(call);
        [cuCtxCreate_v4] [cuCtxCreate at 12050..LATEST]
    #[unsafe(link_section = ".text.hot")]
    set_context(context: Context)
        |call| streams::change_context(call);
        [cuCtxSetCurrent, cuCtxPushCurrent, cuCtxPushCurrent_v2] [cuCtxSetCurrent at 0..LATEST, cuCtxPushCurrent at 0..LATEST]
    pop_context(context: Out<Context>)
        |call| streams::change_context(call);
        [cuCtxPopCurrent, cuCtxPopCurrent_v2] [cuCtxPopCurrent at 0..LATEST]

    create_event(event: Out<Event>, flags: u32)
        |call| waits::create_event(call, event, flags);
        [cuEventCreate] [cuEventCreate at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    record_event(event: Event, stream: Stream)
        |call| waits::record_event(call, event);
        [cuEventRecord; cuEventRecord_ptsz] [cuEventRecord at 0..LATEST]
    #[unsafe(link_section = ".text.hot")]
    record_event_with_flags(event: Event, stream: Stream, flags: u32)
        |call| waits::record_event(call, event);
        [cuEventRecordWithFlags; cuEventRecordWithFlags_ptsz] [cuEventRecordWithFlags at 0..LATEST]
}
