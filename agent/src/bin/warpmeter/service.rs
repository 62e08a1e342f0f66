//! The loop that feeds the sinks, for `agent` and for nv-monitor's flags.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use warpmeter::sinks::otlp::Exporter;
use warpmeter::sinks::spool::{Spool, Spooled};
use warpmeter::sinks::{anomaly, csv};
use warpmeter::{Aggregator, Detail, Snapshot};

use crate::failures::Failures;
use crate::serving::Scrapes;

/// Processes that ran before us find us in a quarter of a second, and NVML may take longer.
const BASELINES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_millis(1500), Duration::from_secs(5)];

#[derive(Debug, Default)]
pub struct Sinks {
    pub exporter: Option<Exporter>,
    pub scrapes: Option<Scrapes>,
    pub csv: Option<csv::Writer>,
    pub recorder: Option<Spool<Snapshot>>,
    pub anomalies: Option<anomaly::Logger>,
    pub failures: Option<Failures>,
    /// The readings that are taken only for anomaly logs, after each that the CSV and the recording get.
    pub readings_between: u32,
    /// How long those who ask at the socket are shown a process that has ended.
    pub keep_ended: Duration,
}

impl Sinks {
    fn files(&mut self) -> impl Iterator<Item = &mut dyn Spooled> {
        let recorder = self.recorder.as_mut().map(|recorder| recorder as &mut dyn Spooled);
        let files =
            [self.csv.as_mut().map(csv::Writer::spool), recorder, self.anomalies.as_mut().map(anomaly::Logger::spool)];
        files.into_iter().flatten()
    }
}

struct Service<'a> {
    aggregator: Aggregator,
    sinks: Sinks,
    say: &'a mut dyn FnMut(&str),
    started: Instant,
    baselines: &'static [Duration],
    last_export: Instant,
    last_event: u64,
    readings_to_skip: u32,
}

/// Runs until `stop` is readable, and then delivers what is left.
pub fn run(aggregator: Aggregator, sinks: Sinks, stop: BorrowedFd<'_>, say: &mut dyn FnMut(&str)) {
    let (started, baselines) = (Instant::now(), if sinks.exporter.is_some() { &BASELINES[..] } else { &[] });
    let mut service = Service {
        aggregator,
        sinks,
        say,
        started,
        baselines,
        last_export: started,
        last_event: 0,
        readings_to_skip: 0,
    };
    warpmeter::keep_heap_small();
    warpmeter::release_start_up_pages();
    while service.step(stop) {}
    service.finish();
}

impl Service<'_> {
    /// Returns whether to carry on.
    fn step(&mut self, stop: BorrowedFd<'_>) -> bool {
        let server = self.sinks.scrapes.as_ref().map(|scrapes| &scrapes.server);
        let baseline = self.baselines.first().map(|after| self.started + *after);
        let deadlines = [
            self.sinks.exporter.as_ref().map(Exporter::due),
            server.and_then(|server| server.due()),
            baseline,
            self.sinks.anomalies.as_ref().map(anomaly::Logger::due),
        ];
        let wake = match server {
            Some(server) => &[stop, server.as_fd()][..],
            None => &[stop],
        };
        let has_read = self.aggregator.step(deadlines.into_iter().flatten().min(), wake);
        if self.aggregator.was_woken() && is_readable(stop) {
            return false;
        }

        if has_read {
            self.write_files();
        }
        self.watch_health();
        self.watch_files();
        if let Some(exporter) = self.sinks.exporter.as_mut().filter(|_| baseline.is_some_and(|at| at <= Instant::now()))
        {
            exporter.baseline(self.aggregator.read(Detail::Counters));
            self.baselines = &self.baselines[1..];
        }
        if self.sinks.exporter.as_ref().is_some_and(|exporter| exporter.due() <= Instant::now()) {
            self.export();
        }
        let tally = self.sinks.exporter.as_ref().and_then(Exporter::tally);
        let was_scraped = self.sinks.scrapes.as_mut().is_some_and(|scrapes| scrapes.serve(&mut self.aggregator, tally));
        // A row that ends takes along what it gained since it was last sent. One sink decides, and deltas need it most.
        if self.sinks.exporter.is_none() && (was_scraped || self.sinks.scrapes.is_none()) {
            self.aggregator.end_rows();
        }
        self.forget_ended();
        self.sinks.exporter.as_mut().and_then(Exporter::complaint).inspect(|message| (self.say)(message));
        true
    }

    fn write_files(&mut self) {
        if self.readings_to_skip > 0 {
            self.readings_to_skip -= 1;
            return;
        }
        self.readings_to_skip = self.sinks.readings_between;
        if let Some(csv) = &mut self.sinks.csv {
            csv.write(self.aggregator.read(Detail::Host));
        }
        self.record();
    }

    fn record(&mut self) {
        if let Some(recorder) = &mut self.sinks.recorder {
            recorder.send(|snapshot| *snapshot = self.aggregator.snapshot());
        }
    }

    fn watch_files(&mut self) {
        self.sinks.files().filter_map(|file| file.complaint()).for_each(|message| (self.say)(&message));
        self.aggregator.set_files(self.sinks.files().map(|file| file.output()));
    }

    fn watch_health(&mut self) {
        let snapshot = self.aggregator.read(Detail::Host);
        for event in &snapshot.events[snapshot.events.partition_point(|event| event.unix_nanos <= self.last_event)..] {
            (self.say)(&format!("{}{}: {}", event.alarm, if event.cleared { " cleared" } else { "" }, event.message));
            self.last_event = event.unix_nanos;
        }
        if let Some(failures) = &mut self.sinks.failures {
            failures.watch(&snapshot.sources, Instant::now(), self.say);
        }
        self.sinks.exporter.iter_mut().for_each(|exporter| exporter.announce(&snapshot.events));
        let Some(logger) = &mut self.sinks.anomalies else { return };
        let detail = if logger.needs_processes(snapshot) { Detail::Counters } else { Detail::Host };
        logger.observe(self.aggregator.read(detail));
        self.aggregator.set_anomaly_log(Some(logger.state()));
    }

    fn export(&mut self) {
        let Some(exporter) = &mut self.sinks.exporter else { return };
        self.last_export = Instant::now();
        let mut snapshot = self.aggregator.read(Detail::Counters).clone();
        snapshot.counters.retain(|process| !process.exported_elsewhere);
        exporter.export(snapshot);
        self.aggregator.end_rows();
    }

    /// Each sink gets a process's last counts first.
    fn forget_ended(&mut self) {
        let Sinks { exporter, scrapes, keep_ended, .. } = &self.sinks;
        let unexported = exporter.as_ref().map(|_| self.last_export.elapsed());
        let lag = unexported.max(scrapes.as_ref().map(|scrapes| scrapes.server.lag())).unwrap_or_default();
        // The aggregator reads the clock a moment after we did.
        self.aggregator.forget_ended((lag + Duration::from_secs(1)).max(*keep_ended));
    }

    fn finish(mut self) {
        self.record();
        // It comes last, since every reading books launches.
        self.export();
        // A successor may want the port, the files and the socket while the receiver is waited for.
        let exporter = self.sinks.exporter.take();
        self.sinks.files().for_each(Spooled::finish);
        self.watch_files();
        drop(self.sinks);
        self.aggregator.finish();
        exporter.and_then(Exporter::finish).inspect(|message| (self.say)(message));
    }
}

fn is_readable(file: BorrowedFd<'_>) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}
