//! Makes the calls of the driver that would wait for another thread's call.
//!
//! A thread that is blocked in a launch into a full stream, or in a copy of pageable memory, holds its context's lock for
//! reading until the GPU has got that far. On driver 580, these calls wait for that lock:
//!
//! - creating or destroying an event, a stream or an executable graph;
//! - setting a function's attribute or cache preference;
//! - looking up a module's function or variable, or a context's limit.
//!
//! A query of a full stream also waits for the launch. The program's thread may have made none of these calls, and the GPU
//! may be waiting for that very thread. So the library makes them only while it is *alone*: the gate is closed, and no
//! call is inside. Unlike a load, they do not need an idle GPU.

use std::time::{Duration, Instant};

use super::{Activity, ClosedGate, GRACE, Quiesce, spin};
use crate::driver::{Current, EventPool};

/// The longest that other threads are held. Such a call, or a query, can still wait for one that has no gate, as
/// `cuMemFree` or a load, and then must not hold up the threads of other GPUs.
pub(super) const MAX_HOLD: Duration = Duration::from_millis(2);
/// A context keeps so many spare events, for the threads that can create none while another is blocked.
const RESERVE: usize = 16;

impl Quiesce {
    /// Closes the gate, if the calls inside end within [`GRACE`]. The caller must be outside it.
    pub(super) fn close_and_empty(&self) -> Option<ClosedGate<'_>> {
        let gate = self.gate.close()?;
        if spin(GRACE, || Activity::idle_if(gate.is_empty())) { Some(gate) } else { None }
    }

    /// Runs `calls` alone. `None` if that cannot be done now. `--exact` may wait for other threads, and always runs them.
    pub fn try_alone<T>(&self, calls: impl FnOnce() -> T) -> Option<T> {
        if self.is_exact {
            return Some(calls());
        }
        let gate = self.close_and_empty()?;
        gate.expire_at(Instant::now() + MAX_HOLD);
        Some(calls())
    }

    /// Tries to have at least the `needed` events in the pool. The caller must be outside the gate.
    pub fn stock_events(&self, events: &EventPool, needed: usize, current: &Current) {
        let spare = events.spare();
        // The reserve alone is not worth a wait for other threads.
        if spare < needed || spare < RESERVE && !self.gate.has_any_inside() {
            self.try_alone(|| events.create(needed + 2 * RESERVE - spare, current));
        }
    }
}
