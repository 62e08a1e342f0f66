//! Where readings come from.
//!
//! A [`Source`] writes its part of the snapshot in place. To add one, write a file with a `start` function, and put
//! that in [`SOURCES`]. Anything that can block, such as a call into a driver, belongs on a [`worker`]'s thread.
//!
//! Three parts are not in that list, because the aggregator joins them by PID: [`processes`] reads the regions of
//! preloaded processes, [`gpus`] keeps what NVML says of devices and their users, and [`workload`] finds a process's
//! user, container and job.
//!
//! When a call fails, the last answer stands for a short while: 2 s for a GPU and for its list of processes, three slow
//! readings for what a verdict rests on, and 30 s for the kubelet at the default interval. An impossible reading, such
//! as a utilisation over 100% or a power above twice the card's highest limit, is left out and counted as a failure.

mod cgroups;
pub(crate) mod clock;
mod files;
pub(crate) mod gpus;
mod grace;
pub(crate) mod health;
pub mod history;
mod host;
mod kubelet;
mod monotonic;
mod nvml;
mod pods;
pub(crate) mod processes;
mod procfs;
mod worker;
pub(crate) mod workload;

use std::fmt::Debug;
use std::io;
use std::time::{Duration, Instant};

use self::clock::Clock;
use self::files::Files;
use self::gpus::Gpus;
use crate::accounting::handover::Handover;
use crate::config::AggregatorConfig;
use crate::model::snapshot::Snapshot;

/// In the order in which a snapshot lists them, after NVML.
const SOURCES: &[Start] = &[
    host::cpu::start,
    host::memory::start,
    host::pressure::start,
    host::network::start,
    host::disks::start,
    host::sensors::start,
    host::inventory::start,
    kubelet::start,
];

/// Returns `None` if the configuration does not want the source.
type Start = fn(&mut Setup<'_>) -> Started;
type Started = io::Result<Option<Box<dyn Source>>>;

struct Setup<'a> {
    config: &'a AggregatorConfig,
    clock: &'a Clock,
    /// The same as in each [`Tick`].
    proc: &'a mut Files,
    snapshot: &'a mut Snapshot,
}

struct Tick<'a> {
    proc: &'a mut Files,
    /// The time since the aggregator started.
    at: Duration,
}

/// All of these are called on the aggregator's thread. None may block, or allocate in the steady state.
trait Source: Debug + Send {
    /// Takes a reading of what the kernel answers from memory. It is called once in each interval.
    fn sample(&mut self, _tick: &mut Tick<'_>, _snapshot: &mut Snapshot) {}

    /// Takes what its worker has read, and clears what has expired. It is called whenever the aggregator wakes.
    fn update(&mut self, _snapshot: &mut Snapshot) {}

    /// Adds its status to `snapshot.sources`, just before the snapshot is handed out.
    fn report(&self, snapshot: &mut Snapshot);

    /// Whether its worker has finished a first round. The first snapshot waits for that.
    fn has_answered(&self) -> bool {
        true
    }

    /// Asks its worker for a round now, as when the interval has changed.
    fn refresh_now(&self) {}
}

/// NVML, and those of [`SOURCES`] that are wanted.
#[derive(Debug)]
pub(crate) struct Sources {
    pub gpus: Gpus,
    listed: Vec<Box<dyn Source>>,
    proc: Files,
    origin: Instant,
    has_sampled: bool,
}

impl Sources {
    pub fn start(
        config: &AggregatorConfig,
        clock: &Clock,
        handover: Option<&Handover>,
        snapshot: &mut Snapshot,
    ) -> io::Result<Self> {
        let gpus = Gpus::start(config, clock, handover)?;
        let mut proc = Files::under(&config.procfs);
        let mut setup = Setup { config, clock, proc: &mut proc, snapshot };
        let mut listed = Vec::new();
        for start in SOURCES {
            listed.extend(start(&mut setup)?);
        }
        Ok(Self { gpus, listed, proc, origin: clock.origin, has_sampled: false })
    }

    /// Takes what the workers have read, and at a tick also samples the others.
    pub fn update(&mut self, is_tick: bool, snapshot: &mut Snapshot) {
        self.listed.iter_mut().for_each(|source| source.update(snapshot));
        if is_tick {
            self.sample(snapshot);
        }
        // This comes last, since a GPU with unified memory takes its figures from the host's.
        self.gpus.update(snapshot);
    }

    /// For a snapshot that is wanted before the first tick.
    pub fn ensure_sampled(&mut self, snapshot: &mut Snapshot) {
        if !self.has_sampled {
            self.sample(snapshot);
        }
    }

    fn sample(&mut self, snapshot: &mut Snapshot) {
        self.has_sampled = true;
        let mut tick = Tick { proc: &mut self.proc, at: self.origin.elapsed() };
        self.listed.iter_mut().for_each(|source| source.sample(&mut tick, snapshot));
    }

    pub fn report(&self, snapshot: &mut Snapshot) {
        self.gpus.report(&mut snapshot.sources);
        self.listed.iter().for_each(|source| source.report(snapshot));
    }

    pub fn have_answered(&self) -> bool {
        self.gpus.has_polled() && self.listed.iter().all(|source| source.has_answered())
    }

    pub fn refresh_now(&self) {
        self.gpus.refresh_now();
        self.listed.iter().for_each(|source| source.refresh_now());
    }
}
