//! What the user has asked for: by the environment at the start, and through aggregators while the program runs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};

use warpmeter_proto::{Exact, Settings, Verdicts, env};

use crate::sys::process::say;
use crate::sys::{fork, lock};

/// Set to `1`, it makes the library say on stderr what it does with each kernel.
const LOG: &str = "WARPMETER_LOG";
/// Set to `1`, it allows twins under MPS, where one client's fault ends the others.
const MPS: &str = "WARPMETER_MPS";

static IS_LOGGING: AtomicBool = AtomicBool::new(false);

pub fn is_logging() -> bool {
    IS_LOGGING.load(Relaxed)
}

/// Writes a line to stderr if `WARPMETER_LOG` is set.
macro_rules! log {
    ($($message:tt)*) => {
        if crate::config::is_logging() {
            crate::sys::process::say(format_args!($($message)*));
        }
    };
}

pub(crate) use log;

/// Says why this process will be missing from the report, if it is under `warpmeter run`. Otherwise it only logs that.
pub fn explain_absence(why: std::fmt::Arguments<'_>) {
    if env::is_on(env::RUN_SOCKET) || is_logging() {
        crate::sys::process::say(format_args!("process {} is not measured: {why}", std::process::id()));
    }
}

/// compute-sanitizer tells the program that it checks where to reach it. The value can be 0.
pub fn is_under_compute_sanitizer() -> bool {
    std::env::var_os("NV_SANITIZER_INJECTION_PORT_RANGE_BEGIN").is_some()
}

/// A variable's value. One that makes no sense is reported, and counts as unset.
fn parsed<T>(variable: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    parse(&value.to_string_lossy()).inspect_err(|error| say(format_args!("{variable} is ignored: {error}"))).ok()
}

/// What is fixed for the life of the process.
pub struct Config {
    /// With `--exact`, every launch is measured, whatever that costs.
    pub exact: Option<Exact>,
    /// For tests of `--exact`: the share of blocks that partial twins probe, in place of counting twins.
    pub partial_share: Option<f64>,
    /// For tests of `--exact`: combined twins run in place of counting twins, and probe a warp for this long.
    pub combined_nanos: Option<u32>,
    pub allows_twins_under_mps: bool,
}

impl Config {
    pub fn from_environment() -> Self {
        IS_LOGGING.store(env::is_on(LOG), Relaxed);
        Self {
            exact: parsed(env::EXACT, str::parse),
            partial_share: parsed(env::PARTIAL, |text| text.parse().map_err(|_| "it is no number".into())),
            combined_nanos: parsed(env::COMBINED, |text| text.parse().map_err(|_| "it is no count".into())),
            allows_twins_under_mps: env::is_on(MPS),
        }
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        self.exact.is_some()
    }
}

/// The settings that `warpmeter set` can change.
pub struct LiveSettings {
    /// Those of the environment, which win over an aggregator's.
    own: Settings,
    /// Those and the aggregators' together.
    merged: Mutex<Settings>,
    version: AtomicU64,
    is_enabled: AtomicBool,
    takes_stacks: AtomicBool,
    /// Why sampling has ended for good.
    halted: OnceLock<&'static str>,
}

impl LiveSettings {
    /// Sampling is disabled until the first [`LiveSettings::apply`].
    pub fn from_environment() -> Self {
        let own = Settings {
            budget: parsed(env::BUDGET, Settings::parse_budget),
            hardware_counters: parsed(env::HARDWARE_COUNTERS, env::parse_switch).filter(|is_on| *is_on),
            stacks: parsed(env::STACKS, env::parse_switch),
            verdicts: Verdicts::inherited(),
            ..Settings::default()
        };
        let (merged, version, is_enabled, takes_stacks, halted) = Default::default();
        Self { own, merged, version, is_enabled, takes_stacks, halted }
    }

    /// Takes the aggregators' settings, and says whether that changed any.
    pub fn apply(&self, theirs: &Settings) -> bool {
        let (new, mut merged) = (self.own.over(theirs), self.get());
        if new.metrics != merged.metrics || new.skip != merged.skip || new.verdicts != merged.verdicts {
            self.version.fetch_add(1, Relaxed);
        }
        self.is_enabled.store(new.enabled != Some(false), Relaxed);
        self.takes_stacks.store(new.stacks != Some(false), Relaxed);
        let has_changed = new != *merged;
        *merged = new;
        has_changed
    }

    pub fn get(&self) -> MutexGuard<'_, Settings> {
        lock(&self.merged)
    }

    /// Changes whenever the settings allow or forbid other twins than before.
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    /// Whether launches may be sampled. They are counted in any case.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled.load(Relaxed) && self.why_halted().is_none()
    }

    pub fn takes_stacks(&self) -> bool {
        self.takes_stacks.load(Relaxed) && self.is_enabled()
    }

    /// Ends sampling for good, and says whether this was the first call. Kernels that come later are given the `reason`.
    pub fn halt(&self, reason: &'static str) -> bool {
        self.halted.set(reason).is_ok()
    }

    pub fn why_halted(&self) -> Option<&'static str> {
        self.halted.get().copied()
    }
}

/// Turns the whole library off, so that every call goes straight through. In a forked child it is always off.
pub struct KillSwitch(&'static AtomicBool);

impl KillSwitch {
    /// `in_child` runs in each child that glibc forks, and must turn it off there.
    pub fn new(in_child: fn()) -> Option<Self> {
        fork::flag_cleared_by_fork(in_child).map(Self)
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn turn_off(&self) {
        self.0.store(false, Relaxed);
    }
}
