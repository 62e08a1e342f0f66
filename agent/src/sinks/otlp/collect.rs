//! Turns each snapshot into the samples that are sent for it.

use super::counters::Counters;
use super::merge::{self, PER_PROCESS};
use super::sample::{Aggregation, Attributes, Sample};
use super::settings::Temporality;
use super::{Config, encode};
use crate::accounting::deltas::DeltaTracker;
use crate::model::cumulative::ProcessCounters;
use crate::model::labels::Labels;
use crate::model::metric::{Group, Groups, Kind, Metric};
use crate::model::points;
use crate::model::series::Visitor;
use crate::model::snapshot::{DeliveryCounts, Snapshot, seconds, unix_nanos};

#[derive(Debug)]
pub struct Collector {
    groups: Groups,
    pids: bool,
    /// Whether processes' counters are sent as they are, and not added up from their deltas.
    keeps_totals: bool,
    started_unix_nanos: u64,
    tracker: DeltaTracker,
    counters: Counters,
    /// The snapshot exported last.
    previous: Snapshot,
}

impl Collector {
    pub fn new(config: &Config, groups: Groups) -> Self {
        let now = unix_nanos();
        Self {
            groups,
            pids: config.pids,
            keeps_totals: config.pids && config.temporality == Temporality::Cumulative,
            started_unix_nanos: now,
            tracker: DeltaTracker::new(now),
            counters: Counters::new(config.temporality, now),
            previous: Snapshot { unix_nanos: now, ..Snapshot::default() },
        }
    }

    /// Notes where the counters that began before us stand.
    pub fn baseline(&mut self, snapshot: &Snapshot) {
        if !self.keeps_totals {
            self.tracker.baseline(snapshot);
        }
        let samples = self.collect(&Snapshot { counters: Vec::new(), ..snapshot.clone() }, DeliveryCounts::default());
        samples
            .iter()
            .filter(|sample| sample.metric.kind == Kind::Counter)
            .for_each(|total| self.counters.baseline(total));
    }

    /// A process is left out once its last counts have been given.
    pub fn take(&mut self, mut snapshot: Snapshot, deliveries: DeliveryCounts) -> Vec<Sample> {
        snapshot.processes = Vec::new();
        let mut given = Vec::new();
        if self.keeps_totals {
            let ended = Vec::from_iter(self.previous.counters.iter().filter(|p| !p.running).map(|p| p.instance));
            given.extend(snapshot.counters.extract_if(.., |p| !p.running && ended.contains(&p.instance)));
        } else {
            snapshot.counters = self.deltas(&snapshot);
        }
        let samples = self.collect(&snapshot, deliveries);
        let samples = if self.pids { samples } else { merge::samples(samples) };

        let since = self.previous.unix_nanos;
        let finish = |sample: Sample| match sample.metric {
            Metric { kind: Kind::Gauge | Kind::UpDownCounter, .. } => Some(sample),
            Metric { group: Group::Process | Group::Kernel, .. } if self.keeps_totals => Some(sample),
            Metric { group: Group::Process | Group::Kernel, .. } => {
                Some(self.counters.of_delta(Sample { start_unix_nanos: sample.start_unix_nanos.max(since), ..sample }))
            }
            _ => self.counters.of_total(sample),
        };
        let samples = samples.into_iter().filter_map(finish).collect();
        self.counters.forget_absent(snapshot.unix_nanos);
        if self.keeps_totals {
            snapshot.counters.append(&mut given);
        } else {
            snapshot.counters = Vec::new();
        }
        self.previous = snapshot;
        samples
    }

    fn deltas(&mut self, snapshot: &Snapshot) -> Vec<ProcessCounters> {
        let deltas = self.tracker.take(snapshot);
        let interval = seconds(snapshot.unix_nanos.saturating_sub(self.previous.unix_nanos) as f64);
        if self.pids { deltas } else { merge::processes(deltas, interval) }
    }

    fn collect(&self, snapshot: &Snapshot, deliveries: DeliveryCounts) -> Vec<Sample> {
        let (attributes, now) = (Attributes::default(), snapshot.unix_nanos);
        let mut collector = SampleVisitor { collector: self, now, attributes, start: 0, samples: Vec::new() };
        points::visit(snapshot, Some(&self.previous), &mut collector);
        points::visit_deliveries(deliveries, &mut collector);
        collector.samples
    }
}

struct SampleVisitor<'a> {
    collector: &'a Collector,
    now: u64,
    /// Those of the present series.
    attributes: Attributes,
    start: u64,
    samples: Vec<Sample>,
}

impl Visitor for SampleVisitor<'_> {
    fn series(&mut self, labels: &Labels<'_>) {
        let kept = labels.all().iter().filter(|(key, _)| self.collector.pids || !PER_PROCESS.contains(key));
        self.attributes = encode::attributes(kept);
        // Merged processes have no start of their own.
        self.start = labels.started_unix_nanos.filter(|start| *start > 0).unwrap_or(self.collector.started_unix_nanos);
    }

    fn point(&mut self, metric: &'static Metric, value: f64) {
        let aggregation = if metric.kind == Kind::Counter { Aggregation::Cumulative } else { Aggregation::Level };
        if self.collector.groups.has(metric.group) {
            let (attributes, start_unix_nanos) = (self.attributes.clone(), self.start);
            self.samples.push(Sample {
                metric,
                attributes,
                aggregation,
                start_unix_nanos,
                unix_nanos: self.now,
                value,
            });
        }
    }
}
