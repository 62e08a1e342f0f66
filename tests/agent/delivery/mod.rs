//! Every count arrives exactly once: through restarts, outages, refusals and steps of the clock.

mod otlp;
mod runs;
mod scrapes;
mod upkeep;

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use crate::daemon::OFFER;
use crate::receiver::{Point, Receiver, Request};
use crate::support::*;

const LAUNCHES: &str = "process.gpu.launches";
/// Each writer has series of its own.
const WRITER: &str = "service.instance.id";
const OFTEN: (&str, &str) = ("OTEL_METRIC_EXPORT_INTERVAL", "100");

/// The fake job's steps for one kernel.
fn launching(launches: u32) -> String {
    format!("device=1 kernel=k shape=1 launch={launches} count=100 time=5000")
}

fn short_job(sandbox: &Sandbox, launches: u32) {
    succeed(&mut sandbox.job(&format!("{} {OFFER}", launching(launches))));
}

/// Starts a job, and waits for its first `pause`.
fn paused_job(sandbox: &Sandbox, steps: &str) -> Running {
    let mut job = Running::start(&mut sandbox.job(steps));
    job.paused();
    job
}

fn resume(job: &mut Running) {
    job.type_in("\n");
    job.paused();
}

/// How an agent ends, and what is left of its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Stop,
    Kill,
    StopAndLoseSocketFolder,
    KillAndLoseAllFiles,
}

impl End {
    const WITH_A_HANDOVER: [Self; 3] = [Self::Stop, Self::Kill, Self::StopAndLoseSocketFolder];

    fn apply(self, agent: Running, sandbox: &Sandbox) {
        match self {
            Self::Stop | Self::StopAndLoseSocketFolder => assert!(agent.stop().status.success()),
            Self::Kill | Self::KillAndLoseAllFiles => drop(agent),
        }
        if matches!(self, Self::StopAndLoseSocketFolder | Self::KillAndLoseAllFiles) {
            fs::remove_dir_all(sandbox.path("host")).unwrap();
        }
        if self == Self::KillAndLoseAllFiles {
            fs::remove_dir_all(sandbox.path("home/.local")).unwrap();
        }
    }
}

/// A back end: a receiver behind a proxy, and the points that it has stored.
struct BackEnd {
    receiver: Receiver,
    proxy: Proxy,
    points: Vec<Point>,
}

impl BackEnd {
    fn new() -> Self {
        let receiver = Receiver::start(&[], None);
        let proxy = Proxy::start(receiver.port());
        Self { receiver, proxy, points: Vec::new() }
    }

    fn flag(&self) -> String {
        format!("--otlp http://127.0.0.1:{}", self.proxy.port)
    }

    fn agent(&self, sandbox: &Sandbox, flags: &str) -> Running {
        let mut command = sandbox.warpmeter(&format!("agent {} {flags}", self.flag()));
        sandbox.agent(sandbox.with_fake_clock(command.envs([OFTEN])))
    }

    /// The sum of a counter's deltas, and of what its cumulative series have gained since their first samples. As in
    /// Prometheus, a value that falls is a reset.
    fn total(&mut self, name: &str) -> f64 {
        for Request { resource, zeros, points, .. } in self.receiver.requests.try_iter() {
            for mut point in zeros.into_iter().chain(points) {
                point.attributes.insert(WRITER.into(), resource[WRITER].clone());
                self.points.push(point);
            }
        }
        self.points.sort_by_key(|point| point.times.1);
        let (mut last, mut total) = (HashMap::new(), 0.0);
        for point in self.points.iter().filter(|point| point.name == name) {
            total += match last.insert(&point.attributes, (point.times.1, point.value)) {
                Some((time, _)) if time == point.times.1 => 0.0,
                _ if point.delta => point.value,
                Some((_, before)) if before <= point.value => point.value - before,
                Some(_) => point.value,
                None => 0.0,
            };
        }
        total
    }

    #[track_caller]
    fn expect(&mut self, launches: f64) {
        for name in [LAUNCHES, "gpu.kernel.launches"] {
            let deadline = Instant::now() + TIMEOUT;
            while self.total(name) < launches && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(20));
            }
            let (total, points) = (self.total(name), self.points.iter().filter(|point| point.name == name));
            assert_eq!(total, launches, "{name}, from {:?}", Vec::from_iter(points.take(20)));
        }
    }
}
