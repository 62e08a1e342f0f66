//! Where snapshots go.
//!
//! A [`Sink`] takes snapshots for as long as an agent runs. To add one, write a file with an `open` function, put that
//! in [`SINKS`], and give [`SinkConfig`] a field if it has settings. [`text`], [`html`] and [`pprof`] render a
//! single report.

pub mod anomaly;
pub mod compat;
pub mod csv;
mod event_log;
mod flame_graph;
pub mod flop_words;
pub mod html;
pub mod http;
mod opening;
pub mod otlp;
mod outline;
pub mod pprof;
pub mod prometheus;
mod provenance;
pub mod record;
mod rotation;
pub mod scrapes;
mod spool;
mod stack_totals;
pub mod summary;
pub mod text;
pub mod time_words;

use std::fmt::Debug;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::warn;

use self::spool::Spool;
use crate::accounting::handover::Handover;
use crate::model::receipt::EncodedRequest;
use crate::model::snapshot::{AnomalyLog, DeliveryCounts, Detail, FileStatus, Snapshot};

/// In the order in which they are called. OTLP comes before scrapes, which show its [`Context::deliveries`].
pub(crate) const SINKS: &[Open] =
    &[csv::open, record::open, event_log::open, anomaly::open, otlp::sink::open, scrapes::open];

/// Takes its own settings out of the configuration. Returns `None` if it has none there.
pub(crate) type Open = fn(&mut SinkConfig) -> Opened;
type Opened = Result<Option<Box<dyn Sink>>>;

/// Which sinks to open. The network's are set up by the caller, so that a port in use is found before any file is
/// touched.
#[derive(Debug, Default)]
pub struct SinkConfig {
    pub csv: Option<(PathBuf, csv::Mode)>,
    pub record: Option<record::Config>,
    /// Health events are always logged.
    pub log_source_failures: bool,
    pub anomalies: Option<(PathBuf, anomaly::Limits)>,
    pub otlp: Option<otlp::Exporter>,
    pub scrapes: Option<scrapes::Scrapes>,
}

/// All of these are called on the aggregator's thread, so none but [`Sink::close`] may block. A sink that writes a file
/// does so through a [`Spool`].
pub(crate) trait Sink: Debug + Send {
    /// Called first, in the host's agent, for a sink that keeps state across restarts.
    fn resume(&mut self, _handover: &Handover) {}

    /// Called once in each interval, after the host has been read.
    fn on_interval(&mut self, _context: &mut Context<'_>) {}

    /// Called whenever the loop wakes.
    fn step(&mut self, context: &mut Context<'_>);

    /// When [`Sink::step`] must be called at the latest.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// A descriptor that is readable when [`Sink::step`] has work.
    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// `Some` for a sink that exports the cumulative counters: how long ago a process must have ended for its last
    /// counts to have been exported.
    fn export_lag(&self) -> Option<Duration> {
        None
    }

    /// `Some` if it has stopped waiting for its receiver, so that processes are dropped undelivered.
    fn why_undelivered(&self) -> Option<&'static str> {
        None
    }

    /// How many times it needs the host to be read in each interval.
    fn readings_in(&self, _interval: Duration) -> u32 {
        1
    }

    /// Called once at the end, for it to take a last snapshot.
    fn flush(&mut self, _context: &mut Context<'_>) {}

    /// Releases its files and ports, which the next agent may be waiting for. Any other slow work, such as waiting for
    /// a receiver, is returned, and is done once the aggregator's socket has been released too.
    fn close(self: Box<Self>, _context: &mut Context<'_>) -> Option<Box<dyn FnOnce()>> {
        None
    }
}

/// What a sink may ask of the aggregator.
pub(crate) trait Snapshots {
    /// The snapshot as it stands. Only its time, alarms and events are sure to be current.
    fn latest(&self) -> &Snapshot;

    /// Brings the snapshot up to date. Up to [`Detail::Counters`], it allocates nothing in the steady state.
    fn read(&mut self, detail: Detail) -> &Snapshot;

    /// A snapshot in full detail, to keep.
    fn snapshot(&mut self) -> Snapshot;

    /// Saves the processes, to be written with the sink's next edit of the handover file. A sink that exports the
    /// cumulative counters calls it right after [`Self::read`], so that the next agent never gives lower ones.
    fn save(&mut self);

    /// The OTLP requests that `run`s have left behind. Their counts are in no export of the agent's own.
    fn take_requests_in_doubt(&mut self) -> Vec<EncodedRequest>;

    /// Counts and logs a loss of processes' counts.
    fn report_loss(&mut self, what: &str);

    fn can_hear_processes(&self) -> bool;

    fn set_anomaly_log(&mut self, log: AnomalyLog);

    fn set_file_status(&mut self, status: FileStatus);
}

pub(crate) struct Context<'a> {
    pub snapshots: &'a mut dyn Snapshots,
    /// Set by the OTLP sink in each step.
    pub deliveries: Option<DeliveryCounts>,
}

impl Context<'_> {
    /// Logs a file's failure, and shows its status in later snapshots.
    fn report_file<T>(&mut self, spool: &Spool<T>) {
        if let Some(warning) = spool.take_warning() {
            warn!("{warning}");
        }
        self.snapshots.set_file_status(spool.status());
    }
}
