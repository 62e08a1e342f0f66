//! Chooses when to try to load the twins that wait, and pays for it. [`crate::quiesce`] says whether it is safe.
//!
//! The likely moments are the end of one of the program's waits, the end of its own loading, and a launch into the
//! stream that was last in the way. Failed tries are throttled, so a twin that can never be loaded costs nothing.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::{LazyLoads, LoadQueues, Throttle};
use crate::budget::Budget;
use crate::config::{Config, log};
use crate::driver::RelaxedCapture;
use crate::quiesce::{self, Activity, Drain, Progress, Quiesce};
use crate::shm::Region;
use crate::sys::clock::CoarseTime;
use crate::sys::lock;
use crate::sys::stopwatch::Stopwatch;

/// No further twin is begun after this long. It is longer where the program has waited long for the GPU.
const USUAL_LIMIT: Duration = Duration::from_millis(1);
const LIMIT_AFTER_LONG_WAIT: Duration = Duration::from_millis(2);
const LIMIT_AFTER_DRAIN: Duration = Duration::from_millis(20);
/// The end of a drain also releases the first launches that lazy loading has queued behind it, which can spoil a try.
const RETRY_AFTER_DRAIN: Duration = Duration::from_millis(1);
/// A wait that took this long has probably ended some long work.
const LONG_WAIT: Duration = Duration::from_millis(1);
/// A process that has not been found idle for this long is taken to be always busy.
const ALWAYS_BUSY: Duration = Duration::from_millis(500);
/// After a failed drain, the next is put off by exponential backoff, up to this.
const MAX_DRAIN_BACKOFF: Duration = Duration::from_secs(60);
/// What the throttle is charged for a try that the budget does not allow, so that it is not asked at every call.
const REFUSAL_COST: Duration = Duration::from_micros(5);

#[derive(Clone, Copy)]
enum Moment {
    LongWait,
    ShortWait,
    /// The launch of a new kernel, or one into the stream that was last in the way.
    LikelyLaunch,
    OtherLaunch,
}

impl Moment {
    #[inline]
    fn after(waited: Duration) -> Self {
        if waited >= LONG_WAIT { Self::LongWait } else { Self::ShortWait }
    }
}

/// How earlier tries went, which decides when the next is due.
#[derive(Default)]
pub struct LoadSchedule {
    /// One for each kind of moment, since a frequent kind would otherwise leave nothing for a rare one.
    throttles: [Throttle; 4],
    busy: Mutex<Option<BusyStretch>>,
    /// Counts the times that an always-busy process was idle after all.
    recoveries: AtomicU64,
    has_seen_a_kernel: AtomicBool,
}

/// A stretch of time in which no try has succeeded.
struct BusyStretch {
    since: Instant,
    next_drain: Instant,
    drain_backoff: Duration,
}

impl LoadSchedule {
    pub(super) fn is_always_busy(&self) -> bool {
        lock(&self.busy).as_ref().is_some_and(|busy| busy.since.elapsed() >= ALWAYS_BUSY)
    }

    /// Changes when twins may be had that were given up on because the process was always busy.
    pub fn version(&self) -> u64 {
        self.recoveries.load(Relaxed)
    }

    /// Says whether this is the process's first kernel, which bears the cost of starting the library.
    pub fn note_kernel(&self) -> bool {
        !self.has_seen_a_kernel.swap(true, Relaxed)
    }

    pub(super) fn has_seen_a_kernel(&self) -> bool {
        self.has_seen_a_kernel.load(Relaxed)
    }

    #[inline]
    pub fn is_due_after(&self, waited: Duration, now: CoarseTime) -> bool {
        self.throttles[Moment::after(waited) as usize].is_due(now)
    }

    fn note_try(&self, has_succeeded: bool) {
        let (mut busy, now) = (lock(&self.busy), Instant::now());
        if !has_succeeded {
            busy.get_or_insert(BusyStretch { since: now, next_drain: now + ALWAYS_BUSY, drain_backoff: ALWAYS_BUSY });
        } else if let Some(ended) = busy.take()
            && now - ended.since >= ALWAYS_BUSY
        {
            self.recoveries.fetch_add(1, Relaxed);
        }
    }

    fn is_drain_due(&self) -> bool {
        lock(&self.busy).as_ref().is_some_and(|busy| Instant::now() >= busy.next_drain)
    }

    fn put_drain_off(&self) {
        if let Some(busy) = &mut *lock(&self.busy) {
            busy.drain_backoff = MAX_DRAIN_BACKOFF.min(busy.drain_backoff * 2);
            busy.next_drain = Instant::now() + busy.drain_backoff;
        }
    }
}

/// The parts that loading twins needs. Its callers are outside the gate.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub config: &'a Config,
    pub region: &'a Region,
    pub budget: &'a Budget,
    pub quiesce: &'a Quiesce,
    pub queues: &'a LoadQueues,
    pub schedule: &'a LoadSchedule,
    pub lazy_loads: &'a LazyLoads,
}

impl Loader<'_> {
    /// Loads what waits if the process is idle, and says whether it was. The caller pays.
    pub(super) fn try_now(&self) -> bool {
        self.try_within(USUAL_LIMIT)
    }

    fn try_within(&self, limit: Duration) -> bool {
        let gate = self.quiesce.try_stop();
        self.schedule.note_try(gate.is_some());
        let Some(gate) = gate else { return false };
        let started = Instant::now();
        self.queues.load_all(self.quiesce, self.region, &gate, || started.elapsed() >= limit || gate.has_waiters());
        true
    }

    /// For `--exact`: holds all threads back until the process is idle, and loads everything.
    pub fn wait_and_load(&self, make_progress: impl Fn() -> bool) -> bool {
        let mut gate = None;
        let is_idle = self.quiesce.wait_for_exact(make_progress, || self.quiesce.poll_stopped(&mut gate));
        if is_idle && let Some(gate) = &gate {
            self.queues.load_all(self.quiesce, self.region, gate, || false);
        }
        is_idle
    }

    /// Runs `attempt` if the throttle and the budget allow, and pays for it. It says whether it could load.
    fn throttled(&self, moment: Moment, attempt: impl FnOnce() -> bool) {
        let throttle = &self.schedule.throttles[moment as usize];
        if !throttle.is_due(CoarseTime::now()) {
            return;
        }
        if !self.budget.allows(1.0) {
            return throttle.charge(REFUSAL_COST);
        }
        let (stopwatch, relaxed) = (Stopwatch::start(), RelaxedCapture::new());
        let has_loaded = attempt();
        drop(relaxed);
        let cost = stopwatch.cost();
        self.budget.spend(self.region, cost);
        if !has_loaded {
            throttle.charge(cost);
        }
    }

    /// A call of the program's has returned in which it `waited` for the GPU, or may have.
    pub fn after_wait(&self, waited: Duration) {
        if !self.config.is_exact() && self.queues.has_pending_loads() {
            let limit = if waited >= 100 * LIMIT_AFTER_LONG_WAIT { LIMIT_AFTER_LONG_WAIT } else { USUAL_LIMIT };
            self.throttled(Moment::after(waited), || self.try_within(limit));
        }
    }

    /// The thread is about to launch into the stream of `drain`. `is_first` says that the kernel is new, and so may
    /// just have been loaded. `is_only_stream` says that the thread has lately used no other.
    pub fn before_launch(&self, drain: &Drain, is_first: bool, is_only_stream: bool) {
        if self.config.is_exact() {
            return;
        }
        if is_only_stream {
            self.lazy_loads.make_way(self.quiesce, self.budget, self.region, drain);
        }
        if self.queues.has_pending_loads() {
            let is_likely = is_first || self.quiesce.streams.was_last_busy(drain.stream);
            self.throttled(if is_likely { Moment::LikelyLaunch } else { Moment::OtherLaunch }, || {
                let has_loaded = self.try_now();
                let may_drain = is_only_stream && self.quiesce.hazards.why_untracked().is_none();
                if !has_loaded && may_drain && self.schedule.is_drain_due() {
                    drain.begin(self.quiesce);
                }
                has_loaded
            });
        }
        if drain.is_watched() {
            self.continue_drain(drain, is_only_stream);
        }
    }

    fn continue_drain(&self, drain: &Drain, is_only_stream: bool) {
        if !self.queues.has_pending_loads() || !self.schedule.is_drain_due() || !self.budget.settings.is_enabled() {
            return drain.end();
        }
        let (_relaxed, started) = (RelaxedCapture::new(), Instant::now());
        let progress = if is_only_stream {
            drain.advance(self.quiesce)
        } else {
            Progress::GaveUp("the thread uses other streams")
        };
        // The GPU worked during the wait, and stood still only until its end was noticed.
        let (waited, ended) = (started.elapsed(), Instant::now());
        let lost = waited.min(quiesce::latency_after(waited));
        if progress != Progress::NotYet {
            drain.end();
            let load = || Activity::idle_if(self.try_within(LIMIT_AFTER_DRAIN));
            let has_loaded = if progress == Progress::Drained { quiesce::spin(RETRY_AFTER_DRAIN, load) } else { false };
            log!("a launch waited {waited:.1?} for its own stream: {progress:?}, loaded: {has_loaded}");
            self.schedule.put_drain_off();
        }
        self.budget.spend(self.region, lost + ended.elapsed());
    }
}
