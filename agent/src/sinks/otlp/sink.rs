//! When an agent exports over OTLP.

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use log::warn;

use super::Exporter;
use crate::accounting::handover::Handover;
use crate::model::snapshot::{Detail, Snapshot};
use crate::sinks::{Context, Opened, Sink, SinkConfig};

/// The times after the loop's start at which to note where older counters stand. Processes that ran before the agent
/// find it in a quarter of a second, and NVML may take longer.
const BASELINES: &[Duration] =
    &[Duration::ZERO, Duration::from_millis(500), Duration::from_millis(1500), Duration::from_secs(5)];

pub(in crate::sinks) fn open(config: &mut SinkConfig) -> Opened {
    let Some(exporter) = config.otlp.take() else { return Ok(None) };
    let exporter = exporter.with_relay()?;
    let sink = OtlpSink { exporter, loop_started: OnceCell::new(), baselines: BASELINES, last_export: Instant::now() };
    Ok(Some(Box::new(sink)))
}

#[derive(Debug)]
struct OtlpSink {
    exporter: Exporter,
    /// Set at the loop's first call, since the sources may take seconds to start after the sinks were opened.
    loop_started: OnceCell<Instant>,
    /// Those that are still to come.
    baselines: &'static [Duration],
    last_export: Instant,
}

impl OtlpSink {
    fn next_baseline(&self) -> Option<Instant> {
        Some(*self.loop_started.get_or_init(Instant::now) + *self.baselines.first()?)
    }

    fn export(&mut self, context: &mut Context<'_>) {
        self.last_export = Instant::now();
        let snapshot = read_and_save(context);
        // The export leaves out their counts, so they must reach the handover file no later than it does.
        self.exporter.relay(context.snapshots.take_requests_in_doubt());
        self.exporter.export(snapshot);
    }
}

/// A snapshot of the processes that are ours to export.
fn read_and_save(context: &mut Context<'_>) -> Snapshot {
    let mut snapshot = context.snapshots.read(Detail::Counters).clone();
    context.snapshots.save();
    snapshot.counters.retain(|process| !process.exported_elsewhere);
    snapshot
}

impl Sink for OtlpSink {
    fn resume(&mut self, handover: &Handover) {
        self.exporter.resume(handover);
    }

    fn step(&mut self, context: &mut Context<'_>) {
        self.exporter.announce(&context.snapshots.latest().events);
        self.exporter.relay(context.snapshots.take_requests_in_doubt());
        if self.next_baseline().is_some_and(|at| at <= Instant::now()) {
            self.exporter.baseline(read_and_save(context));
            self.baselines = &self.baselines[1..];
        }
        if self.exporter.due() <= Instant::now() {
            self.export(context);
        }
        context.deliveries = self.exporter.deliveries();
        if let Some(warning) = self.exporter.take_warning() {
            warn!("{warning}");
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let export = self.exporter.due();
        Some(self.next_baseline().map_or(export, |baseline| baseline.min(export)))
    }

    fn export_lag(&self) -> Option<Duration> {
        Some(self.last_export.elapsed())
    }

    fn flush(&mut self, context: &mut Context<'_>) {
        self.export(context);
    }

    fn close(self: Box<Self>, _: &mut Context<'_>) -> Option<Box<dyn FnOnce()>> {
        Some(Box::new(|| {
            if let Some(warning) = self.exporter.finish() {
                warn!("{warning}");
            }
        }))
    }
}
