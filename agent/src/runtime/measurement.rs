//! Follows a feed through an interval.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};

use super::feed::Feed;
use crate::analysis::report::{Interval, Report};
use crate::model::snapshot::{Detail, Snapshot};
use crate::os::poll;

/// Often enough to see a process before an agent forgets it, and to find the devices' peaks.
const READING_INTERVAL: Duration = Duration::from_secs(1);

/// The report on the next `duration`, for all processes or only for `pids`. It ends early when one of `stop` is
/// readable, or when all of `pids` have ended.
pub fn measure(feed: &mut Feed, duration: Duration, pids: &[u32], stop: &[BorrowedFd<'_>]) -> Result<Report> {
    let (report, error) = Measurement::start(feed, pids)?.finish(feed, duration, stop);
    error.map_or(Ok(report), Err)
}

/// [`measure`] in two steps.
#[derive(Debug)]
pub struct Measurement {
    pids: Vec<u32>,
    interval: Interval,
    started: Instant,
}

impl Measurement {
    pub fn start(feed: &mut Feed, pids: &[u32]) -> Result<Self> {
        let first = read(feed, pids)?;
        for pid in pids {
            let unmeasured = first.unmeasured_processes.iter().any(|process| process.pid == Some(*pid));
            ensure!(
                unmeasured || first.processes.iter().any(|process| process.pid == Some(*pid) && process.running),
                "no process with PID {pid} is known: it must be yours, run under the library, and have launched a kernel"
            );
        }
        Ok(Self { pids: pids.to_vec(), interval: Interval::starting_at(&first), started: Instant::now() })
    }

    /// If the last reading failed, the report ends with the last that did not, and the error comes with it.
    pub fn finish(mut self, feed: &mut Feed, duration: Duration, stop: &[BorrowedFd<'_>]) -> (Report, Option<Error>) {
        let is_stopped = || stop.iter().any(poll::is_readable);
        loop {
            let left = duration.saturating_sub(self.started.elapsed());
            let next = Instant::now() + left.min(READING_INTERVAL);
            while Instant::now() < next && !is_stopped() {
                feed.wait(next, stop);
            }
            // What happened before the stop must be in the last reading.
            let is_last = left <= READING_INTERVAL || is_stopped();
            let snapshot = read(feed, &self.pids);
            if let Ok(snapshot) = &snapshot {
                self.interval.observe(snapshot);
            }
            let have_ended =
                |it: &Snapshot| it.unmeasured_processes.is_empty() && !it.processes.iter().any(|p| p.running);
            if is_last || (!self.pids.is_empty() && snapshot.as_ref().is_ok_and(have_ended)) {
                return (self.interval.report(), snapshot.err());
            }
        }
    }
}

fn read(feed: &mut Feed, pids: &[u32]) -> Result<Snapshot> {
    let mut snapshot = feed.read(Detail::Kernels)?.clone();
    if !pids.is_empty() {
        snapshot.processes.retain(|process| process.pid.is_some_and(|pid| pids.contains(&pid)));
        snapshot.unmeasured_processes.retain(|process| process.pid.is_some_and(|pid| pids.contains(&pid)));
    }
    Ok(snapshot)
}
