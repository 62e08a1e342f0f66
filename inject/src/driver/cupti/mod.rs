//! Hardware counters, through the range profiler of the user's own libcupti. No kernel is ever replayed.
//!
//! ```text
//! Library -> Attached (to the driver) -> Window (of a Plan, on a context) -> a value for each metric
//! ```
//!
//! Each undoes itself when dropped. Calls can take hundreds of milliseconds.

mod reason;
mod table;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::transmute;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

pub use reason::Reason;
use table::Call;
use warpmeter_proto::env;

use crate::driver::{Context, Device};
use crate::sys::loader;

pub type Result<T> = std::result::Result<T, Reason>;

/// Those of CUDA 13. A later release of it may add fields, and goes by the size that each structure states.
const VERSIONS: Range<u32> = 130_000..140_000;

/// The calls that take no structure.
const SUBSCRIBE: &CStr = c"cuptiSubscribe";
const UNSUBSCRIBE: &CStr = c"cuptiUnsubscribe";
const FINALIZE: &CStr = c"cuptiFinalize";
const UNTABLED: [&CStr; 3] = [SUBSCRIBE, UNSUBSCRIBE, FINALIZE];

/// Calls CUPTI with these fields set and the others zero, and gives the structure back.
macro_rules! call {
    ($library:expr, $name:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let parameters = table::$name { $($field: $value,)* ..Default::default() };
        // SAFETY: each pointer is to a live buffer of the size given beside it. The buffers that CUPTI keeps belong to
        // a `Window` or its `Plan`, and so do its objects, which are used only until those are dropped.
        unsafe { $library.call(parameters) }
    }};
}

/// A libcupti of a known version. It stays loaded for good.
pub struct Library {
    name: CString,
}

impl Library {
    /// The one that the program has loaded, or else the one that the user names or the loader finds.
    pub fn find() -> Result<Self> {
        // A second copy must not come in beside an older one.
        let names = [c"libcupti.so.13", c"libcupti.so.12"];
        let loaded = names.iter().find(|name| loader::symbol_in(name, c"cuptiGetVersion").is_some());
        let named =
            std::env::var_os(env::CUPTI).filter(|it| !it.is_empty()).and_then(|it| CString::new(it.into_vec()).ok());
        Self::load(loaded.copied().or(named.as_deref()).unwrap_or(names[0]))
    }

    /// Takes a path, or a name for the loader to look for. Call it only once the program has started the driver.
    fn load(name: &CStr) -> Result<Self> {
        let address = loader::symbol_from(name, c"cuptiGetVersion").ok_or(Reason::NoLibrary)?;
        let mut version = 0;
        // SAFETY: this is the signature that every version gives the symbol.
        let status = unsafe { transmute::<usize, unsafe extern "C" fn(*mut u32) -> u32>(address)(&raw mut version) };
        Reason::check(c"cuptiGetVersion", status)?;
        if !VERSIONS.contains(&version)
            || table::SYMBOLS.iter().chain(&UNTABLED).any(|it| loader::symbol_in(name, it).is_none())
        {
            return Err(Reason::UnknownVersion(version));
        }
        Ok(Self { name: name.to_owned() })
    }

    /// Fails while the program, or a profiler around it, has a use of its own for CUPTI.
    pub fn attach(self: &Arc<Self>) -> Result<Attached> {
        self.check_unused()?;
        let attached = Attached(Arc::clone(self));
        call!(self, Initialize {}).map(|_| attached)
    }

    /// CUPTI takes one subscriber. Subscribing also brings it back after `cuptiFinalize`.
    fn check_unused(&self) -> Result<()> {
        extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
        type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);
        let (subscribe, unsubscribe, mut subscriber) = (self.address(SUBSCRIBE)?, self.address(UNSUBSCRIBE)?, 0);
        // SAFETY: these are the headers' signatures, and the subscriber is CUPTI's own.
        unsafe {
            let subscribe = transmute::<usize, unsafe extern "C" fn(*mut usize, Callback, usize) -> u32>(subscribe);
            Reason::check(SUBSCRIBE, subscribe(&raw mut subscriber, ignore, 0))?;
            Reason::check(UNSUBSCRIBE, transmute::<usize, unsafe extern "C" fn(usize) -> u32>(unsubscribe)(subscriber))
        }
    }

    fn address(&self, symbol: &CStr) -> Result<usize> {
        loader::symbol_in(&self.name, symbol).ok_or(Reason::NoLibrary)
    }

    /// # Safety
    /// The pointers and objects in `parameters` must be valid for as long as CUPTI uses them.
    unsafe fn call<P: Call>(&self, mut parameters: P) -> Result<P> {
        let address = self.address(P::SYMBOL)?;
        // SAFETY: the table gives each symbol the structure that the headers do, and the caller vouches for its fields.
        let status = unsafe {
            transmute::<usize, unsafe extern "C" fn(*mut c_void) -> u32>(address)((&raw mut parameters).cast())
        };
        Reason::check(P::SYMBOL, status).map(|()| parameters)
    }
}

/// CUPTI's hooks in the driver, which slow each launch and each node of a graph until this is dropped.
/// The GPU must be idle then.
pub struct Attached(Arc<Library>);

impl Attached {
    pub fn plan(&self, device: Device, metrics: &[&'static CStr]) -> Result<Plan> {
        let chip = call!(self.0, ChipName { deviceIndex: device.0 as usize })?.pChipName;
        let host = call!(self.0, CreateHost { profilerType: table::RANGE_PROFILER, pChipName: chip })?.pHostObject;
        let names = metrics.iter().map(|name| name.as_ptr() as usize).collect();
        let mut plan = Plan { library: Arc::clone(&self.0), host, names, config: Vec::new() };
        call!(self.0, AddMetrics { pHostObject: host, ppMetricNames: plan.names(), numMetrics: metrics.len() })?;

        let size = call!(self.0, ConfigSize { pHostObject: host })?.configImageSize;
        plan.config.resize(size, 0);
        let config = plan.config.as_mut_ptr();
        call!(self.0, FillConfig { pHostObject: host, configImageSize: size, pConfigImage: config })?;
        let passes = call!(self.0, Passes { configImageSize: size, pConfigImage: config })?.numOfPasses;
        if passes == 1 { Ok(plan) } else { Err(Reason::SeveralPasses) }
    }

    /// The context must outlive the window.
    pub fn open(self, plan: &Arc<Plan>, context: Context) -> Result<Window> {
        assert_ne!(context, Context(0), "with a null context CUPTI does not return");
        let object = call!(plan.library, Enable { ctx: context })?.pRangeProfilerObject;
        let mut window =
            Window { plan: Arc::clone(plan), object, data: Vec::new(), is_counting: false, _attached: self };
        let size = call!(
            plan.library,
            DataSize {
                pRangeProfilerObject: object,
                pMetricNames: plan.names(),
                numMetrics: plan.names.len(),
                maxNumOfRanges: 1,
                maxNumRangeTreeNodes: 1,
            }
        )?;
        window.data.resize(size.counterDataSize, 0);
        window.start().map(|()| window)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // A profiler that has started meanwhile keeps it.
        if let Ok(finalize) = self.0.check_unused().and_then(|()| self.0.address(FINALIZE)) {
            // SAFETY: this is the headers' signature.
            unsafe { transmute::<usize, unsafe extern "C" fn() -> u32>(finalize)() };
        }
    }
}

/// How one kind of chip counts some metrics in one pass.
pub struct Plan {
    library: Arc<Library>,
    host: usize,
    /// The addresses of C strings that live for ever.
    names: Vec<usize>,
    config: Vec<u8>,
}

impl Plan {
    fn names(&self) -> *const *const c_char {
        self.names.as_ptr().cast()
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        let _ = call!(self.library, DestroyHost { pHostObject: self.host });
    }
}

/// A stretch of time in which the counters run. No other process can have them until it is dropped.
pub struct Window {
    plan: Arc<Plan>,
    object: usize,
    /// CUPTI keeps a pointer to it, so it is never resized after `start`.
    data: Vec<u8>,
    is_counting: bool,
    _attached: Attached,
}

impl Window {
    fn start(&mut self) -> Result<()> {
        let (library, object, config) = (&self.plan.library, self.object, &self.plan.config);
        let (data, size) = (self.data.as_mut_ptr(), self.data.len());
        call!(library, ClearData { pRangeProfilerObject: object, counterDataSize: size, pCounterData: data })?;
        call!(
            library,
            Configure {
                pRangeProfilerObject: object,
                configSize: config.len(),
                pConfig: config.as_ptr(),
                counterDataImageSize: size,
                pCounterDataImage: data,
                range: table::USER_RANGE,
                replayMode: table::USER_REPLAY,
                maxRangesPerPass: 1,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
            }
        )?;
        call!(library, Start { pRangeProfilerObject: object })?;
        call!(library, Push { pRangeProfilerObject: object, pRangeName: c"warpmeter".as_ptr() }).inspect_err(|_| {
            let _ = call!(library, Stop { pRangeProfilerObject: object });
        })?;
        self.is_counting = true;
        Ok(())
    }

    /// The metrics' values, in the order of the plan.
    pub fn close(mut self) -> Result<Vec<f64>> {
        self.stop()?;
        let (plan, data, size) = (&self.plan, self.data.as_ptr(), self.data.len());
        if call!(plan.library, Ranges { pCounterDataImage: data, counterDataImageSize: size })?.numTotalRanges != 1 {
            return Err(Reason::WindowLost);
        }
        let mut values = vec![f64::NAN; plan.names.len()];
        call!(
            plan.library,
            Evaluate {
                pHostObject: plan.host,
                pCounterDataImage: data,
                counterDataImageSize: size,
                ppMetricNames: plan.names(),
                numMetrics: values.len(),
                pMetricValues: values.as_mut_ptr(),
            }
        )?;
        if values.iter().all(|value| value.is_finite()) { Ok(values) } else { Err(Reason::WindowLost) }
    }

    /// Takes every step even if one fails, so that nothing of this window is left for the next.
    fn stop(&mut self) -> Result<()> {
        self.is_counting = false;
        let (library, object) = (&self.plan.library, self.object);
        let popped = call!(library, Pop { pRangeProfilerObject: object });
        let stopped = call!(library, Stop { pRangeProfilerObject: object });
        let decoded = call!(library, Decode { pRangeProfilerObject: object });
        match (popped?, stopped?.isAllPassSubmitted, decoded?.numOfRangeDropped) {
            (_, 1, 0) => Ok(()),
            _ => Err(Reason::WindowLost),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.is_counting {
            let _ = self.stop();
        }
        let _ = call!(self.plan.library, Disable { pRangeProfilerObject: self.object });
    }
}
