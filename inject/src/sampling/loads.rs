//! Chooses when to try to load the twins that wait, and pays for it. [`crate::quiesce`] says whether it is safe.
//!
//! The likely moments are the end of one of the program's waits, the end of its own loading, and a launch into the
//! stream that was last in the way. Failed tries are throttled, so a twin that can never be loaded costs nothing.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::throttle::Throttle;
use super::{dock, exact, lazy_loading};
use crate::cuda::Relaxed as RelaxedCapture;
use crate::lock;
use crate::monitor::{Monitor, log};
use crate::quiesce::drain::{self, Progress};
use crate::quiesce::{self, Activity};
use crate::registry::Lane;

/// No further twin is begun after this long. It is longer where the program was behind the GPU for long.
const USUAL_LIMIT: Duration = Duration::from_millis(1);
const LIMIT_AFTER_LONG_WAIT: Duration = Duration::from_millis(2);
const LIMIT_AFTER_DRAIN: Duration = Duration::from_millis(20);
/// A wait that took this long has probably ended some long work.
const LONG_WAIT: Duration = Duration::from_millis(1);
/// A process that has not been found idle for this long is taken to be always busy.
const ALWAYS_BUSY: Duration = Duration::from_millis(500);
/// The pause after a failed drain doubles up to this.
const MAX_DRAIN_PAUSE: Duration = Duration::from_secs(60);
/// What is charged for a try that the budget does not allow, so that it is not asked at every call.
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

#[derive(Default)]
pub struct Loads {
    /// One for each kind of moment, since a frequent kind would otherwise leave nothing for a rare one.
    throttles: [Throttle; 4],
    busy: Mutex<Option<Busy>>,
    /// Counts the times that an always-busy process was idle after all.
    recoveries: AtomicU64,
    has_begun: AtomicBool,
}

/// A stretch in which no try has succeeded.
struct Busy {
    since: Instant,
    next_drain: Instant,
    drain_pause: Duration,
}

impl Loads {
    pub fn is_always_busy(&self) -> bool {
        lock(&self.busy).as_ref().is_some_and(|busy| busy.since.elapsed() >= ALWAYS_BUSY)
    }

    /// Changes when twins may be had that were given up on because the process was always busy.
    pub fn version(&self) -> u64 {
        self.recoveries.load(Relaxed)
    }

    /// True for the process's first kernel, whose launch bears the cost of starting the library.
    pub fn begin(&self) -> bool {
        !self.has_begun.swap(true, Relaxed)
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    #[inline]
    pub fn is_due_after(&self, waited: Duration, now: Instant) -> bool {
        self.throttles[Moment::after(waited) as usize].is_due(now)
    }

    fn note_try(&self, has_succeeded: bool) {
        let (mut busy, now) = (lock(&self.busy), Instant::now());
        if !has_succeeded {
            busy.get_or_insert(Busy { since: now, next_drain: now + ALWAYS_BUSY, drain_pause: ALWAYS_BUSY });
        } else if busy.take().is_some_and(|busy| now - busy.since >= ALWAYS_BUSY) {
            self.recoveries.fetch_add(1, Relaxed);
        }
    }

    fn is_drain_due(&self) -> bool {
        lock(&self.busy).as_ref().is_some_and(|busy| Instant::now() >= busy.next_drain)
    }

    fn put_drain_off(&self) {
        if let Some(busy) = &mut *lock(&self.busy) {
            busy.drain_pause = MAX_DRAIN_PAUSE.min(busy.drain_pause * 2);
            busy.next_drain = Instant::now() + busy.drain_pause;
        }
    }
}

/// Loads what waits if the process is idle, and says whether it was. The caller pays, and is outside the gate.
pub fn try_now(monitor: &'static Monitor) -> bool {
    try_within(monitor, USUAL_LIMIT)
}

fn try_within(monitor: &'static Monitor, limit: Duration) -> bool {
    let gate = quiesce::try_stop(monitor);
    monitor.loads.note_try(gate.is_some());
    let Some(gate) = gate else { return false };
    let started = Instant::now();
    dock::load_all(monitor, &gate, || started.elapsed() >= limit || gate.has_waiters());
    true
}

/// For `--exact`: holds all threads back until the process is idle, and loads everything.
pub fn wait_and_load(monitor: &'static Monitor) -> bool {
    let mut gate = None;
    let is_idle = exact::wait(monitor, || {
        if gate.is_none() {
            match quiesce::may_load(monitor) {
                Activity::Idle => gate = monitor.gate.close(),
                other => return other,
            }
        }
        gate.as_ref().map_or(Activity::Busy, |gate| quiesce::activity(monitor, gate))
    });
    if is_idle && let Some(gate) = &gate {
        dock::load_all(monitor, gate, || false);
    }
    is_idle
}

/// Runs `attempt` if the throttle and the budget allow, and pays for it.
fn throttled(monitor: &'static Monitor, moment: Moment, attempt: impl FnOnce() -> bool) {
    let (throttle, started) = (&monitor.loads.throttles[moment as usize], Instant::now());
    if !throttle.is_due(started) {
        return;
    }
    let (true, Some(region)) = (monitor.budget.allows(1.0), monitor.region()) else {
        return throttle.charge(REFUSAL_COST);
    };
    let relaxed = RelaxedCapture::new();
    let has_loaded = attempt();
    drop(relaxed);
    monitor.budget.spend(region, started.elapsed());
    if !has_loaded {
        throttle.charge(started.elapsed());
    }
}

/// A call of the program's has returned in which it `waited` for the GPU, or may have.
pub fn after_wait(monitor: &'static Monitor, waited: Duration) {
    if monitor.exact.is_none() && monitor.workshop.has_unloaded() {
        let limit = if waited >= 100 * LIMIT_AFTER_LONG_WAIT { LIMIT_AFTER_LONG_WAIT } else { USUAL_LIMIT };
        throttled(monitor, Moment::after(waited), || try_within(monitor, limit));
    }
}

/// The thread is about to launch into `lane`. `is_first` says that the kernel is new, and so may just have been loaded.
pub fn before_launch(monitor: &'static Monitor, lane: &Lane, is_first: bool, is_only_stream: bool) {
    if monitor.exact.is_some() {
        return;
    }
    if is_only_stream {
        lazy_loading::make_way(monitor, lane);
    }
    if monitor.workshop.has_unloaded() {
        let is_likely = is_first || monitor.streams.was_last_busy(lane.stream);
        throttled(monitor, if is_likely { Moment::LikelyLaunch } else { Moment::OtherLaunch }, || {
            let has_loaded = try_now(monitor);
            let may_drain = is_only_stream && monitor.hazards.why_untracked().is_none();
            if !has_loaded && may_drain && monitor.loads.is_drain_due() {
                drain::begin(monitor, lane);
            }
            has_loaded
        });
    }
    if lane.backlog.is_watched() {
        continue_drain(monitor, lane, is_only_stream);
    }
}

fn continue_drain(monitor: &'static Monitor, lane: &Lane, is_only_stream: bool) {
    let Some(region) = monitor.region() else { return };
    if !monitor.workshop.has_unloaded() || !monitor.loads.is_drain_due() || !monitor.budget.is_enabled() {
        return drain::end(lane);
    }
    let (_relaxed, started) = (RelaxedCapture::new(), Instant::now());
    let progress = if is_only_stream { drain::advance(monitor, lane) } else { Progress::GaveUp };
    // The GPU worked during the wait, and stood still only until its end was noticed.
    let (waited, ended) = (started.elapsed(), Instant::now());
    let lost = waited.min(quiesce::latency_after(waited));
    if progress != Progress::NotYet {
        drain::end(lane);
        let has_loaded = progress == Progress::Drained && try_within(monitor, LIMIT_AFTER_DRAIN);
        log!(monitor, "a launch waited {waited:.1?} for its own stream: {progress:?}, loaded: {has_loaded}");
        monitor.loads.put_drain_off();
    }
    monitor.budget.spend(region, lost + ended.elapsed());
}
