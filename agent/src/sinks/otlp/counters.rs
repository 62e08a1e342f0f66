//! Gives their temporality and their start times to the counters of the host, and to sums of processes' deltas.
//!
//! A delta is never a counter's whole past: not when it is first seen, nor after a gap, nor after it fell.

use std::collections::HashMap;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use warpmeter_proto::text::fnv1a;

use super::sample::{Aggregation, Key, Sample};
use crate::model::catalogue;

/// How long a series is remembered after it was last seen, in nanoseconds.
const RETENTION_NANOS: u64 = 3600 * 1_000_000_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Last {
    start_unix_nanos: u64,
    unix_nanos: u64,
    value: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// The running totals of the host and its devices. They are not handed over, since the host may have restarted.
    #[serde(skip)]
    totals: HashMap<Key, (Last, Origin)>,
    /// The sums of deltas, by a hash of their series.
    sums: HashMap<u64, Last>,
}

/// When a running total was 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Aggregator,
    Boot,
}

impl Counters {
    /// Notes where a running total stands, unless it is known already. `started` is the aggregator's start.
    pub fn baseline(&mut self, total: &Sample, started: u64) {
        self.totals.entry(total.key()).or_insert_with(|| {
            if catalogue::starts_at_zero(total.metric) {
                return (Last { start_unix_nanos: started, unix_nanos: started, value: 0.0 }, Origin::Aggregator);
            }
            (
                Last { start_unix_nanos: boot_unix_nanos(), unix_nanos: total.unix_nanos, value: total.value },
                Origin::Boot,
            )
        });
    }

    /// What to send for a running total of a device or of the host, if anything.
    pub fn of_total(&mut self, total: Sample, as_delta: bool, started: u64) -> Option<Sample> {
        self.baseline(&total, started);
        let (kept, _) = self.totals.get_mut(&total.key())?;
        let (last, fell) = (*kept, total.value < kept.value);
        let start_unix_nanos = if fell { last.unix_nanos } else { last.start_unix_nanos };
        *kept = Last { start_unix_nanos, unix_nanos: total.unix_nanos, value: total.value };
        if !as_delta {
            return Some(Sample { start_unix_nanos, ..total });
        }
        // What fell may not have started from 0 again: the kernel's iowait steps back.
        (!fell && last.unix_nanos != total.unix_nanos).then_some(Sample {
            aggregation: Aggregation::Delta,
            start_unix_nanos: last.unix_nanos,
            value: total.value - last.value,
            ..total
        })
    }

    /// Adds a delta to the sum of its series, and that sum to `samples`. A series that is new, or was absent, first
    /// gets a sample of what it stood at, so that `rate` and `increase` see the delta.
    pub fn add_up(&mut self, delta: Sample, samples: &mut Vec<Sample>) {
        let (series, start) =
            (fnv1a(delta.metric.name.bytes().chain(delta.attributes.to_vec())), delta.start_unix_nanos);
        let sample = Sample { aggregation: Aggregation::Cumulative, ..delta };
        let sum = self.sums.entry(series).or_insert(Last { start_unix_nanos: start, unix_nanos: 0, value: 0.0 });
        if sum.unix_nanos < start {
            samples.push(Sample { start_unix_nanos: sum.start_unix_nanos, value: sum.value, ..sample.zero_at(start) });
        }
        (sum.unix_nanos, sum.value) = (sample.unix_nanos, sum.value + sample.value);
        samples.push(Sample { start_unix_nanos: sum.start_unix_nanos, value: sum.value, ..sample });
    }

    /// The aggregator's own counters stay. If one were forgotten, its whole value would be sent again.
    pub fn forget_absent(&mut self, now: u64) {
        let is_recent = |last: &Last| now.saturating_sub(last.unix_nanos) < RETENTION_NANOS;
        self.totals.retain(|_, (last, origin)| *origin == Origin::Aggregator || is_recent(last));
        self.sums.retain(|_, last| is_recent(last));
    }
}

/// In whole seconds, so that every agent of this boot gives its totals the same start.
fn boot_unix_nanos() -> u64 {
    let since_boot = clock_gettime(ClockId::Boottime);
    (clock_gettime(ClockId::Realtime) - since_boot).tv_sec.max(1) as u64 * 1_000_000_000
}
