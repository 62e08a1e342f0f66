//! Lets a thread that always runs ahead of the GPU wait for its own kernels, so that the process becomes idle once.
//!
//! The gate stays open, and the GPU stays busy, so the wait costs the program only its lead. It is allowed only if no
//! other stream has work, and the thread uses no other. It must also never be a wait for a kernel that polls, since
//! that may be waiting for this very thread. So the stream is *watched* first: an event marks the start, and a pair of
//! events brackets each later launch that may poll. Once the first event has passed, the thread waits from bracket to
//! bracket, and stops as soon as a bracketed launch does not end by itself within [`GRACE`].

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use super::{Activity, GRACE, spin, wait};
use crate::cuda::Event;
use crate::launch::thread_number;
use crate::lock;
use crate::monitor::Monitor;
use crate::registry::Lane;

/// The longest that a launch waits, and the longest that a stream is watched.
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BRACKETS: usize = 1024;
/// Threads that share a stream, as PyTorch's forward and backward passes do, count as one if they are this many
/// launches ahead of the GPU. The driver's own queue then holds them up for each other's kernels anyway.
const MIN_SHARED_LEAD: u64 = 256;

/// The watch on one stream.
#[derive(Default)]
pub struct Backlog {
    is_watched: AtomicBool,
    /// The thread that began the watch, and whether another has launched since.
    thread: AtomicUsize,
    is_shared: AtomicBool,
    launches: AtomicU64,
    watch: Mutex<Option<Watch>>,
}

struct Watch {
    began: Instant,
    /// Follows all the work of which nothing is known. `None` once it has passed.
    start: Option<Event>,
    /// The most launches that are known to have been queued behind it.
    lead: u64,
    external_waits: u64,
    brackets: VecDeque<Bracket>,
}

struct Bracket {
    events: [Event; 2],
    has_had_grace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A later launch may try again.
    NotYet,
    Drained,
    GaveUp,
}

impl Backlog {
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    /// Call it for each launch while the stream is watched. Threads that share it may lose a count.
    #[inline]
    pub fn note_launch(&self) {
        self.launches.store(self.launches.load(Relaxed) + 1, Relaxed);
        if self.thread.load(Relaxed) != thread_number() {
            self.is_shared.store(true, Relaxed);
        }
    }
}

/// Watches the lane if it is all that keeps the process busy.
pub fn begin(monitor: &Monitor, lane: &Lane) {
    let (backlog, Some(current)) = (&lane.backlog, lane.enter_to_measure()) else { return };
    let Ok(mut watch) = backlog.watch.try_lock() else { return };
    if watch.is_some() || monitor.hazards.is_program_loading() {
        return;
    }
    if lane.stream.is_idle() != Ok(false) || !are_others_idle(monitor, lane) {
        return;
    }
    let is_blocking = lane.stream.is_blocking();
    // No launch may come between the event and the flag.
    let Some(gate) = monitor.gate.close() else { return };
    if !spin(GRACE, || Activity::idle_if(gate.is_empty())) {
        return;
    }
    backlog.thread.store(thread_number(), Relaxed);
    backlog.is_shared.store(false, Relaxed);
    backlog.launches.store(0, Relaxed);
    backlog.is_watched.store(true, Relaxed);
    if is_blocking {
        monitor.hazards.count_next_waiting_kernel();
    }
    let external_waits = monitor.hazards.external_waits();
    // Recording waits if the stream's queue is full, and must not hold other threads up then.
    drop(gate);
    match lane.context.record_event(lane.stream, &current) {
        Ok(start) => {
            let (began, brackets) = (Instant::now(), VecDeque::new());
            *watch = Some(Watch { began, start: Some(start), lead: 0, external_waits, brackets });
        }
        Err(_) => backlog.is_watched.store(false, Relaxed),
    }
}

/// A thread that is waiting with the watch sees this, and stops.
pub fn end(lane: &Lane) {
    lane.backlog.is_watched.store(false, Relaxed);
    if let Some(watch) = lock(&lane.backlog.watch).take() {
        lane.context.return_events(watch.brackets.iter().flat_map(|it| it.events).chain(watch.start));
    }
}

pub fn are_others_idle(monitor: &Monitor, lane: &Lane) -> bool {
    let Some(_alive) = monitor.contexts.keep_alive() else { return false };
    let own = Some((lane.stream, lane.context.handle));
    spin(GRACE, || monitor.streams.poll_all(own))
}

/// Makes a launch that may poll, in a watched lane and inside the gate. Says whether the driver accepted it.
pub fn bracket(monitor: &Monitor, lane: &Lane, launch: impl FnOnce() -> bool) -> bool {
    monitor.hazards.note_waiting_work();
    let current = lane.enter_to_measure();
    let record = || lane.context.record_event(lane.stream, current.as_ref()?).ok();
    // Another thread may be waiting with the watch. It then sees this launch as an external wait.
    let mut watch = lane.backlog.watch.try_lock().ok();
    let Some(watch) = watch.as_mut().and_then(|it| it.as_mut()).filter(|it| it.brackets.len() < MAX_BRACKETS) else {
        monitor.hazards.note_external_wait();
        return launch();
    };
    let (before, accepted, after) = (record(), launch(), record());
    match before.zip(after) {
        Some(events) => watch.brackets.push_back(Bracket { events: events.into(), has_had_grace: false }),
        None => monitor.hazards.note_external_wait(),
    }
    accepted
}

/// Waits for the work in a watched lane, as far as that is safe. The caller is outside the gate.
pub fn advance(monitor: &Monitor, lane: &Lane) -> Progress {
    let (backlog, Some(current)) = (&lane.backlog, lane.enter_to_measure()) else { return Progress::GaveUp };
    let Ok(mut watch) = backlog.watch.try_lock() else { return Progress::NotYet };
    let Some(watch) = watch.as_mut() else { return Progress::GaveUp };
    let external_waits = watch.external_waits;
    let is_still_safe = || backlog.is_watched() && monitor.hazards.external_waits() == external_waits;
    if !is_still_safe() || watch.began.elapsed() > WATCH_TIMEOUT {
        return Progress::GaveUp;
    }
    if let Some(start) = watch.start {
        if start.is_done() != Ok(true) {
            watch.lead = backlog.launches.load(Relaxed);
            return Progress::NotYet;
        }
        lane.context.return_events(watch.start.take());
    }
    if backlog.is_shared.load(Relaxed) && watch.lead < MIN_SHARED_LEAD {
        return Progress::GaveUp;
    }
    if monitor.hazards.is_program_loading() || !are_others_idle(monitor, lane) {
        return Progress::NotYet;
    }

    let deadline = Instant::now() + WAIT_TIMEOUT;
    let reach = |event: Event| {
        let poll = || if is_still_safe() { Activity::of(event.is_done()) } else { Activity::Unknown };
        wait(deadline.saturating_duration_since(Instant::now()), poll)
    };
    while let Some(Bracket { events: [before, after], has_had_grace }) = watch.brackets.front_mut() {
        if !reach(*before) {
            return Progress::GaveUp;
        }
        let grace = if std::mem::replace(has_had_grace, true) { Duration::ZERO } else { GRACE };
        if !spin(grace, || Activity::of(after.is_done())) {
            return Progress::NotYet;
        }
        lane.context.return_events(watch.brackets.pop_front().into_iter().flat_map(|it| it.events));
    }
    let Ok(last) = lane.context.record_event(lane.stream, &current) else { return Progress::GaveUp };
    let is_drained = reach(last);
    lane.context.return_events([last]);
    if is_drained { Progress::Drained } else { Progress::GaveUp }
}
