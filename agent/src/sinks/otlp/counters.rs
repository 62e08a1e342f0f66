//! Gives counters their temporality and their start times.
//!
//! A delta is never a counter's whole past: not when it is first seen, nor after a gap, nor after it fell.

use std::collections::HashMap;

use super::sample::{Aggregation, Key, Sample};
use super::settings::Temporality;
use crate::model::catalogue;

/// How long a series is remembered after it was last seen, in nanoseconds.
const RETENTION_NANOS: u64 = 3600 * 1_000_000_000;

#[derive(Clone, Copy, Debug)]
struct Last {
    start_unix_nanos: u64,
    unix_nanos: u64,
    value: f64,
    /// The aggregator's own counter, whose baseline is 0. If it were forgotten, its whole value would be sent again.
    is_ours: bool,
}

#[derive(Debug)]
pub struct Counters {
    temporality: Temporality,
    started_unix_nanos: u64,
    series: HashMap<Key, Last>,
}

impl Counters {
    pub fn new(temporality: Temporality, started_unix_nanos: u64) -> Self {
        Self { temporality, started_unix_nanos, series: HashMap::new() }
    }

    /// Notes where a running total stands, unless it is known already.
    pub fn baseline(&mut self, total: &Sample) {
        let is_ours = catalogue::starts_at_zero(total.metric);
        let (unix_nanos, value) =
            if is_ours { (self.started_unix_nanos, 0.0) } else { (total.unix_nanos, total.value) };
        self.series.entry(total.key()).or_insert(Last { start_unix_nanos: unix_nanos, unix_nanos, value, is_ours });
    }

    /// What to send for a running total of a device or of the host, if anything.
    pub fn of_total(&mut self, total: Sample) -> Option<Sample> {
        self.baseline(&total);
        let kept = self.series.get_mut(&total.key())?;
        let (last, fell) = (*kept, total.value < kept.value);
        let start_unix_nanos = if fell { last.unix_nanos } else { last.start_unix_nanos };
        *kept = Last { start_unix_nanos, unix_nanos: total.unix_nanos, value: total.value, ..last };
        match self.temporality {
            Temporality::Cumulative => Some(Sample { start_unix_nanos, ..total }),
            // What fell may not have started from 0 again: the kernel's iowait steps back.
            Temporality::Delta if fell || last.unix_nanos == total.unix_nanos => None,
            Temporality::Delta => Some(Sample {
                aggregation: Aggregation::Delta,
                start_unix_nanos: last.unix_nanos,
                value: total.value - last.value,
                ..total
            }),
        }
    }

    /// What to send for the delta of a process, or of several together.
    pub fn of_delta(&mut self, delta: Sample) -> Sample {
        if self.temporality == Temporality::Delta {
            return Sample { aggregation: Aggregation::Delta, ..delta };
        }
        let fresh = Last { start_unix_nanos: delta.start_unix_nanos, unix_nanos: 0, value: 0.0, is_ours: false };
        let kept = self.series.entry(delta.key()).or_insert(fresh);
        *kept = Last { unix_nanos: delta.unix_nanos, value: kept.value + delta.value, ..*kept };
        Sample { start_unix_nanos: kept.start_unix_nanos, value: kept.value, ..delta }
    }

    pub fn forget_absent(&mut self, now: u64) {
        self.series.retain(|_, last| last.is_ours || now.saturating_sub(last.unix_nanos) < RETENTION_NANOS);
    }
}
