//! The verdict on a process's latest 10 to 20 seconds on one GPU. A report's is on its whole life.

use crate::model::cumulative::{Sum, Sums};
use crate::model::snapshot::{Bound, Copies, StateSeconds};
use crate::model::time_split::{self, KernelTimes};
use crate::model::verdict::Stretch;

const MIN_SECONDS: f64 = 10.0;

/// What a process has done on the GPU so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub seconds: StateSeconds,
    pub copies: Copies,
    pub kernels: KernelTimes,
}

/// What else the verdict depends on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Circumstances {
    pub has_several_gpus: bool,
    pub is_stalled: bool,
}

/// A sliding window, which begins at the older of two readings.
#[derive(Debug, Default)]
pub(super) struct RecentVerdict {
    older: Reading,
    newer: Reading,
    /// The kernels' estimates at the first reading, and what the counters have gained since. Later estimates will not
    /// do: after hours, a tiny revision of them is longer than the window.
    kernels: Option<KernelTimes>,
    previous: Option<Bound>,
}

impl RecentVerdict {
    /// Takes what one kernel has `added` to the counters.
    pub fn add_kernel(&mut self, added: &Sums, is_bound_by_memory: bool) {
        if let (Some(kernels), Some(seconds)) = (&mut self.kernels, added[Sum::Time]) {
            let launches = added[Sum::LaunchesWithTime].unwrap_or(0.0) as u64;
            kernels.add(launches, seconds, added[Sum::CommunicationTime].is_some());
            kernels.bound_by_memory += if is_bound_by_memory { seconds } else { 0.0 };
        }
    }

    pub fn advance(&mut self, estimated: Reading, circumstances: Circumstances) -> Bound {
        let now = Reading { kernels: *self.kernels.get_or_insert(estimated.kernels), ..estimated };
        if now.seconds.total() - self.newer.seconds.total() >= MIN_SECONDS {
            self.older = std::mem::replace(&mut self.newer, now);
        }
        let (states, kernels) = (now.seconds.since(&self.older.seconds), now.kernels.since(self.older.kernels));
        let (time, causes) = time_split::split(&states, &now.copies.since(&self.older.copies), kernels);
        let stretch = Stretch {
            time,
            states: states.with_latency_of(&causes),
            is_mostly_memory: 2.0 * kernels.bound_by_memory > kernels.compute + kernels.communication,
            peers_are_own_gpus: circumstances.has_several_gpus && now.kernels.communication == 0.0,
        };
        let bound = match (stretch.bound().0, self.previous.take()) {
            // The GPU is still at work that was launched earlier, as in a long collective.
            (Bound::Compute, Some(previous @ (Bound::Memory | Bound::Communication))) if kernels.launches == 0.0 => {
                previous
            }
            (bound, _) => bound,
        };
        self.previous = Some(bound.clone());
        if circumstances.is_stalled { Bound::Idle } else { bound }
    }
}
