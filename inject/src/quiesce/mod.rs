//! Finds the moments at which a module may be loaded.
//!
//! Loading a module waits for the work in the context's streams, and blocks other threads' launches meanwhile. If that
//! work waits for the host, a later launch or another process, the program is deadlocked. So the library loads only
//! while the process is *quiescent*: no stream of any context has work, and no call can add any.
//!
//! The first half is asked of the driver, for [every stream](streams), so it holds whichever call gave the work. The
//! second is [the gate](gate). Unless the user has asked for `--exact` or hardware counters, nobody waits for such a
//! moment behind the gate. A program that never has one can get it from [`drain`], at no cost to other threads.

pub mod drain;
pub mod gate;
mod hazards;
mod streams;

use std::time::{Duration, Instant};

use gate::Closed;
pub use hazards::{Hazards, UNSEEN_CALL};
pub use streams::Streams;

use crate::monitor::Monitor;

/// The longest that a thread is held for work that is not its own. A small kernel that has begun ends within it.
pub const GRACE: Duration = Duration::from_micros(100);
pub const POLL_INTERVAL: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
    /// Waiting would not tell, as during a capture.
    Unknown,
}

/// Makes the process quiescent if that takes no longer than [`GRACE`]. The caller must be outside the gate.
///
/// While the stream that stood in the way last time is still busy, this costs one query and disturbs no other thread.
pub fn try_stop(monitor: &Monitor) -> Option<Closed<'_>> {
    let is_promising = may_load(monitor) == Activity::Idle && !monitor.hazards.is_program_loading() && {
        let _alive = monitor.contexts.keep_alive()?;
        monitor.streams.poll_last_busy() == Activity::Idle
    };
    if !is_promising {
        return None;
    }
    let gate = monitor.gate.close()?;
    spin(GRACE, || activity(monitor, &gate)).then_some(gate)
}

/// `Idle` if the library sees all the calls that can give a stream work, and `Busy` while another thread finds out.
pub fn may_load(monitor: &Monitor) -> Activity {
    let Some(is_linked) = crate::hooks::is_unknown_call_linked() else { return Activity::Busy };
    if is_linked {
        monitor.hazards.lose_track(UNSEEN_CALL);
    }
    if monitor.hazards.why_untracked().is_some() { Activity::Unknown } else { Activity::Idle }
}

/// What the whole process is doing. `Idle` holds for as long as the gate stays closed.
pub fn activity(monitor: &Monitor, gate: &Closed<'_>) -> Activity {
    if !gate.is_empty() {
        return Activity::Busy;
    }
    let Some(_alive) = monitor.contexts.keep_alive() else { return Activity::Unknown };
    if monitor.hazards.why_untracked().is_some() {
        return Activity::Unknown;
    }
    let activity = monitor.streams.poll_all(None);
    if activity == Activity::Idle {
        monitor.hazards.note_idle();
    }
    activity
}

/// Polls without sleeping until the answer is not `Busy`, and says whether it was `Idle` in time.
pub fn spin(timeout: Duration, mut poll: impl FnMut() -> Activity) -> bool {
    let started = Instant::now();
    loop {
        match poll() {
            Activity::Busy if started.elapsed() < timeout => std::hint::spin_loop(),
            activity => return activity == Activity::Idle,
        }
    }
}

/// The same for a long wait, with sleeps that grow up to a millisecond.
pub fn wait(timeout: Duration, mut poll: impl FnMut() -> Activity) -> bool {
    let started = Instant::now();
    loop {
        match poll() {
            Activity::Busy if started.elapsed() < timeout => std::thread::sleep(latency_after(started.elapsed())),
            activity => return activity == Activity::Idle,
        }
    }
}

/// How late [`wait`] may notice the end of what it has `waited` for.
pub fn latency_after(waited: Duration) -> Duration {
    (waited / 16).clamp(POLL_INTERVAL, POLL_INTERVAL * 50)
}

impl Activity {
    /// From the answer to a query of a stream or an event.
    pub fn of(is_done: crate::cuda::Result<bool>) -> Self {
        is_done.map_or(Self::Unknown, Self::idle_if)
    }

    pub fn idle_if(is_done: bool) -> Self {
        if is_done { Self::Idle } else { Self::Busy }
    }
}
