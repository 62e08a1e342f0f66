//! The points that wait for the receiver.
//!
//! When too many wait, the points of each series are merged into one. That loses time resolution, but no count.

use std::collections::hash_map::{Entry, HashMap};
use std::collections::{HashSet, VecDeque};

use opentelemetry_proto::tonic::resource::v1::Resource;

use super::body::Body;
use super::encode;
use super::outbox::{Outbox, Queue};
use super::sample::{Aggregation, Sample};
use super::saved::SavedSamples;
use crate::accounting::handover::{Edit, Handover, Section};

/// Up to this many are kept as they are.
const UNFOLDED: usize = 20_000;
/// Series beyond this many are dropped: gauges first, and the oldest first.
const MAX_SERIES: usize = 400_000;
/// Dynatrace drops a request of over 15,000 points or 4 MB, and gRPC's servers one of over 4 MiB.
const MAX_POINTS: usize = 10_000;
const MAX_BYTES: usize = 3_000_000;

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    samples: VecDeque<Sample>,
    /// How many the last fold left, while they wait.
    folded: usize,
}

impl Backlog {
    fn fold(&mut self) {
        let (mut indices, mut folded) = (HashMap::new(), Vec::<Sample>::new());
        // From the newest, so that each series keeps its latest time and position.
        for older in std::mem::take(&mut self.samples).into_iter().rev() {
            // A cumulative series keeps its sample of 0, and one for each time that it was reset.
            let life =
                (older.aggregation == Aggregation::Cumulative).then_some((older.start_unix_nanos, older.value == 0.0));
            match indices.entry((older.key(), life)) {
                Entry::Vacant(index) => {
                    index.insert(folded.len());
                    folded.push(older);
                }
                Entry::Occupied(index) if older.aggregation == Aggregation::Delta => {
                    let newer = &mut folded[*index.get()];
                    newer.value += older.value;
                    newer.start_unix_nanos = older.start_unix_nanos.min(newer.start_unix_nanos);
                }
                Entry::Occupied(_) => {}
            }
        }
        self.samples = folded.into_iter().rev().collect();
    }

    /// Returns how many were dropped.
    fn cut(&mut self, limit: usize) -> usize {
        let surplus = self.samples.len().saturating_sub(limit);
        let mut left = surplus;
        self.samples.retain(|sample| {
            let goes = left > 0 && sample.aggregation == Aggregation::Level;
            left -= usize::from(goes);
            !goes
        });
        self.samples.drain(..left);
        surplus
    }
}

impl Queue for Backlog {
    type Item = Sample;

    fn add(&mut self, samples: Vec<Sample>) -> usize {
        let waiting = self.samples.len();
        if waiting == 0 {
            self.samples = samples.into();
        } else {
            self.samples.extend(samples);
        }
        if waiting <= UNFOLDED.max(self.folded + self.folded / 2) && self.samples.len() <= MAX_SERIES {
            return 0;
        }
        self.fold();
        let dropped = self.cut(MAX_SERIES);
        self.folded = self.samples.len();
        dropped
    }

    fn take(&mut self, limit: usize) -> Vec<Sample> {
        let mut bytes = 0;
        let has_room = |sample: &&Sample| {
            bytes += encode::most_bytes(sample);
            bytes <= MAX_BYTES
        };
        let count = self.samples.iter().take(MAX_POINTS.min(limit)).take_while(has_room).count();
        self.folded = self.folded.saturating_sub(count);
        if count == self.samples.len() {
            std::mem::take(&mut self.samples).into()
        } else {
            self.samples.drain(..count).collect()
        }
    }

    fn encode<'a>(samples: &'a [Sample], resource: &Resource) -> Body<'a> {
        encode::request(samples, resource)
    }

    fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    fn outlives_refusal(sample: &Sample) -> bool {
        sample.aggregation != Aggregation::Level
    }

    /// A total holds at any later time. A delta stays as it is, since a receiver may have stored part of the request.
    fn renew(&mut self, newer: &mut Self) -> usize {
        let Some(unix_nanos) = newer.samples.iter().map(|sample| sample.unix_nanos).max() else { return 0 };
        let (mut covered, mut dropped) = (HashSet::<_>::from_iter(newer.samples.iter().map(Sample::key)), 0);
        for sample in std::mem::take(&mut self.samples).into_iter().rev() {
            match sample.aggregation {
                Aggregation::Delta => self.samples.push_front(sample),
                Aggregation::Cumulative if covered.insert(sample.key()) => {
                    newer.samples.push_back(Sample { unix_nanos, ..sample });
                }
                _ => dropped += 1,
            }
        }
        dropped
    }

    /// The lists are the refused samples, the queue, and then each request.
    fn save(outbox: &Outbox<Self>, edit: &mut Edit<'_>) {
        let queues = [&outbox.refused, &outbox.queue].map(|queue| queue.samples.as_slices());
        let requests = outbox.requests.iter().map(|request| (&request.items[..], &[][..]));
        let lists = queues.into_iter().chain(requests).map(|(front, back)| front.iter().chain(back));
        edit.set(Section::OtlpBacklog, &SavedSamples::new(lists));
    }
}

/// Takes what the last agent could not deliver.
pub fn restore(outbox: &mut Outbox<Backlog>, handover: &Handover) {
    let saved: SavedSamples = handover.read(Section::OtlpBacklog).unwrap_or_default();
    let mut lists = saved.into_lists().into_iter();
    outbox.refused.add(lists.next().unwrap_or_default());
    outbox.add(lists.next().unwrap_or_default());
    lists.for_each(|request| outbox.add_request(request));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::catalogue;
    use crate::model::labels::Label;
    use crate::model::metric::Metric;

    fn sample(metric: &'static Metric, aggregation: Aggregation, process: u32, round: u64, value: f64) -> Sample {
        let attributes = encode::attributes([("process.pid", Label::Number(process))].into_iter());
        Sample { metric, attributes, aggregation, start_unix_nanos: round, unix_nanos: round + 1, value }
    }

    #[test]
    fn a_long_outage_keeps_every_count_in_little_room() {
        let (mut backlog, mut random) = (Backlog::default(), fastrand::Rng::with_seed(1));
        let mut wanted = HashMap::new();
        // 100 processes at a time, of which one ends in each round.
        for round in 0..1000 {
            let mut samples = Vec::new();
            for process in round..round + 100 {
                let delta = f64::from(random.u32(..1000));
                samples.push(sample(&catalogue::OVERHEAD_TIME, Aggregation::Delta, process, round.into(), delta));
                *wanted.entry(samples.last().unwrap().key()).or_insert(0.0) += delta;
                samples.push(sample(&catalogue::OVERHEAD, Aggregation::Level, process, round.into(), 0.5));
            }
            assert_eq!(backlog.add(samples), 0);
            assert!(backlog.samples.len() <= UNFOLDED + 200);
        }

        let (mut found, mut ends) = (HashMap::new(), HashMap::new());
        while let taken @ [_, ..] = &*backlog.take(usize::MAX) {
            assert!(taken.len() <= MAX_POINTS);
            for sample in taken.iter().filter(|sample| sample.aggregation == Aggregation::Delta) {
                *found.entry(sample.key()).or_insert(0.0) += sample.value;
                let end = ends.insert(sample.key(), sample.unix_nanos);
                assert!(end.is_none_or(|end| end == sample.start_unix_nanos), "a gap or an overlap at {sample:?}");
            }
        }
        assert_eq!(found, wanted);
    }

    #[test]
    fn requests_fit_dynatraces_limits() {
        for (width, count) in [(0, 25_000), (200, 2000)] {
            let mut backlog = Backlog::default();
            let name = "😀".repeat(width);
            let attributes =
                encode::attributes(vec![("process.executable.name", Label::Text(&name)); width / 10].into_iter());
            let one = Sample { attributes, ..sample(&catalogue::OVERHEAD, Aggregation::Level, 0, 1, 0.5) };
            backlog.add(vec![one; count]);
            let mut sent = 0;
            while let taken @ [_, ..] = &*backlog.take(usize::MAX) {
                assert!(taken.len() <= 15_000 && Backlog::encode(taken, &Resource::default()).length() < 3_100_000);
                sent += taken.len();
            }
            assert_eq!(sent, count);
        }
    }

    #[test]
    fn gauges_make_room_before_counts() {
        let mut backlog = Backlog::default();
        let kinds =
            [Aggregation::Delta, Aggregation::Level, Aggregation::Delta, Aggregation::Level, Aggregation::Delta];
        backlog.add(Vec::from_iter((0..5).map(|n| sample(&catalogue::OVERHEAD, kinds[n as usize], n, 0, n.into()))));
        for (limit, dropped, left) in [(4, 1, &[0.0, 2.0, 3.0, 4.0][..]), (2, 2, &[2.0, 4.0])] {
            assert_eq!(backlog.cut(limit), dropped);
            assert_eq!(Vec::from_iter(backlog.samples.iter().map(|sample| sample.value)), left);
        }
    }
}
