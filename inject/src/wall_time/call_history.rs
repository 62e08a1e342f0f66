//! What the counts of [`HostCall`]s show, from one sample to the next.

use std::time::{Duration, Instant};

use super::HostCall;
use super::cause::{Calls, Evidence};
use super::host_calls::CallCounts;

/// Calls that stay in progress for this long beside idle GPUs were cancelled, or wait for something else.
const STUCK_AFTER: Duration = Duration::from_secs(2);
const FREQUENT_PER_SECOND: f64 = 1000.0;
/// A framework that waits for a copy by a callback takes about twice as long for each.
const FREQUENT_READ_BACKS_PER_SECOND: f64 = 500.0;

pub type AllCounts = [CallCounts; HostCall::ALL.len()];

pub struct CallHistory {
    kinds: [OfKind; HostCall::ALL.len()],
    last_noted: Instant,
    read_backs: u64,
}

#[derive(Clone, Copy)]
struct OfKind {
    counts: CallCounts,
    /// Since when those have stood still beside idle GPUs, and how many calls in progress are taken to be stuck.
    unchanged_since: Instant,
    stuck: u64,
}

impl CallHistory {
    pub fn new() -> Self {
        let now = Instant::now();
        let kind = OfKind { counts: CallCounts::default(), unchanged_since: now, stuck: 0 };
        Self { kinds: [kind; HostCall::ALL.len()], last_noted: now, read_backs: 0 }
    }

    /// Whether a thread was in such a call when the `counts` were read.
    pub fn is_any_in(&self, call: HostCall, counts: &AllCounts) -> bool {
        counts[call as usize].begun - counts[call as usize].ended > self.kinds[call as usize].stuck
    }

    /// Takes the counts from `before` and `after` the look at the host, and gives what they show. `read_backs` counts
    /// all copies so far from a GPU to pinned memory.
    pub fn note(&mut self, before: &AllCounts, after: &AllCounts, read_backs: u64, is_any_gpu_busy: bool) -> Evidence {
        let now = Instant::now();
        let period = (now - std::mem::replace(&mut self.last_noted, now)).as_secs_f64();
        let [waits, pinned, pageable, allocations] = HostCall::ALL.map(|call| {
            let (kind, first, last) = (&mut self.kinds[call as usize], before[call as usize], after[call as usize]);
            if is_any_gpu_busy || last != kind.counts {
                kind.unchanged_since = now;
            }
            let in_progress = first.begun - first.ended;
            kind.stuck =
                if now - kind.unchanged_since > STUCK_AFTER { in_progress } else { kind.stuck.min(in_progress) };
            let lately = last.ended - std::mem::replace(&mut kind.counts, last).ended;
            Calls {
                is_inside: self.is_any_in(call, before),
                has_ended: last.ended > first.ended,
                are_frequent: lately as f64 >= FREQUENT_PER_SECOND * period,
            }
        });
        let new_read_backs = read_backs.saturating_sub(std::mem::replace(&mut self.read_backs, read_backs));
        Evidence {
            waits,
            allocations,
            is_copying: pinned.is_inside || pageable.is_inside,
            reads_back_often: new_read_backs as f64 >= FREQUENT_READ_BACKS_PER_SECOND * period,
            ..Evidence::default()
        }
    }
}
