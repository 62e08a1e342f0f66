//! The verdict on a process's latest 10 to 20 seconds on one GPU. A report's is on its whole life.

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

/// A sliding window, which begins at the older of two readings.
#[derive(Debug, Default)]
pub(super) struct RecentVerdict {
    older: Reading,
    newer: Reading,
}

impl RecentVerdict {
    /// `has_other_gpus` says that the process works on others too.
    pub fn advance(&mut self, now: Reading, has_other_gpus: bool) -> Bound {
        if now.seconds.total() - self.newer.seconds.total() >= MIN_SECONDS {
            self.older = std::mem::replace(&mut self.newer, now);
        }
        let (states, kernels) = (now.seconds.since(&self.older.seconds), now.kernels.since(self.older.kernels));
        let (time, causes) = time_split::split(&states, &now.copies.since(&self.older.copies), kernels);
        let stretch = Stretch {
            time,
            states: states.with_latency_of(&causes),
            is_mostly_memory: 2.0 * kernels.bound_by_memory > kernels.compute + kernels.communication,
            peers_are_own_gpus: has_other_gpus && now.kernels.communication == 0.0,
        };
        stretch.bound().0
    }
}
