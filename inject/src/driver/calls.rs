//! The driver's calls as methods of their handles.
//!
//! They are safe to call on the terms that the driver sets the program: a handle must come from
//! the driver and be alive. Callers take handles from calls that the program is making, or drop
//! theirs when the hooks see an unload or a context's end.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::arguments::SavedNode;
use super::table::table;
use super::{
    Context, Device, DeviceAttribute, Event, Function, FunctionAttribute, Graph, GraphExec, GraphNode, KernelNode,
    LaunchAttribute, LaunchAttributes, Module, Result, Size, Status, Stream, launch_attribute,
};

/// The flag of a stream that does not synchronise with the legacy one.
const NON_BLOCKING: u32 = 1;

/// Set before the program makes its first green context.
static HAS_GREEN_CONTEXTS: AtomicBool = AtomicBool::new(false);

pub fn expect_green_contexts() {
    HAS_GREEN_CONTEXTS.store(true, Ordering::Relaxed);
}

pub fn has_green_contexts() -> bool {
    HAS_GREEN_CONTEXTS.load(Ordering::Relaxed)
}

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

pub(super) use call;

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

    /// A stream that does not synchronise with the legacy one.
    pub fn create_stream(&self) -> Result<Stream> {
        call!(out => cuStreamCreate(out, NON_BLOCKING))
    }

    /// The primary context behind it, if it is a green one. It takes CUDA 12.5.
    pub fn primary_if_green(&self) -> Option<Context> {
        let (primary, green) = Stream::LEGACY.contexts().ok()?;
        if green != 0 { Some(primary) } else { None }
    }
}

/// While it lives, this thread's calls do not invalidate another thread's capture of a graph.
pub struct RelaxedCapture(Option<i32>);

impl RelaxedCapture {
    pub fn new() -> Self {
        const RELAXED: i32 = 2;
        let mut mode = RELAXED;
        Self(call!(cuThreadExchangeStreamCaptureMode(&raw mut mode)).ok().map(|()| mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        if let Some(mut mode) = self.0 {
            let _ = call!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
        }
    }
}

impl Device {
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
        if self.is_default() {
            return Context::current();
        }
        // Before CUDA 13, the first version of the call does not answer for a green context's stream.
        match self.contexts() {
            Ok((context, 0)) => Some(context),
            Ok((_, green)) => Context::of_green(green).ok(),
            Err(_) => call!(out => cuStreamGetCtx(self, out)).ok(),
        }
    }

    /// Its ordinary context, and its green one or 0. The driver is asked only in a process that has green ones.
    fn contexts(self) -> Result<(Context, usize)> {
        if !has_green_contexts() {
            return Err(Status::NOT_FOUND);
        }
        let mut green = 0;
        call!(out => cuStreamGetCtx_v2(self, out, &raw mut green)).map(|context| (context, green))
    }

    /// Whether it synchronises with the legacy stream, or is that. Also true if the driver cannot say.
    pub fn is_blocking(self) -> bool {
        self.is_default() || !call!(out => cuStreamGetFlags(self, out)).is_ok_and(|flags| flags & NON_BLOCKING != 0)
    }

    /// True only if the driver says so.
    pub fn is_known_to_capture(self) -> bool {
        call!(out => cuStreamIsCapturing(self, out)).is_ok_and(|status| status != 0)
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
    pub fn destroy(self) {
        let _ = call!(cuEventDestroy_v2(self));
    }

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
        if name.is_null() {
            return Err(Status::NOT_FOUND);
        }
        // SAFETY: the driver gave a string that lives as long as the function's module.
        Ok(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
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

    /// `preference` is a `CUfunc_cache`. The driver has no call to read it back.
    pub fn set_cache_preference(self, preference: i32) -> Result<()> {
        call!(cuFuncSetCacheConfig(self, preference))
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
        self.attribute(launch_attribute::DEVICE_UPDATABLE).is_ok_and(|value| value[0] as u32 != 0)
    }

    /// Those of a kernel node.
    pub fn launch_attributes(self) -> LaunchAttributes {
        let mut attributes = LaunchAttributes::default();
        for id in LaunchAttributes::IDS {
            match self.attribute(id) {
                // A node that has no carveout of its own reads 0 or -1, depending on the driver.
                Ok(value) if id == launch_attribute::CARVEOUT && value[0] as i32 <= 0 => {}
                Ok(value) => attributes.add(&LaunchAttribute { id, value }),
                Err(_) if id == launch_attribute::COOPERATIVE => attributes.needs_residency = true,
                Err(_) => {}
            }
        }
        attributes
    }

    fn attribute(self, id: u32) -> Result<[u64; 8]> {
        call!(out => cuGraphKernelNodeGetAttribute(self, id as i32, out))
    }
}
