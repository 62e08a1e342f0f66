//! Names the cause of an idle moment, from what the host did around it. It is pure.

use std::time::Duration;

use warpmeter_proto::GpuState;

use crate::stacks::Purpose;

/// A gap is one of a loop's if so many earlier ones lasted half as long.
const MIN_LIKE_GAPS: u32 = 3;
/// Gaps are told apart by the binary logarithm of their length in this unit.
const GAP_UNIT: Duration = Duration::from_millis(25);
const GAP_CLASSES: usize = 16;
/// A server that has requests launches again within this time.
const MAX_SERVER_STEP: Duration = Duration::from_millis(100);

/// What the calls of one kind did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calls {
    /// A thread was in one at the sampled moment.
    pub is_inside: bool,
    /// One ended during the look that followed.
    pub has_ended: bool,
    /// They have lately come at least once a millisecond.
    pub are_frequent: bool,
}

impl Calls {
    pub fn is_any(self) -> bool {
        self.is_inside || self.has_ended || self.are_frequent
    }
}

/// A moment at which a GPU had no work, and the short look at the host that followed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub waits: Calls,
    pub allocations: Calls,
    /// There have been several of those since a kernel was last launched for the first time.
    pub allocations_recur: bool,
    pub is_copying: bool,
    /// Results have lately been copied back very often. JAX then waits for them in a way that no hook sees.
    pub reads_back_often: bool,
    pub is_other_gpu_busy: bool,
    /// The process has lately loaded code, or is loading some.
    pub is_starting: bool,
    /// Work was submitted during the look.
    pub gap_has_ended: bool,
    pub gap_recurs: bool,
    /// For how long it is known to have lasted.
    pub gap_length: Duration,
    /// The lead thread ran during the look.
    pub is_host_running: bool,
    /// It has no stack to be read, and is blocked in nearly all long gaps.
    pub only_blocks: bool,
    pub purpose: Purpose,
}

impl Evidence {
    /// Whether only the host's stack and its use of the processor can tell the cause.
    pub fn is_long_gap(&self) -> bool {
        !(self.gap_has_ended || self.is_copying || self.allocations.is_inside || self.waits.is_inside)
    }

    /// Some servers poll for requests, and so never block.
    pub fn waits_for_requests(&self) -> bool {
        self.purpose == Purpose::Serving && (!self.is_host_running || self.gap_length > MAX_SERVER_STEP)
    }

    pub fn state(&self) -> GpuState {
        let Self { waits, allocations, .. } = self;
        if self.is_other_gpu_busy {
            GpuState::Peers
        } else if self.is_copying {
            GpuState::Copying
        } else if waits.is_inside && !waits.has_ended && !self.gap_has_ended {
            // It waits for work that no hook has marked, such as a prefetch or that of a destroyed stream.
            GpuState::Busy
        } else if self.is_starting || self.purpose == Purpose::StartUp {
            GpuState::Pause
        } else if allocations.is_inside || allocations.has_ended && allocations.are_frequent {
            // A first step fills its framework's pool.
            if self.allocations_recur { GpuState::Allocation } else { GpuState::Pause }
        } else if waits.is_inside
            || self.gap_has_ended && (waits.has_ended || waits.are_frequent || self.reads_back_often)
        {
            GpuState::Synchronization
        } else if self.gap_has_ended {
            GpuState::Launches
        } else if self.purpose == Purpose::Collective {
            GpuState::Peers
        } else if self.waits_for_requests() || self.only_blocks && !self.is_host_running {
            // Without a stack, nothing tells a server from a slow disk, and a wrong finding is worse than none.
            GpuState::NoWork
        } else if !self.gap_recurs {
            GpuState::Pause
        } else if self.is_host_running {
            GpuState::HostWork
        } else {
            GpuState::HostWait
        }
    }
}

/// A histogram of one GPU's long gaps, which tells a loop's from a start-up's or a checkpoint's.
#[derive(Default)]
pub struct Gaps {
    /// For each class, the earlier gaps that grew that long.
    reached: [u32; GAP_CLASSES],
    /// The length so far of the gap that the latest sample was in.
    present: Option<Duration>,
    /// The moving average of whether the lead thread ran in a long gap.
    running_share: f64,
}

fn class_of(length: Duration) -> usize {
    ((length.as_nanos() / GAP_UNIT.as_nanos() + 1).ilog2() as usize).min(GAP_CLASSES - 1)
}

impl Gaps {
    /// Work has come, or the GPU was found busy.
    pub fn end(&mut self) {
        if let Some(length) = self.present.take() {
            self.reached[..=class_of(length)].iter_mut().for_each(|count| *count = count.saturating_add(1));
        }
    }

    /// A kernel has had its first launch. So the gaps until now may be those of a first step, which loads and compiles
    /// before many of its kernels.
    pub fn forget_earlier(&mut self) {
        self.reached = Default::default();
    }

    /// A sample found a long gap, `elapsed` after the one before. Says whether such gaps recur.
    pub fn extend(&mut self, elapsed: Duration) -> bool {
        let length = self.present.map_or(Duration::ZERO, |length| length + elapsed);
        self.present = Some(length);
        self.reached[class_of(length / 2)] >= MIN_LIKE_GAPS
    }

    /// Notes a look in a long gap, and says whether the lead thread hardly ever runs in those. One look cannot tell: on
    /// a crowded host, a thread that computes is often without a processor.
    pub fn note_look(&mut self, has_run: bool) -> bool {
        self.running_share += (f64::from(has_run) - self.running_share) / 32.0;
        self.running_share < 0.1
    }

    pub fn present(&self) -> Duration {
        self.present.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a gap's samples, 10 ms apart, at which it is taken to recur.
    fn recurring_share(gaps: &mut Gaps, millis: u32) -> f64 {
        let samples = millis / 10;
        let recurring = (0..samples).filter(|_| gaps.extend(Duration::from_millis(10))).count();
        gaps.end();
        recurring as f64 / f64::from(samples)
    }

    #[test]
    fn a_loops_gaps_recur_however_long_and_a_checkpoint_among_them_does_not() {
        for millis in [10, 40, 300, 5000] {
            let mut gaps = Gaps::default();
            assert_eq!([20_000, millis, millis].map(|millis| recurring_share(&mut gaps, millis)), [0.0; 3]);
            assert_eq!([millis; 5].map(|millis| recurring_share(&mut gaps, millis)), [1.0; 5]);
            assert!(recurring_share(&mut gaps, 100 * millis) < 0.06, "{millis}");
        }
    }

    #[test]
    fn the_cause_is_named_and_not_its_symptom() {
        let frequent = Calls { is_inside: false, has_ended: true, are_frequent: true };
        let short = Evidence { gap_has_ended: true, ..Evidence::default() };
        let long = Evidence { gap_recurs: true, ..Evidence::default() };
        for (evidence, state) in [
            (short, GpuState::Launches),
            (Evidence { waits: frequent, ..short }, GpuState::Synchronization),
            (Evidence { reads_back_often: true, ..short }, GpuState::Synchronization),
            (
                Evidence { waits: frequent, allocations: frequent, allocations_recur: true, ..short },
                GpuState::Allocation,
            ),
            (Evidence { allocations: frequent, ..short }, GpuState::Pause),
            (Evidence { waits: frequent, is_host_running: true, ..long }, GpuState::HostWork),
            (Evidence { is_starting: true, ..long }, GpuState::Pause),
            (Evidence { purpose: Purpose::Serving, ..long }, GpuState::NoWork),
            (Evidence { purpose: Purpose::Serving, is_host_running: true, ..long }, GpuState::HostWork),
            (Evidence { is_other_gpu_busy: true, ..long }, GpuState::Peers),
            (long, GpuState::HostWait),
        ] {
            assert_eq!(evidence.state(), state, "{evidence:?}");
        }
    }
}
