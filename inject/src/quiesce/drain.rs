//! Lets a thread that always runs ahead of the GPU wait for its own kernels, so that the process becomes idle once.
//!
//! The gate stays open, and the GPU stays busy, so the wait costs the program only its lead. It is allowed only if no
//! other stream has work, and the thread uses no other. It must also never be a wait for a kernel that polls, since
//! that may be waiting for this very thread. So the stream is *watched* first: an event marks the start, and a pair of
//! events brackets each later launch that may poll. Once the first event has passed, the thread waits from bracket to
//! bracket, and stops as soon as a bracketed launch does not end by itself within [`GRACE`].

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::alone::MAX_HOLD;
use super::{Activity, GRACE, Hazards, Quiesce, spin, wait};
use crate::driver::{Current, Event, EventPool, Stream};
use crate::registry::Context;
use crate::sys::{lock, thread};

/// The longest that a launch waits, and the longest that a stream is watched.
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Asking the other streams holds other threads for a moment, so it is not done at every launch while one is busy.
const PAUSE_AFTER_BUSY: Duration = Duration::from_millis(20);
const MAX_BRACKETS: usize = 1024;
/// The two of a bracket, which is made inside the gate where none can be created, and one to wait for.
const EVENTS_FOR_A_LAUNCH: usize = 3;
/// Threads that share a stream, as PyTorch's forward and backward passes do, count as one if they are this many
/// launches ahead of the GPU. The driver's own queue then holds them up for each other's kernels anyway.
const MIN_SHARED_LEAD: u64 = 256;

const UNUSABLE: &str = "the stream takes no event";
const INTERRUPTED: &str = "it took too long, or work came that may wait for the host or a peer";

/// The means to drain one stream.
pub struct Drain {
    pub context: Arc<Context>,
    pub stream: Stream,
    events: Arc<EventPool>,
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
    /// What [`Hazards::external_waits`] was at the start. The watch is void once that changes.
    external_waits: u64,
    brackets: VecDeque<Bracket>,
    /// When the other streams may be asked again.
    next_look: Instant,
}

struct Bracket {
    before: Event,
    after: Event,
    has_had_grace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// A later launch may try again.
    NotYet,
    Drained,
    /// With the reason, for the log.
    GaveUp(&'static str),
}

impl Drain {
    pub fn new(context: Arc<Context>, stream: Stream, events: Arc<EventPool>) -> Self {
        let (is_watched, thread, is_shared, launches, watch) = Default::default();
        Self { context, stream, events, is_watched, thread, is_shared, launches, watch }
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    /// Call it for each launch while the stream is watched. Threads that share it may lose a count.
    #[inline]
    pub fn note_launch(&self) {
        self.launches.store(self.launches.load(Relaxed) + 1, Relaxed);
        if self.thread.load(Relaxed) != thread::number() {
            self.is_shared.store(true, Relaxed);
        }
    }

    /// Starts to watch the stream, if it is all that keeps the process busy.
    pub fn begin(&self, quiesce: &Quiesce) {
        let Some(current) = self.context.enter_to_use(self.stream) else { return };
        let Ok(mut watch) = self.watch.try_lock() else { return };
        if watch.is_some() || quiesce.hazards.is_program_loading() {
            return;
        }
        if self.stream.is_idle() != Ok(false) || !self.are_others_idle(quiesce) {
            return;
        }
        let is_blocking = self.stream.is_blocking();
        quiesce.stock_events(&self.events, EVENTS_FOR_A_LAUNCH, &current);
        // No launch may come between the event and the flag.
        let Some(gate) = quiesce.close_and_empty() else { return };
        self.thread.store(thread::number(), Relaxed);
        self.is_shared.store(false, Relaxed);
        self.launches.store(0, Relaxed);
        self.is_watched.store(true, Relaxed);
        if is_blocking {
            quiesce.hazards.count_next_waiting_kernel();
        }
        let external_waits = quiesce.hazards.external_waits();
        // Recording waits if the stream's queue is full, and must not hold other threads up then.
        drop(gate);
        match self.record(quiesce, &current) {
            Some(start) => {
                let (began, brackets) = (Instant::now(), VecDeque::new());
                *watch = Some(Watch { began, start: Some(start), lead: 0, external_waits, brackets, next_look: began });
            }
            None => self.is_watched.store(false, Relaxed),
        }
    }

    /// Puts an event into the stream, from outside the gate.
    fn record(&self, quiesce: &Quiesce, current: &Current) -> Option<Event> {
        let _inside = quiesce.gate.enter();
        self.events.record(self.stream, current)
    }

    /// Ends the watch. A thread that is waiting in [`Drain::advance`] sees this, and stops.
    pub fn end(&self) {
        self.is_watched.store(false, Relaxed);
        if let Some(watch) = lock(&self.watch).take() {
            self.events.give_back(watch.brackets.iter().flat_map(|it| [it.before, it.after]).chain(watch.start));
        }
    }

    /// Whether all other streams of the process have no work, or finish it within [`GRACE`].
    pub fn are_others_idle(&self, quiesce: &Quiesce) -> bool {
        let Some(gate) = quiesce.close_and_empty() else { return false };
        let Some(_alive) = quiesce.teardown.hold_off() else { return false };
        let poll = || quiesce.streams.poll_all(Some((self.stream, self.context.handle)), &gate);
        gate.hold_for(MAX_HOLD, || spin(GRACE, poll)) == Some(true)
    }

    /// Makes a launch that may poll, inside the gate, while the stream is watched. Says whether the driver accepted it.
    pub(super) fn bracket(&self, hazards: &Hazards, launch: impl FnOnce() -> bool) -> bool {
        hazards.note_waiting_work();
        let current = self.context.enter_to_use(self.stream);
        let record = || self.events.record(self.stream, current.as_ref()?);
        // Another thread may be waiting with the watch. It then sees this launch as an external wait.
        let mut watch = self.watch.try_lock().ok();
        let Some(watch) = watch.as_mut().and_then(|it| it.as_mut()).filter(|it| it.brackets.len() < MAX_BRACKETS)
        else {
            hazards.note_external_wait();
            return launch();
        };
        let before = record();
        let is_accepted = launch();
        match (before, record()) {
            (Some(before), Some(after)) => watch.brackets.push_back(Bracket { before, after, has_had_grace: false }),
            _ => hazards.note_external_wait(),
        }
        is_accepted
    }

    /// Waits for the work in the watched stream, as far as that is safe. The caller is outside the gate.
    pub fn advance(&self, quiesce: &Quiesce) -> Progress {
        let Some(current) = self.context.enter_to_use(self.stream) else { return Progress::GaveUp(UNUSABLE) };
        quiesce.stock_events(&self.events, EVENTS_FOR_A_LAUNCH, &current);
        let Ok(mut watch) = self.watch.try_lock() else { return Progress::NotYet };
        let Some(watch) = watch.as_mut() else { return Progress::GaveUp(INTERRUPTED) };
        let external_waits = watch.external_waits;
        let is_still_safe = || self.is_watched() && quiesce.hazards.external_waits() == external_waits;
        if !is_still_safe() || watch.began.elapsed() > WATCH_TIMEOUT {
            return Progress::GaveUp(INTERRUPTED);
        }
        if let Some(start) = watch.start {
            if start.is_done() != Ok(true) {
                watch.lead = self.launches.load(Relaxed);
                return Progress::NotYet;
            }
            watch.start = None;
            self.events.give_back([start]);
        }
        if self.is_shared.load(Relaxed) && watch.lead < MIN_SHARED_LEAD {
            return Progress::GaveUp("another thread uses the stream, and neither is far ahead of the GPU");
        }
        if quiesce.hazards.is_program_loading() || Instant::now() < watch.next_look {
            return Progress::NotYet;
        }
        if !self.are_others_idle(quiesce) {
            watch.next_look = Instant::now() + PAUSE_AFTER_BUSY;
            return Progress::NotYet;
        }
        self.wait_for_end(quiesce, &mut watch.brackets, is_still_safe, &current)
    }

    fn wait_for_end(
        &self,
        quiesce: &Quiesce,
        brackets: &mut VecDeque<Bracket>,
        is_safe: impl Fn() -> bool,
        current: &Current,
    ) -> Progress {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let reach = |event: Event| {
            let poll = || if is_safe() { Activity::of(event.is_done()) } else { Activity::Unknown };
            wait(deadline.saturating_duration_since(Instant::now()), poll)
        };
        while let Some(bracket) = brackets.front_mut() {
            if !reach(bracket.before) {
                return Progress::GaveUp(INTERRUPTED);
            }
            let grace = if bracket.has_had_grace { Duration::ZERO } else { GRACE };
            bracket.has_had_grace = true;
            if !spin(grace, || Activity::of(bracket.after.is_done())) {
                return Progress::NotYet;
            }
            self.events.give_back([bracket.before, bracket.after]);
            brackets.pop_front();
        }
        let Some(last) = self.record(quiesce, current) else { return Progress::GaveUp(UNUSABLE) };
        let is_drained = reach(last);
        self.events.give_back([last]);
        if is_drained { Progress::Drained } else { Progress::GaveUp(INTERRUPTED) }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.end();
    }
}
