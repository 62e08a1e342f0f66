//! Finds the moments at which a module may be loaded.
//!
//! Loading a module waits for the work in the context's streams, and blocks other threads' launches meanwhile. If that
//! work waits for the host, a later launch or another process, the program is deadlocked. So the library loads only
//! while the process is *quiescent*: no stream of any context has work, and no call can add any.
//!
//! The first half is asked of the driver, for [every stream](streams), so it holds whichever call gave the work. The
//! second is [the gate](gate). Unless the user has asked for `--exact` or hardware counters, nobody waits for such a
//! moment behind the gate. A program that never has one can get it from a [`Drain`], at no cost to other threads.
//! Some other calls need no idle GPU, but [must not meet another thread's](alone).
//!
//! A stream call of a newer driver is recognised by its variant for per-thread default streams, and is held at the gate
//! like the others. If the program links to one, or looks it up in a way that no hook can answer, no twin is loaded
//! from then on.

mod alone;
mod drain;
mod exact;
mod gate;
mod hazards;
mod poll;
mod streams;
mod teardown;

use std::sync::atomic::AtomicBool;

pub use drain::{Drain, Progress};
pub use gate::{ClosedGate, Entry, Gate, Guard, ThreadFlag};
pub use hazards::{Hazards, UNSEEN_CALL};
pub use poll::{Activity, GRACE, latency_after, spin, spin_then_wait, wait};
pub use streams::Streams;
pub use teardown::Teardown;

use crate::driver::{RelaxedCapture, Stream};

/// Says whether the program links to a call that can give a stream work and has no hook. It gives `None` while another
/// thread is finding that out.
pub type UnknownCallCheck = fn() -> Option<bool>;

/// All that is known of the process's work on its GPUs, and the means to hold more back.
pub struct Quiesce {
    pub streams: Streams,
    pub hazards: Hazards,
    pub gate: Gate,
    pub teardown: Teardown,
    is_exact: bool,
    /// Set when a wait of `--exact` has timed out, and cleared when one succeeds.
    is_stuck: AtomicBool,
    is_unknown_call_linked: UnknownCallCheck,
}

impl Quiesce {
    pub fn new(is_exact: bool, is_unknown_call_linked: UnknownCallCheck) -> Self {
        let (streams, hazards, gate, teardown, is_stuck) = Default::default();
        Self { streams, hazards, gate, teardown, is_exact, is_stuck, is_unknown_call_linked }
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Makes the process quiescent if that takes no longer than [`GRACE`]. The caller must be outside the gate.
    ///
    /// While the stream that was in the way last time is still busy, this costs only one query.
    pub fn try_stop(&self) -> Option<ClosedGate<'_>> {
        if self.may_load() != Activity::Idle || self.hazards.is_program_loading() {
            return None;
        }
        let gate = self.close_and_empty()?;
        let is_last_busy_idle =
            || self.teardown.hold_off().is_some_and(|_alive| self.streams.poll_last_busy(&gate) == Activity::Idle);
        let is_idle = gate.hold_for(alone::MAX_HOLD, || is_last_busy_idle() && spin(GRACE, || self.activity(&gate)))?;
        if is_idle { Some(gate) } else { None }
    }

    /// One step of a wait that holds all threads back: closes the gate if it has not yet, and says what the process does.
    pub fn poll_stopped<'a>(&'a self, gate: &mut Option<ClosedGate<'a>>) -> Activity {
        if gate.is_none() {
            match self.may_load() {
                Activity::Idle => *gate = self.gate.close(),
                other => return other,
            }
        }
        gate.as_ref().map_or(Activity::Busy, |gate| self.activity(gate))
    }

    /// `Idle` if the library sees all the calls that can give a stream work, and `Busy` while another thread finds out.
    fn may_load(&self) -> Activity {
        let Some(is_linked) = (self.is_unknown_call_linked)() else { return Activity::Busy };
        if is_linked {
            self.hazards.lose_track(UNSEEN_CALL);
        }
        if self.hazards.why_untracked().is_some() { Activity::Unknown } else { Activity::Idle }
    }

    /// What the whole process is doing. `Idle` holds for as long as the gate stays closed.
    fn activity(&self, gate: &ClosedGate<'_>) -> Activity {
        if !gate.is_empty() {
            return Activity::Busy;
        }
        let Some(_alive) = self.teardown.hold_off() else { return Activity::Unknown };
        if self.hazards.why_untracked().is_some() {
            return Activity::Unknown;
        }
        let activity = self.streams.poll_all(None, gate);
        if activity == Activity::Idle {
            self.hazards.note_idle();
        }
        activity
    }

    /// Makes a `launch` inside the gate, into the stream of `drain`, and says whether the driver accepted it.
    /// `may_wait` is false only if what is launched is known never to wait for the host or a peer.
    pub fn submit(&self, drain: &Drain, may_wait: bool, launch: impl FnOnce() -> bool) -> bool {
        let _inside = self.gate.enter();
        let is_watched = drain.is_watched();
        if is_watched {
            drain.note_launch();
        } else if may_wait {
            self.hazards.note_waiting_kernel();
        }
        let is_accepted = if is_watched && may_wait { drain.bracket(&self.hazards, launch) } else { launch() };
        if may_wait && self.is_exact {
            self.streams.note_waiting(drain.stream);
        }
        if is_accepted && drain.stream == Stream::PER_THREAD {
            let _relaxed = RelaxedCapture::new();
            if self.streams.hides_per_thread_work() {
                self.hazards.lose_track("this driver does not show when other threads' default streams have work");
            }
        }
        is_accepted
    }

    /// Work is submitted of which nothing is known, not even its stream. Call it inside the gate.
    pub fn note_unknown_work(&self) {
        self.hazards.note_external_wait();
        self.streams.note_waiting_anywhere();
    }
}
