//! The loop that feeds an aggregator's snapshots to the sinks, for `warpmeter agent` and for nv-monitor's flags.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;

use super::aggregator::Aggregator;
use crate::os::{memory, poll};
use crate::sinks::{Context, SINKS, Sink, SinkConfig};

#[derive(Debug)]
pub struct Daemon {
    sinks: Vec<Box<dyn Sink>>,
    /// How long clients of the socket are shown a process that has ended.
    keep_ended: Duration,
    /// [`Sink::on_interval`] is called at one reading in this many.
    readings_per_interval: u32,
    readings_to_skip: u32,
}

impl Daemon {
    /// Opens the sinks.
    pub fn open(mut config: SinkConfig, keep_ended: Duration) -> Result<Self> {
        let mut sinks = Vec::new();
        for open in SINKS {
            sinks.extend(open(&mut config)?);
        }
        Ok(Self { sinks, keep_ended, readings_per_interval: 1, readings_to_skip: 0 })
    }

    /// Takes the interval that the user asked for, and returns the one at which the aggregator must read. That is
    /// shorter if a sink needs readings in between.
    pub fn divide_interval(&mut self, interval: Duration) -> Duration {
        self.readings_per_interval = self.sinks.iter().map(|sink| sink.readings_in(interval)).fold(1, u32::max);
        interval / self.readings_per_interval
    }

    /// Runs until `stop` is readable, and then delivers what is left.
    pub fn run(mut self, mut aggregator: Aggregator, stop: BorrowedFd<'_>) {
        memory::keep_heap_small();
        memory::release_start_up_pages();
        loop {
            let has_read = self.wait(&mut aggregator, stop);
            if aggregator.was_woken() && poll::is_readable(stop) {
                return self.finish(aggregator);
            }
            if has_read {
                self.on_reading(&mut aggregator);
            }
            self.step_sinks(&mut aggregator);
            self.forget_ended(&mut aggregator);
        }
    }

    /// Runs one step of the aggregator. Returns whether that read the host.
    fn wait(&self, aggregator: &mut Aggregator, stop: BorrowedFd<'_>) -> bool {
        let (mut wake, mut count) = ([stop; 1 + SINKS.len()], 1);
        for file in self.sinks.iter().filter_map(|sink| sink.wake_fd()) {
            wake[count] = file;
            count += 1;
        }
        aggregator.step(self.sinks.iter().filter_map(|sink| sink.deadline()).min(), &wake[..count])
    }

    fn on_reading(&mut self, aggregator: &mut Aggregator) {
        if self.readings_to_skip > 0 {
            self.readings_to_skip -= 1;
            return;
        }
        self.readings_to_skip = self.readings_per_interval - 1;
        let mut context = Context { snapshots: aggregator, deliveries: None };
        self.sinks.iter_mut().for_each(|sink| sink.on_interval(&mut context));
    }

    /// A kernel's row loses whatever it has not exported when it ends. So rows end right after an export by the first
    /// sink that makes any, which is OTLP if that is on: a lost delta is never made up for.
    fn step_sinks(&mut self, aggregator: &mut Aggregator) {
        let first_exporter = self.sinks.iter().position(|sink| sink.export_lag().is_some());
        let mut deliveries = None;
        for (index, sink) in self.sinks.iter_mut().enumerate() {
            let mut context = Context { snapshots: aggregator, deliveries };
            let has_exported = sink.step(&mut context);
            deliveries = context.deliveries;
            if has_exported && first_exporter == Some(index) {
                aggregator.end_rows();
            }
        }
        if first_exporter.is_none() {
            aggregator.end_rows();
        }
    }

    /// Each sink gets a process's last counts first.
    fn forget_ended(&self, aggregator: &mut Aggregator) {
        let lag = self.sinks.iter().filter_map(|sink| sink.export_lag()).max().unwrap_or_default();
        // The aggregator reads the clock a moment after the sinks did.
        aggregator.forget_ended((lag + Duration::from_secs(1)).max(self.keep_ended));
    }

    fn finish(mut self, mut aggregator: Aggregator) {
        let mut context = Context { snapshots: &mut aggregator, deliveries: None };
        self.sinks.iter_mut().for_each(|sink| sink.flush(&mut context));
        let remaining_work: Vec<_> = self.sinks.into_iter().filter_map(|sink| sink.close(&mut context)).collect();
        aggregator.finish();
        remaining_work.into_iter().for_each(|work| work());
    }
}
