//! The driver's own entry points, which bypass our hooks and anyone else's.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use super::{
    Context, Device, DeviceAttribute, Event, Function, FunctionAttribute, Graph, GraphExec, GraphNode, KernelNode,
    Module, Status, Stream,
};
use crate::sys::{fork, loader};

/// A symbol of the driver, if the program has loaded the driver.
pub fn driver_symbol(name: &CStr) -> Option<usize> {
    loader::symbol_in(c"libcuda.so.1", name)
}

static TABLE: OnceLock<Table> = OnceLock::new();

/// An address within the driver, once the table is filled and so keeps it loaded.
pub fn pinned_address() -> Option<usize> {
    Some(TABLE.get()?.cuCtxGetCurrent? as usize)
}

/// Fills the table now, if the program has loaded the driver.
pub fn fill_table() {
    if driver_symbol(c"cuCtxGetCurrent").is_some() {
        table();
    }
}

/// Call it only once the driver has answered one of the program's calls.
pub fn table() -> &'static Table {
    #[cold]
    fn fill() -> &'static Table {
        // The look-ups come first, since the cell is a lock.
        let table = Table::look_up();
        fork::get_or_init(&TABLE, || table)
    }
    TABLE.get().unwrap_or_else(fill)
}

macro_rules! table {
    ($($name:ident($($argument:ty),*);)*) => {
        /// An entry point that an older driver lacks is `None`.
        #[allow(non_snake_case)]
        pub struct Table {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) -> Status>,)*
        }

        impl Table {
            fn look_up() -> Self {
                Self {$(
                    $name: driver_symbol(crate::sys::c_name!($name)).map(|address| {
                        // SAFETY: this is the signature that cuda.h gives the symbol.
                        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) -> Status>(address) }
                    }),
                )*}
            }
        }
    };
}

table! {
    cuCtxFromGreenCtx(*mut Context, usize);
    cuCtxGetCurrent(*mut Context);
    cuCtxGetDevice(*mut Device);
    cuCtxGetId(Context, *mut u64);
    cuCtxGetLimit(*mut usize, i32);
    cuCtxPopCurrent_v2(*mut Context);
    cuCtxPushCurrent_v2(Context);
    cuDeviceGetAttribute(*mut i32, DeviceAttribute, Device);
    cuDeviceGetName(*mut u8, i32, Device);
    cuDeviceGetUuid_v2(*mut [u8; 16], Device);
    cuEventCreate(*mut Event, u32);
    cuEventDestroy_v2(Event);
    cuEventElapsedTime(*mut f32, Event, Event);
    cuEventQuery(Event);
    cuEventRecord(Event, Stream);
    cuFuncGetAttribute(*mut i32, FunctionAttribute, Function);
    cuFuncGetModule(*mut Module, Function);
    cuFuncGetName(*mut *const c_char, Function);
    cuFuncGetParamInfo(Function, usize, *mut usize, *mut usize);
    cuFuncLoad(Function);
    cuFuncSetAttribute(Function, FunctionAttribute, i32);
    cuFuncSetCacheConfig(Function, i32);
    cuGraphChildGraphNodeGetGraph(GraphNode, *mut Graph);
    cuGraphClone(*mut Graph, Graph);
    cuGraphDestroy(Graph);
    cuGraphExecDestroy(GraphExec);
    cuGraphExecKernelNodeSetParams_v2(GraphExec, GraphNode, *const KernelNode);
    cuGraphGetEdges_v2(Graph, *mut GraphNode, *mut GraphNode, *mut u64, *mut usize);
    cuGraphGetNodes(Graph, *mut GraphNode, *mut usize);
    cuGraphInstantiateWithFlags(*mut GraphExec, Graph, u64);
    cuGraphKernelNodeGetAttribute(GraphNode, i32, *mut [u64; 8]);
    cuGraphKernelNodeGetParams_v2(GraphNode, *mut KernelNode);
    cuGraphLaunch(GraphExec, Stream);
    cuGraphMemcpyNodeGetParams(GraphNode, *mut [u64; 25]);
    cuGraphMemsetNodeGetParams(GraphNode, *mut [u64; 5]);
    cuGraphNodeGetType(GraphNode, *mut i32);
    cuKernelGetFunction(*mut Function, Function);
    cuKernelGetLibrary(*mut Module, Function);
    cuLibraryGetGlobal(*mut u64, *mut usize, Module, *const c_char);
    cuLibraryGetManaged(*mut u64, *mut usize, Module, *const c_char);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostRegister_v2(*mut c_void, usize, u32);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Stream);
    cuMemcpyDtoHAsync_v2(usize, u64, usize, Stream);
    cuMemsetD32Async(u64, u32, usize, Stream);
    cuModuleGetFunction(*mut Function, Module, *const c_char);
    cuModuleGetGlobal_v2(*mut u64, *mut usize, Module, *const c_char);
    cuModuleLoadData(*mut Module, *const u8);
    cuModuleUnload(Module);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut i32, Function, i32, usize);
    cuPointerGetAttributes(u32, *const i32, *const *mut u32, usize);
    cuStreamCreate(*mut Stream, u32);
    cuStreamGetCtx(Stream, *mut Context);
    cuStreamGetCtx_v2(Stream, *mut Context, *mut usize);
    cuStreamGetFlags(Stream, *mut u32);
    cuStreamIsCapturing(Stream, *mut i32);
    cuStreamQuery(Stream);
    cuStreamWaitEvent(Stream, Event, u32);
    cuThreadExchangeStreamCaptureMode(*mut i32);
}
