//! The library's state, which is made when the program first uses CUDA.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_proto::{Exact, Settings, Verdicts, env};

use crate::quiesce::gate::Gate;
use crate::quiesce::{Hazards, Streams};
use crate::region::Region;
use crate::registry::{Contexts, Graphs, Modules};
use crate::sampling::{Budget, Counters, Faults, LazyLoads, Loads, Preloads, Throttle, Workshop};
use crate::system::fork::{self, ResettableOnce};
use crate::system::process::say;
use crate::system::{headroom, loader, reserve};

/// Set to `1`, it makes the library say on stderr what it does with each kernel.
const LOG: &str = "WARPMETER_LOG";
/// Set to `1`, it allows twins under MPS, where one client's fault ends the others.
const MPS: &str = "WARPMETER_MPS";

static MONITOR: ResettableOnce<Option<Monitor>> = ResettableOnce::new();

pub struct Monitor {
    active: &'static AtomicBool,
    pub exact: Option<Exact>,
    pub exact_share: Option<f64>,
    pub logs: bool,
    pub twins_under_mps: bool,
    pub modules: Modules,
    pub contexts: Contexts,
    pub graphs: Graphs,
    pub streams: Streams,
    pub hazards: Hazards,
    pub gate: Gate,
    pub loads: Loads,
    pub lazy_loads: LazyLoads,
    pub preloads: Preloads,
    /// Limits the looks for results that the program's waits and queries bring about.
    pub polls: Throttle,
    pub budget: Budget,
    pub counters: Counters,
    pub faults: Faults,
    pub workshop: Workshop,
    region: OnceLock<Option<Region>>,
}

macro_rules! log {
    ($monitor:expr, $($message:tt)*) => {
        if $monitor.logs {
            crate::system::process::say(format_args!($($message)*));
        }
    };
}

pub(crate) use log;

/// Whether a variable holds anything but nothing or zero.
pub fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

/// A variable's value. One that makes no sense is reported, and counts as unset.
fn parsed<T>(variable: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    parse(&value.to_string_lossy()).inspect_err(|error| say(format_args!("{variable} is ignored: {error}"))).ok()
}

/// A child never uses its parent's monitor, whose locks other threads may have held.
fn in_forked_child() {
    if let Some(Some(monitor)) = MONITOR.get() {
        monitor.stop();
        if monitor.region.get().is_some() || !monitor.modules.is_unused() {
            return;
        }
    }
    // A parent that has only looked functions up leaves its child free to start CUDA, with a monitor of its own.
    MONITOR.reset();
}

/// Says so if a limit leaves the process too little memory to share with the library.
fn has_headroom() -> bool {
    let bytes = headroom::bytes();
    if bytes < headroom::MIN_TO_START {
        let (left, needed) = (bytes >> 20, headroom::MIN_TO_START >> 20);
        say(format_args!(
            "turned off in this process: `ulimit -v` or `-d` leaves it {left} MiB, which is under {needed}"
        ));
    }
    bytes >= headroom::MIN_TO_START
}

fn out_of_memory() {
    if let Some(monitor) = Monitor::started() {
        monitor.stop();
        say(format_args!("turned off in this process: it has run out of memory"));
    }
}

impl Monitor {
    /// `None` if the library is disabled, has failed, or is in a child forked after CUDA's start.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        MONITOR.get_or_init(|| std::panic::catch_unwind(Self::new).ok()?).as_ref().filter(|monitor| monitor.is_active())
    }

    /// The same, once that has been called.
    #[inline]
    pub fn started() -> Option<&'static Self> {
        MONITOR.get()?.as_ref().filter(|monitor| monitor.is_active())
    }

    /// Whether it is known by now that every call is to go straight through.
    #[inline]
    pub fn is_off() -> bool {
        MONITOR.get().is_some() && Self::started().is_none()
    }

    #[cold]
    fn new() -> Option<Self> {
        if is_set(env::DISABLE) {
            return None;
        }
        if let Some(name) = loader::missing_import() {
            say(format_args!("turned off in this process: its C library lacks {}", name.to_string_lossy()));
            return None;
        }
        if !has_headroom() {
            return None;
        }
        reserve::set_aside(out_of_memory);
        // This is the hook of our own copy of the standard library, not of a Rust program's.
        std::panic::set_hook(Box::new(|panic| {
            say(format_args!("turned off in this process by a fault of its own: {panic}"))
        }));
        Some(Self {
            active: fork::flag_cleared_by_fork(in_forked_child)?,
            exact: parsed(env::EXACT, str::parse),
            exact_share: parsed(env::PARTIAL, |text| text.parse().map_err(|_| "it is no number".into())),
            logs: is_set(LOG),
            twins_under_mps: is_set(MPS),
            modules: Modules::default(),
            contexts: Contexts::default(),
            graphs: Graphs::default(),
            streams: Streams::default(),
            hazards: Hazards::default(),
            gate: Gate::default(),
            loads: Loads::default(),
            lazy_loads: LazyLoads::default(),
            preloads: Preloads::default(),
            polls: Throttle::default(),
            budget: Budget::new(Settings {
                budget: parsed(env::BUDGET, Settings::parse_budget),
                hardware_counters: parsed(env::HARDWARE_COUNTERS, Settings::parse_switch).filter(|is_on| *is_on),
                verdicts: Verdicts::inherited(),
                ..Settings::default()
            }),
            counters: Counters::default(),
            faults: Faults::new(),
            workshop: Workshop::default(),
            region: OnceLock::new(),
        })
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed)
    }

    /// From now on every call goes straight through.
    pub fn stop(&self) {
        self.active.store(false, Relaxed);
    }

    /// The shared memory, which is made and offered at the first launch.
    #[inline]
    pub fn region(&'static self) -> Option<&'static Region> {
        self.region.get_or_init(|| self.open_region()).as_ref()
    }

    #[cold]
    fn open_region(&'static self) -> Option<Region> {
        // The program may have set a limit, or come near one, since its first call.
        if !has_headroom() {
            self.stop();
            return None;
        }
        match Region::create(self.exact) {
            Ok((region, file)) => {
                crate::publisher::start(self, file);
                Some(region)
            }
            Err(error) => {
                log!(self, "turned off in this process: its shared memory cannot be made: {error}");
                self.stop();
                None
            }
        }
    }
}
