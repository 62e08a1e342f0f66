//! Hardware counters, through the range profiler of the user's own libcupti. No kernel is ever replayed.
//!
//! ```text
//! Library -> Plan (metrics for a chip) -> Profiler (enabled on a context) -> Window -> a value for each metric
//! ```
//!
//! Each undoes itself when dropped. Calls can take hundreds of milliseconds, so hold no lock across one.

mod reason;
mod table;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::transmute;
use std::ops::Range;

pub use reason::Reason;
use table::Call;

use crate::cuda::{Context, Device};
use crate::system::loader;

pub type Result<T> = std::result::Result<T, Reason>;

/// Those of CUDA 13. A later release of it may add fields, and goes by the size that each structure states.
const VERSIONS: Range<u32> = 130_000..140_000;

/// Calls CUPTI with these fields set and the others zero, and gives the structure back.
macro_rules! call {
    ($library:expr, $name:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let parameters = table::$name { $($field: $value,)* ..Default::default() };
        // SAFETY: each pointer is to a live buffer of the size given beside it. The buffers that CUPTI keeps belong to
        // a `Profiler` or its `Plan`, and so do its objects, which are used only until those are dropped.
        unsafe { $library.call(parameters) }
    }};
}

/// A libcupti of a known version. It stays loaded for good.
pub struct Library {
    name: CString,
}

impl Library {
    /// The one that the program has loaded, or else the one that the loader finds.
    pub fn find() -> Result<Self> {
        // A second copy must not come in beside an older one.
        let names = [c"libcupti.so.13", c"libcupti.so.12"];
        let loaded = names.iter().find(|name| loader::symbol_in(name, c"cuptiGetVersion").is_some());
        Self::load(loaded.unwrap_or(&names[0]))
    }

    /// Takes a path, or a name for the loader to look for. Call it only once the program has started the driver.
    pub fn load(name: &CStr) -> Result<Self> {
        let address = loader::symbol_from(name, c"cuptiGetVersion").ok_or(Reason::NoLibrary)?;
        let mut version = 0;
        // SAFETY: this is the signature that every version gives the symbol.
        let status = unsafe { transmute::<usize, unsafe extern "C" fn(*mut u32) -> u32>(address)(&raw mut version) };
        Reason::check(c"cuptiGetVersion", status)?;
        if !VERSIONS.contains(&version) || table::SYMBOLS.iter().any(|it| loader::symbol_in(name, it).is_none()) {
            return Err(Reason::UnknownVersion(version));
        }
        let library = Self { name: name.to_owned() };
        call!(library, Initialize {})?;
        Ok(library)
    }

    /// # Safety
    /// The pointers and objects in `parameters` must be valid for as long as CUPTI uses them.
    unsafe fn call<P: Call>(&self, mut parameters: P) -> Result<P> {
        let address = loader::symbol_in(&self.name, P::SYMBOL).ok_or(Reason::NoLibrary)?;
        // SAFETY: the table gives each symbol the structure that the headers do, and the caller vouches for its fields.
        let status = unsafe {
            transmute::<usize, unsafe extern "C" fn(*mut c_void) -> u32>(address)((&raw mut parameters).cast())
        };
        Reason::check(P::SYMBOL, status).map(|()| parameters)
    }

    pub fn plan(&self, device: Device, metrics: &[&'static CStr]) -> Result<Plan<'_>> {
        let chip = call!(self, ChipName { deviceIndex: device.0 as usize })?.pChipName;
        let host = call!(self, CreateHost { profilerType: table::RANGE_PROFILER, pChipName: chip })?.pHostObject;
        let names = metrics.iter().map(|name| name.as_ptr()).collect();
        let mut plan = Plan { library: self, host, names, config: Vec::new() };
        call!(self, AddMetrics { pHostObject: host, ppMetricNames: plan.names.as_ptr(), numMetrics: metrics.len() })?;

        let size = call!(self, ConfigSize { pHostObject: host })?.configImageSize;
        plan.config.resize(size, 0);
        let config = plan.config.as_mut_ptr();
        call!(self, FillConfig { pHostObject: host, configImageSize: size, pConfigImage: config })?;
        let passes = call!(self, Passes { configImageSize: size, pConfigImage: config })?.numOfPasses;
        if passes == 1 { Ok(plan) } else { Err(Reason::SeveralPasses) }
    }
}

/// How one kind of chip counts some metrics in one pass.
pub struct Plan<'a> {
    library: &'a Library,
    host: usize,
    names: Vec<*const c_char>,
    config: Vec<u8>,
}

impl Plan<'_> {
    /// The context must outlive the profiler.
    pub fn enable(&self, context: Context) -> Result<Profiler<'_>> {
        assert_ne!(context, Context(0), "with a null context CUPTI does not return");
        let object = call!(self.library, Enable { ctx: context })?.pRangeProfilerObject;
        let mut profiler = Profiler { plan: self, object, data: Vec::new() };
        let size = call!(
            self.library,
            DataSize {
                pRangeProfilerObject: object,
                pMetricNames: self.names.as_ptr(),
                numMetrics: self.names.len(),
                maxNumOfRanges: 1,
                maxNumRangeTreeNodes: 1,
            }
        )?;
        profiler.data.resize(size.counterDataSize, 0);
        Ok(profiler)
    }
}

impl Drop for Plan<'_> {
    fn drop(&mut self) {
        let _ = call!(self.library, DestroyHost { pHostObject: self.host });
    }
}

/// The range profiler, enabled on one context until this is dropped.
pub struct Profiler<'a> {
    plan: &'a Plan<'a>,
    object: usize,
    /// CUPTI keeps a pointer to it, so it is never resized after `enable`.
    data: Vec<u8>,
}

impl Profiler<'_> {
    pub fn open(&mut self) -> Result<Window<'_>> {
        let (library, object, config) = (self.plan.library, self.object, &self.plan.config);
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
        Ok(Window { profiler: self, open: true })
    }
}

impl Drop for Profiler<'_> {
    fn drop(&mut self) {
        let _ = call!(self.plan.library, Disable { pRangeProfilerObject: self.object });
    }
}

/// A stretch of time in which the counters run.
pub struct Window<'a> {
    profiler: &'a Profiler<'a>,
    open: bool,
}

impl Window<'_> {
    /// The metrics' values, in the order of the plan.
    pub fn close(mut self) -> Result<Vec<f64>> {
        self.stop()?;
        let Profiler { plan, data, .. } = self.profiler;
        let (data, size) = (data.as_ptr(), data.len());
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
                ppMetricNames: plan.names.as_ptr(),
                numMetrics: values.len(),
                pMetricValues: values.as_mut_ptr(),
            }
        )?;
        if values.iter().all(|value| value.is_finite()) { Ok(values) } else { Err(Reason::WindowLost) }
    }

    /// Takes every step even if one fails, so that nothing of this window is left for the next.
    fn stop(&mut self) -> Result<()> {
        self.open = false;
        let (library, object) = (self.profiler.plan.library, self.profiler.object);
        let popped = call!(library, Pop { pRangeProfilerObject: object });
        let stopped = call!(library, Stop { pRangeProfilerObject: object });
        let decoded = call!(library, Decode { pRangeProfilerObject: object });
        match (popped?, stopped?.isAllPassSubmitted, decoded?.numOfRangeDropped) {
            (_, 1, 0) => Ok(()),
            _ => Err(Reason::WindowLost),
        }
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        if self.open {
            let _ = self.stop();
        }
    }
}
