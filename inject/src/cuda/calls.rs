//! The driver's calls as methods of their handles.
//!
//! They are safe to call on the terms that the driver sets the program: a handle must come from
//! the driver and be alive. Callers take handles from calls that the program is making, or drop
//! theirs when the hooks see an unload or a context's end.

use std::ffi::{CStr, CString};
use std::ptr;

use warpmeter_sass::results;

use super::arguments::SavedNode;
use super::table::table;
use super::{
    Context, Device, DeviceAttribute, Event, Function, FunctionAttribute, Graph, GraphExec, GraphNode, KernelNode,
    Module, Result, Size, Status, Stream,
};

/// Calls the driver. With `out =>`, gives what the call wrote through the pointer of that name.
macro_rules! call {
    ($out:ident => $name:ident($($argument:expr),*)) => {{
        let mut value = Default::default();
        let $out = &raw mut value;
        call!($name($($argument),*)).map(|()| value)
    }};
    ($name:ident($($argument:expr),*)) => {
        match table().$name {
            // SAFETY: each pointer is to a live value of the size that the call takes, and the
            // handles are valid, as the module's comment says.
            Some(entry) => unsafe { entry($($argument),*) }.result(),
            None => Err(Status::NOT_FOUND),
        }
    };
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Status::NOT_FOUND)
}

/// Turns "not ready" into `false`.
fn finished(status: Result<()>) -> Result<bool> {
    status.map(|()| true).or_else(|error| if error == Status::NOT_READY { Ok(false) } else { Err(error) })
}

impl Context {
    #[inline]
    pub fn current() -> Option<Self> {
        call!(out => cuCtxGetCurrent(out)).ok().filter(|context| *context != Self(0))
    }

    pub fn of_green(green: usize) -> Result<Self> {
        call!(out => cuCtxFromGreenCtx(out, green))
    }

    /// Differs from that of every context before it, also at the same address.
    pub fn id(self) -> Result<u64> {
        call!(out => cuCtxGetId(self, out))
    }

    pub fn enter(self) -> Result<Current> {
        let pushed = Self::current() != Some(self);
        if pushed {
            call!(cuCtxPushCurrent_v2(self))?;
        }
        Ok(Current { pushed })
    }
}

/// A context that is this thread's current one until the value is dropped.
pub struct Current {
    pushed: bool,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            let _: Result<Context> = call!(out => cuCtxPopCurrent_v2(out));
        }
    }
}

impl Current {
    pub fn device(&self) -> Result<Device> {
        call!(out => cuCtxGetDevice(out))
    }

    /// The bytes of stack that each thread has been given.
    pub fn stack_limit(&self) -> Result<usize> {
        const STACK_SIZE: i32 = 0;
        call!(out => cuCtxGetLimit(out, STACK_SIZE))
    }

    pub fn create_event(&self) -> Result<Event> {
        call!(out => cuEventCreate(out, 0))
    }

    /// May wait for running kernels, as `unload` and the allocations may.
    pub fn load(&self, cubin: &[u8]) -> Result<Module> {
        call!(out => cuModuleLoadData(out, cubin.as_ptr()))
    }

    pub fn unload(&self, module: Module) -> Result<()> {
        call!(cuModuleUnload(module))
    }

    /// Room for this many twins' results. It is freed with the context.
    pub fn allocate_results(&self, count: usize) -> Result<Vec<ResultSlot>> {
        let device: u64 = call!(out => cuMemAlloc_v2(out, count * results::BYTES))?;
        let host: *mut _ = call!(out => cuMemHostAlloc(out, count * results::BYTES, 0))?;
        let offsets = (0..count).map(|index| index * results::BYTES);
        Ok(offsets.map(|offset| ResultSlot { device: device + offset as u64, host: host as usize + offset }).collect())
    }
}

/// The memory that one launch of a twin writes, and the pinned memory that it is copied to.
#[derive(Debug)]
pub struct ResultSlot {
    pub device: u64,
    host: usize,
}

impl ResultSlot {
    pub fn clear(&self, stream: Stream) -> Result<()> {
        call!(cuMemsetD32Async(self.device, 0, results::BYTES / 4, stream))
    }

    pub fn fetch(&self, stream: Stream) -> Result<()> {
        call!(cuMemcpyDtoHAsync_v2(self.host, self.device, results::BYTES, stream))
    }

    /// The results, if `fetched`, which was recorded after [`ResultSlot::fetch`], has happened.
    pub fn read(&self, fetched: Event) -> Option<&[u64; results::WORDS]> {
        // SAFETY: the event shows that the context, and so its pinned memory, is alive, and that
        // the copy is over. Nothing writes the slot until it is used again.
        (fetched.is_done() == Ok(true)).then(|| unsafe { &*(self.host as *const [u64; results::WORDS]) })
    }
}

/// While it lives, this thread's calls do not spoil another thread's capture of a graph.
pub struct Relaxed(Option<i32>);

impl Relaxed {
    pub fn new() -> Self {
        const RELAXED: i32 = 2;
        let mut mode = RELAXED;
        Self(call!(cuThreadExchangeStreamCaptureMode(&raw mut mode)).ok().map(|()| mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        if let Some(mut mode) = self.0 {
            let _ = call!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
        }
    }
}

impl Device {
    pub fn count() -> Result<i32> {
        call!(out => cuDeviceGetCount(out))
    }

    pub fn attribute(self, attribute: DeviceAttribute) -> Result<u32> {
        call!(out => cuDeviceGetAttribute(out, attribute, self)).map(|value: i32| value as u32)
    }

    pub fn uuid(self) -> Result<[u8; 16]> {
        call!(out => cuDeviceGetUuid_v2(out, self))
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0; 256];
        call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, self))?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }
}

impl Stream {
    pub fn context(self) -> Option<Context> {
        if self.is_default() { Context::current() } else { call!(out => cuStreamGetCtx(self, out)).ok() }
    }

    /// Also true if the driver cannot say, as for the legacy stream during another's capture.
    pub fn is_capturing(self) -> bool {
        call!(out => cuStreamIsCapturing(self, out)) != Ok(0)
    }

    pub fn is_idle(self) -> Result<bool> {
        finished(call!(cuStreamQuery(self)))
    }

    pub fn wait_for(self, event: Event) -> Result<()> {
        call!(cuStreamWaitEvent(self, event, 0))
    }

    pub fn copy(self, to: u64, from: u64, bytes: u64) -> Result<()> {
        call!(cuMemcpyDtoDAsync_v2(to, from, bytes as usize, self))
    }
}

impl Event {
    pub fn record(self, stream: Stream) -> Result<()> {
        call!(cuEventRecord(self, stream))
    }

    pub fn is_done(self) -> Result<bool> {
        finished(call!(cuEventQuery(self)))
    }

    pub fn nanos_until(self, end: Self) -> Result<u64> {
        call!(out => cuEventElapsedTime(out, self, end)).map(|millis: f32| (f64::from(millis) * 1e6) as u64)
    }
}

impl Module {
    pub fn function(self, name: &str) -> Result<Function> {
        let name = c_text(name)?;
        call!(out => cuModuleGetFunction(out, self, name.as_ptr()))
    }

    /// The address and size of a variable, in the current context.
    pub fn variable(self, is_library: bool, name: &str) -> Result<(u64, u64)> {
        let (name, mut size) = (c_text(name)?, 0);
        let address = if is_library {
            call!(out => cuLibraryGetGlobal(out, &raw mut size, self, name.as_ptr()))
                .or_else(|_| call!(out => cuLibraryGetManaged(out, &raw mut size, self, name.as_ptr())))
        } else {
            call!(out => cuModuleGetGlobal_v2(out, &raw mut size, self, name.as_ptr()))
        };
        Ok((address?, size as u64))
    }
}

impl Function {
    /// For a `CUkernel`: its function in the current context.
    pub fn in_current_context(self) -> Result<Self> {
        call!(out => cuKernelGetFunction(out, self))
    }

    /// For a `CUkernel`.
    pub fn library(self) -> Result<Module> {
        call!(out => cuKernelGetLibrary(out, self))
    }

    pub fn module(self) -> Result<Module> {
        call!(out => cuFuncGetModule(out, self))
    }

    pub fn name(self) -> Result<String> {
        let mut name = ptr::null();
        call!(cuFuncGetName(&raw mut name, self))?;
        // SAFETY: the driver gave a string that lives as long as the function's module.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        name.map(|name| name.to_string_lossy().into_owned()).ok_or(Status::NOT_FOUND)
    }

    /// Does now the loading that the first launch would do. Older drivers have done it already.
    pub fn finish_loading(self) {
        let _ = call!(cuFuncLoad(self));
    }

    pub fn attribute(self, attribute: FunctionAttribute) -> Result<i32> {
        call!(out => cuFuncGetAttribute(out, attribute, self))
    }

    pub fn set_attribute(self, attribute: FunctionAttribute, value: i32) -> Result<()> {
        call!(cuFuncSetAttribute(self, attribute, value))
    }

    /// Where each parameter lies in one buffer of all. It takes CUDA 12.4.
    pub fn parameter_layout(self) -> Result<Vec<std::ops::Range<usize>>> {
        let mut layout = Vec::new();
        loop {
            let mut size = 0;
            match call!(out => cuFuncGetParamInfo(self, layout.len(), out, &raw mut size)) {
                Ok(offset) => layout.push(offset..offset + size),
                Err(Status::INVALID_VALUE) => return Ok(layout),
                Err(other) => return Err(other),
            }
        }
    }

    /// How many blocks of this size fit on an SM. `None` also if none does.
    pub fn blocks_per_sm(self, size: &Size) -> Option<u32> {
        let (threads, shared) = (size.threads() as i32, size.shared_bytes as usize);
        let blocks: i32 = call!(out => cuOccupancyMaxActiveBlocksPerMultiprocessor(out, self, threads, shared)).ok()?;
        u32::try_from(blocks).ok().filter(|blocks| *blocks > 0)
    }
}

impl GraphExec {
    pub fn launch(self, stream: Stream) -> Result<()> {
        call!(cuGraphLaunch(self, stream))
    }

    pub fn destroy(self) {
        let _ = call!(cuGraphExecDestroy(self));
    }

    /// Gives a node its saved parameters or, with `twin`, that function and one more argument.
    pub fn set_kernel(self, handle: GraphNode, saved: &SavedNode, twin: Option<(Function, [u64; 2])>) -> Result<()> {
        let pointers: Vec<_> = saved.pointers().chain(twin.iter().map(|(_, added)| added.as_ptr() as usize)).collect();
        let mut node = KernelNode {
            arguments: [if pointers.is_empty() { 0 } else { pointers.as_ptr() as usize }, 0],
            ..saved.node
        };
        if let Some((function, _)) = twin {
            (node.function, node.kernel) = (function, Function(0));
        }
        call!(cuGraphExecKernelNodeSetParams_v2(self, handle, &raw const node))
    }
}

impl Graph {
    pub fn destroy(self) {
        let _ = call!(cuGraphDestroy(self));
    }

    pub fn duplicate(self) -> Result<Self> {
        call!(out => cuGraphClone(out, self))
    }

    pub fn instantiate(self, flags: u64) -> Result<GraphExec> {
        call!(out => cuGraphInstantiateWithFlags(out, self, flags))
    }

    pub fn edges(self) -> Result<Vec<(GraphNode, GraphNode)>> {
        let mut count = call!(out => cuGraphGetEdges_v2(self, ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), out))?;
        let (mut from, mut to, mut data) = (vec![GraphNode(0); count], vec![GraphNode(0); count], vec![0; count]);
        if count > 0 {
            call!(cuGraphGetEdges_v2(self, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &raw mut count))?;
        }
        Ok(from.into_iter().zip(to).take(count).collect())
    }

    pub fn nodes(self) -> Result<Vec<GraphNode>> {
        let mut count = call!(out => cuGraphGetNodes(self, ptr::null_mut(), out))?;
        let mut nodes = vec![GraphNode(0); count];
        if count > 0 {
            call!(cuGraphGetNodes(self, nodes.as_mut_ptr(), &raw mut count))?;
        }
        nodes.truncate(count);
        Ok(nodes)
    }
}

impl GraphNode {
    pub fn kind(self) -> Result<i32> {
        call!(out => cuGraphNodeGetType(self, out))
    }

    pub fn kernel(self) -> Result<KernelNode> {
        call!(out => cuGraphKernelNodeGetParams_v2(self, out))
    }

    pub fn child(self) -> Result<Graph> {
        call!(out => cuGraphChildGraphNodeGetGraph(self, out))
    }

    /// What a node of this kind writes, if it is a copy or a fill.
    pub fn bytes(self, kind: i32) -> Option<u64> {
        let factors = match kind {
            super::node::COPY => {
                let [.., width, height, depth]: [u64; 25] = call!(out => cuGraphMemcpyNodeGetParams(self, out)).ok()?;
                [width, height, depth]
            }
            super::node::FILL => {
                let [.., value_and_size, width, height]: [u64; 5] =
                    call!(out => cuGraphMemsetNodeGetParams(self, out)).ok()?;
                [value_and_size >> 32, width, height]
            }
            _ => return None,
        };
        factors.into_iter().try_fold(1, u64::checked_mul)
    }

    /// Whether kernels may turn this kernel node off, unseen by the host.
    pub fn is_device_updatable(self) -> bool {
        const DEVICE_UPDATABLE: i32 = 13;
        self.flag(DEVICE_UPDATABLE) == Ok(true)
    }

    /// Also true if the driver cannot say.
    pub fn is_cooperative(self) -> bool {
        self.flag(super::COOPERATIVE as i32) != Ok(false)
    }

    fn flag(self, attribute: i32) -> Result<bool> {
        call!(out => cuGraphKernelNodeGetAttribute(self, attribute, out)).map(|value: [u64; 8]| value[0] as u32 != 0)
    }
}
