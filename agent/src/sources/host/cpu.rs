//! How busy the cores are, the load averages and the uptime.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::identity;
use crate::config::Scope;
use crate::model::ratios::share;
use crate::model::snapshot::{Core, CpuSeconds, Machine, Snapshot, Text};
use crate::sources::files::{Files, numbers};
use crate::sources::health::SourceHealth;
use crate::sources::history::SensorHistory;
use crate::sources::{Setup, Source, Started, Tick};

/// Linux allows no more.
pub const MAX_CORES: usize = 8192;
/// The unit of times in /proc, on x86-64 and ARM alike.
pub const TICKS_PER_SECOND: f64 = 100.0;
/// A shorter period holds too few jiffies to give a utilisation.
const MIN_PERIOD: Duration = Duration::from_millis(40);

/// One line of /proc/stat: its busy and idle jiffies when last read, and the utilisation that they gave.
#[derive(Clone, Copy, Debug, Default)]
struct Ticks {
    start: Option<(u64, u64)>,
    utilization: Option<f64>,
}

impl Ticks {
    /// If no jiffy has passed, the last result is kept.
    fn advance(&mut self, [user, nice, system, idle, iowait, irq, softirq, steal]: [u64; 8]) -> Option<f64> {
        let busy = [user, nice, system, irq, softirq, steal].into_iter().fold(0, u64::saturating_add);
        let idle = idle.saturating_add(iowait);
        let before = self.start.replace((busy, idle));
        if let Some((was_busy, was_idle)) = before {
            // The kernel lets iowait go down.
            let (busy, idle) = (busy.saturating_sub(was_busy) as f64, idle.saturating_sub(was_idle) as f64);
            self.utilization = share(busy, busy + idle).or(self.utilization);
        }
        self.utilization
    }
}

pub(in crate::sources) fn start(setup: &mut Setup<'_>) -> Started {
    let (config, machine) = (setup.config, &mut setup.snapshot.host);
    let reads_load = config.scope != Scope::Csv;
    setup.proc.hold(if reads_load { &["stat", "loadavg", "uptime"] } else { &["stat"] });
    // The machine is named here, since its model and its cores' designs both come from /proc/cpuinfo.
    let kinds = identity::describe(setup.proc, &mut Files::under(&config.sysfs), machine);
    if let Some(name) = &config.name {
        machine.name = Some(name.as_str().into());
    }
    let mut cpu = Cpu { kinds, each_core: config.scope != Scope::Job, ..Cpu::default() };
    // Utilisation is a difference, so the first tick needs a reading before it.
    let _ = cpu.read(setup.proc, setup.clock.origin.elapsed(), machine);
    Ok(Some(Box::new(CpuSource { health: SourceHealth::new("cpu"), cpu, reads_load })))
}

#[derive(Debug)]
struct CpuSource {
    health: SourceHealth,
    cpu: Cpu,
    reads_load: bool,
}

impl Source for CpuSource {
    fn sample(&mut self, tick: &mut Tick<'_>, snapshot: &mut Snapshot) {
        let machine = &mut snapshot.host;
        self.health.measure(|health| {
            health.needed("stat", self.cpu.read(tick.proc, tick.at, machine));
            if self.reads_load {
                machine.load_averages = health.needed("loadavg", load_averages(tick.proc));
                machine.uptime_seconds = health.needed("uptime", uptime(tick.proc));
            }
        });
    }

    fn report(&self, snapshot: &mut Snapshot) {
        snapshot.sources.push(self.health.status_with_age());
    }
}

#[derive(Debug, Default)]
struct Cpu {
    each_core: bool,
    /// These two are indexed by the core's number.
    kinds: Vec<Option<Text>>,
    cores: Vec<Ticks>,
    all: Ticks,
    history: SensorHistory,
    read: Option<Duration>,
}

impl Cpu {
    fn read(&mut self, proc: &mut Files, at: Duration, machine: &mut Machine) -> io::Result<()> {
        if self.read.is_some_and(|read| at < read + MIN_PERIOD) {
            return Ok(());
        }
        self.read = Some(at);
        let (mut utilization, mut online) = (None, 0);
        machine.cpu_seconds = None;
        let text = proc.text("stat");
        for line in text.iter().flat_map(|text| text.lines()).map_while(|line| line.strip_prefix("cpu")) {
            let Some((number, Some(ticks))) = line.split_once(' ').map(|(number, rest)| (number, numbers(rest))) else {
                continue;
            };
            if number.is_empty() {
                utilization = self.all.advance(ticks);
                machine.cpu_seconds = Some(seconds(ticks));
            } else if let Some(index) = number.parse().ok().filter(|index| self.each_core && *index < MAX_CORES) {
                self.core(index, ticks, online, &mut machine.cores);
                online += 1;
            }
        }
        machine.cores.truncate(online);
        machine.cpu_utilization = self.history.record(utilization, at);
        text.and(machine.cpu_seconds.map(drop).ok_or(ErrorKind::InvalidData.into()))
    }

    fn core(&mut self, index: usize, ticks: [u64; 8], slot: usize, cores: &mut Vec<Core>) {
        if self.cores.len() <= index {
            self.cores.resize(index + 1, Ticks::default());
        }
        if cores.get(slot).is_none_or(|core| core.index as usize != index) {
            cores.truncate(slot);
            cores.push(Core { index: index as u32, kind: self.kinds.get(index).cloned().flatten(), ..Core::default() });
        }
        cores[slot].utilization = self.cores[index].advance(ticks);
    }
}

fn seconds(ticks: [u64; 8]) -> CpuSeconds {
    let [user, nice, system, idle, iowait, irq, softirq, steal] = ticks.map(|ticks| ticks as f64 / TICKS_PER_SECOND);
    CpuSeconds { user, nice, system, idle, iowait, interrupt: irq + softirq, steal }
}

fn load_averages(proc: &mut Files) -> io::Result<[f64; 3]> {
    proc.parsed("loadavg", amounts)
}

fn uptime(proc: &mut Files) -> io::Result<f64> {
    proc.parsed("uptime", amounts).map(|[seconds]| seconds)
}

fn amounts<const N: usize>(text: &str) -> Option<[f64; N]> {
    numbers(text).filter(|all| all.iter().all(|amount| (0.0..f64::MAX).contains(amount)))
}
