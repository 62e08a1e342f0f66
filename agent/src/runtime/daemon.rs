//! The loop that feeds an aggregator's snapshots to the sinks, for `warpmeter agent` and for nv-monitor's flags.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::aggregator::Aggregator;
use crate::os::{memory, poll};
use crate::sinks::{Context, SINKS, Sink, SinkConfig, Snapshots};

/// Saving on its own account takes at most one part in this many of the loop's time, and is no more frequent than the
/// interval.
const SAVE_SHARE: u32 = 50;
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Daemon {
    sinks: Vec<Box<dyn Sink>>,
    /// How long clients of the socket are shown a process that has ended.
    keep_ended: Duration,
    /// [`Sink::on_interval`] is called at one reading in this many.
    readings_per_interval: u32,
    readings_to_skip: u32,
    /// The earliest time for the next save that no export brings about.
    next_save: Instant,
}

impl Daemon {
    /// Opens the sinks.
    pub fn open(mut config: SinkConfig, keep_ended: Duration) -> Result<Self> {
        let mut sinks = Vec::new();
        for open in SINKS {
            sinks.extend(open(&mut config)?);
        }
        Ok(Self { sinks, keep_ended, readings_per_interval: 1, readings_to_skip: 0, next_save: Instant::now() })
    }

    /// Takes the interval that the user asked for, and returns the one at which the aggregator must read. That is
    /// shorter if a sink needs readings in between.
    pub fn divide_interval(&mut self, interval: Duration) -> Duration {
        self.readings_per_interval = self.sinks.iter().map(|sink| sink.readings_in(interval)).fold(1, u32::max);
        interval / self.readings_per_interval
    }

    /// Runs until `stop` is readable, and then delivers what is left.
    pub fn run(mut self, mut aggregator: Aggregator, stop: BorrowedFd<'_>) {
        if let Some(handover) = aggregator.handover() {
            self.sinks.iter_mut().for_each(|sink| sink.resume(handover));
        }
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
            self.save_if_needed(&mut aggregator);
            self.forget_delivered(&mut aggregator);
        }
    }

    /// Runs one step of the aggregator. Returns whether that read the host.
    fn wait(&self, aggregator: &mut Aggregator, stop: BorrowedFd<'_>) -> bool {
        let (mut wake, mut count) = ([stop; 1 + SINKS.len()], 1);
        for file in self.sinks.iter().filter_map(|sink| sink.wake_fd()) {
            wake[count] = file;
            count += 1;
        }
        let save = aggregator.needs_saving().then_some(self.next_save);
        aggregator.step(self.sinks.iter().filter_map(|sink| sink.deadline()).chain(save).min(), &wake[..count])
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

    fn step_sinks(&mut self, aggregator: &mut Aggregator) {
        let mut context = Context { snapshots: aggregator, deliveries: None };
        self.sinks.iter_mut().for_each(|sink| sink.step(&mut context));
    }

    fn save_if_needed(&mut self, aggregator: &mut Aggregator) {
        let began = Instant::now();
        if aggregator.needs_saving() && self.next_save <= began {
            aggregator.save_now();
            self.next_save = began + MIN_SAVE_INTERVAL.max(began.elapsed() * SAVE_SHARE);
        }
    }

    /// Drops the ended processes and the retired kernels' rows whose last counts every sink has.
    fn forget_delivered(&self, aggregator: &mut Aggregator) {
        let lag = self.sinks.iter().filter_map(|sink| sink.export_lag()).max();
        // The aggregator reads the clock a moment after the sinks did.
        let lag = lag.map_or(Duration::ZERO, |lag| lag + Duration::from_secs(1));
        aggregator.end_rows(lag);
        let dropped = aggregator.forget_ended(self.keep_ended, lag);
        if let Some(why) = self.sinks.iter().find_map(|sink| sink.why_undelivered()) {
            (0..dropped).for_each(|_| aggregator.report_loss(why));
        }
    }

    fn finish(mut self, mut aggregator: Aggregator) {
        if aggregator.handover().is_some() {
            aggregator.save_now();
        }
        let mut context = Context { snapshots: &mut aggregator, deliveries: None };
        self.sinks.iter_mut().for_each(|sink| sink.flush(&mut context));
        let remaining_work: Vec<_> = self.sinks.into_iter().filter_map(|sink| sink.close(&mut context)).collect();
        aggregator.finish();
        remaining_work.into_iter().for_each(|work| work());
    }
}
