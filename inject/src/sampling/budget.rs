//! The settings in force, and the process's account of what sampling may cost it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use warpmeter_proto::{Settings, Tally};

use crate::lock;
use crate::region::Region;
use crate::sampler::{Account, Meeting, WINDOWS_PART};

const DEFAULT_PERCENT: f64 = 1.0;
/// What the hook is taken to add to a launch that is not looked at.
const HOOK_NANOS: u64 = 50;

/// The wall clock, which the ranks of a job share.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn share_of(settings: &Settings) -> f64 {
    settings.budget.unwrap_or(DEFAULT_PERCENT) / 100.0
}

pub struct Budget {
    /// The settings from the environment, which win over an aggregator's.
    own: Settings,
    /// Those and the aggregators' together.
    settings: Mutex<Settings>,
    version: AtomicU64,
    enabled: AtomicBool,
    /// Set for good once a twin may have caused a fault.
    halted: AtomicBool,
    communicates: AtomicBool,
    /// Whether windows of hardware counters take their part of the budget.
    has_windows: AtomicBool,
    account: Mutex<Account>,
}

impl Budget {
    pub fn new(own: Settings) -> Self {
        let (settings, version, enabled, halted, communicates, has_windows) = Default::default();
        let budget = Self {
            own,
            settings,
            version,
            enabled,
            halted,
            communicates,
            has_windows,
            account: Mutex::new(Account::new(now())),
        };
        budget.apply(&Settings::default());
        budget
    }

    /// Takes the aggregators' settings, and says whether that changed any.
    pub fn apply(&self, theirs: &Settings) -> bool {
        let (new, mut settings) = (self.own.over(theirs), self.settings());
        let enabled = new.enabled != Some(false);
        let part = if self.has_windows.load(Relaxed) { 1.0 - WINDOWS_PART } else { 1.0 };
        self.account().set(now(), part * share_of(&new), !enabled);
        let bars_differ = new.metrics != settings.metrics || new.skip != settings.skip;
        self.version.fetch_add((bars_differ || new.verdicts != settings.verdicts).into(), Relaxed);
        self.enabled.store(enabled, Relaxed);
        std::mem::replace(&mut *settings, new) != *settings
    }

    pub fn settings(&self) -> MutexGuard<'_, Settings> {
        lock(&self.settings)
    }

    /// The part of the program's time that windows of hardware counters may cost.
    pub fn windows_share(&self) -> f64 {
        let settings = self.settings();
        if settings.hardware_counters == Some(true) && self.is_enabled() {
            WINDOWS_PART * share_of(&settings)
        } else {
            0.0
        }
    }

    /// It holds from the next [`Budget::apply`].
    pub fn share_with_windows(&self, has_windows: bool) {
        self.has_windows.store(has_windows, Relaxed);
    }

    /// Changes whenever the settings allow other twins.
    pub fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        lock(&self.account)
    }

    /// The process has a kernel of NCCL's, or of its like.
    pub fn note_communication(&self) {
        self.communicates.store(true, Relaxed);
    }

    pub fn meeting(&self) -> Meeting {
        if self.communicates.load(Relaxed) { Meeting::OnTheGpu } else { Meeting::OnTheHost }
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Relaxed) && !self.halted.load(Relaxed)
    }

    /// Says whether this was the call that stopped it.
    pub fn halt(&self) -> bool {
        !self.halted.swap(true, Relaxed)
    }

    /// Whether even the samples that need no credit are forbidden.
    pub fn is_off(&self) -> bool {
        !self.is_enabled() || self.account().is_zero()
    }

    pub fn is_starting(&self) -> bool {
        self.account().is_starting()
    }

    /// See [`Account::allows`].
    pub fn allows(&self, claim: f64) -> bool {
        self.is_enabled() && self.account().allows(claim)
    }

    /// Pays for time that the program's thread has spent in the library.
    pub fn spend(&self, region: &Region, time: Duration) {
        self.settle(region, time.as_secs_f64(), 0.0);
    }

    /// Pays a cost for which something was set aside.
    pub fn settle(&self, region: &Region, cost: f64, set_aside: f64) {
        region.counter.tally(Tally::OverheadNanos, (cost * 1e9) as u64);
        let mut account = self.account();
        account.set_aside(-set_aside);
        account.spend(now(), cost);
    }

    pub fn spend_on_hooks(&self, region: &Region, launches: u64) {
        region.counter.tally(Tally::OverheadNanos, launches * HOOK_NANOS);
        self.account().spend_on_hooks((launches * HOOK_NANOS) as f64 * 1e-9);
    }
}
