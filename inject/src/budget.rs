//! What sampling may cost the program, and has cost it. This joins the pure [`TokenBucket`] to the clock, the live
//! settings, and the `overhead` that reports show.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use warpmeter_proto::Settings;

use crate::config::LiveSettings;
use crate::policy::{HW_BUDGET_SHARE, RankSync, SlotDelay, TokenBucket};
use crate::registry::{self, Handles};
use crate::shm::Region;
use crate::sys::{clock, lock};

const DEFAULT_PERCENT: f64 = 1.0;

/// Seconds since 1970. Sampling goes by the wall clock, since the ranks of a job share it.
pub fn now() -> f64 {
    clock::unix_nanos() as f64 * 1e-9
}

fn share_of(settings: &Settings) -> f64 {
    settings.budget.unwrap_or(DEFAULT_PERCENT) / 100.0
}

pub struct Budget {
    pub settings: LiveSettings,
    /// Whether the process has a kernel of NCCL's, or of a library like it.
    communicates: AtomicBool,
    /// Whether hardware counters take their share of the budget.
    is_shared_with_hw_counters: AtomicBool,
    bucket: Mutex<TokenBucket>,
    /// A copy of the bucket's [`SlotDelay`], for the fast path.
    slot_delay: AtomicU64,
    /// The bits of the mean number of threads that launch at the same time.
    concurrency: AtomicU64,
}

impl Budget {
    pub fn new(settings: LiveSettings) -> Self {
        let (communicates, is_shared_with_hw_counters, slot_delay) = Default::default();
        let (bucket, concurrency) = (Mutex::new(TokenBucket::new(now())), AtomicU64::new(1_f64.to_bits()));
        let budget = Self { settings, communicates, is_shared_with_hw_counters, bucket, slot_delay, concurrency };
        budget.apply(&Settings::default());
        budget
    }

    /// Takes the aggregators' settings, and says whether that changed any.
    pub fn apply(&self, theirs: &Settings) -> bool {
        let share_before = self.share();
        let has_changed = self.settings.apply(theirs);
        let settings = self.settings.get();
        let part = if self.is_shared_with_hw_counters.load(Relaxed) { 1.0 - HW_BUDGET_SHARE } else { 1.0 };
        self.bucket().set_rate(now(), part * share_of(&settings), settings.enabled == Some(false));
        if share_of(&settings) != share_before {
            // The threads are made to drop their plans. Those of a smaller budget would be renewed only rarely, and
            // those of a larger one would take another sample of every shape.
            registry::invalidate(Handles::Functions);
        }
        has_changed
    }

    /// The share of the program's time that all sampling may cost.
    pub fn share(&self) -> f64 {
        share_of(&self.settings.get())
    }

    /// The share of the program's time that hardware counters may cost.
    pub fn hw_counters_share(&self) -> f64 {
        let settings = self.settings.get();
        let is_wanted = settings.hardware_counters == Some(true) && self.settings.is_enabled();
        if is_wanted { HW_BUDGET_SHARE * share_of(&settings) } else { 0.0 }
    }

    /// It takes effect at the next [`Budget::apply`].
    pub fn share_with_hw_counters(&self, is_shared: bool) {
        self.is_shared_with_hw_counters.store(is_shared, Relaxed);
    }

    pub fn bucket(&self) -> MutexGuard<'_, TokenBucket> {
        lock(&self.bucket)
    }

    pub fn note_communication(&self) {
        self.communicates.store(true, Relaxed);
    }

    pub fn rank_sync(&self) -> RankSync {
        if self.communicates.load(Relaxed) { RankSync::OnGpu } else { RankSync::OnHost }
    }

    /// Whether even the samples that need no credit are forbidden.
    pub fn is_off(&self) -> bool {
        !self.settings.is_enabled() || self.bucket().is_zero()
    }

    /// See [`TokenBucket::is_starting`].
    pub fn is_starting(&self) -> bool {
        self.bucket().is_starting()
    }

    /// See [`TokenBucket::allows`].
    pub fn allows(&self, reserve_share: f64) -> bool {
        self.settings.is_enabled() && self.bucket().allows(reserve_share)
    }

    /// Pays for time that a thread of the program's has spent in the library.
    pub fn spend(&self, region: &Region, time: Duration) {
        self.settle(region, time.as_secs_f64(), 0.0);
    }

    /// Pays a `cost` in seconds, and takes back what had been `prepaid` for it.
    pub fn settle(&self, region: &Region, cost: f64, prepaid: f64) {
        region.add_overhead(Duration::from_nanos((cost * 1e9) as u64));
        let mut bucket = self.bucket();
        bucket.refund(prepaid);
        bucket.spend(now(), cost);
        self.slot_delay.store(bucket.slot_delay().to_bits(), Relaxed);
    }

    /// See [`SlotDelay::slot_time`]. It takes no lock.
    pub fn slot_time(&self, now: f64) -> f64 {
        SlotDelay::from_bits(self.slot_delay.load(Relaxed)).slot_time(now)
    }

    pub fn set_concurrency(&self, threads: f64) {
        self.concurrency.store(threads.to_bits(), Relaxed);
    }

    /// Pays for what one thread's calls cost it whether or not they are sampled. Other threads went on meanwhile.
    pub fn spend_on_hooks(&self, region: &Region, threads_cost: Duration) {
        if !threads_cost.is_zero() {
            self.spend_from_income(region, threads_cost.div_f64(f64::from_bits(self.concurrency.load(Relaxed))));
        }
    }

    /// Pays for work that goes on whatever the credit. It lowers what samples earn, but cannot leave them nothing.
    pub fn spend_from_income(&self, region: &Region, cost: Duration) {
        region.add_overhead(cost);
        self.bucket().spend_on_hooks(cost.as_secs_f64());
    }
}
