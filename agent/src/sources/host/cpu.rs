//! How busy the cores are.

use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::model::snapshot::{Core, CpuSeconds, Machine, Text};
use crate::sources::files::{Files, numbers};
use crate::sources::tracked::Tracked;

/// Linux allows no more.
pub const MAX_CORES: usize = 8192;
/// The unit of times in /proc, on x86-64 and ARM alike.
pub const TICKS_PER_SECOND: f64 = 100.0;
/// A shorter stretch holds too few ticks to give a share.
const MIN_STRETCH: Duration = Duration::from_millis(40);

/// A line's ticks at the start of the stretch that is being measured.
#[derive(Clone, Copy, Debug, Default)]
struct Ticks {
    start: Option<(u64, u64)>,
    utilization: Option<f64>,
}

impl Ticks {
    /// Where no tick has passed, the stretch goes on and the last result stands.
    fn advance(&mut self, [user, nice, system, idle, iowait, irq, softirq, steal]: [u64; 8]) -> Option<f64> {
        let busy = [user, nice, system, irq, softirq, steal].into_iter().fold(0, u64::saturating_add);
        let idle = idle.saturating_add(iowait);
        if let Some((was_busy, was_idle)) = self.start.replace((busy, idle)) {
            // The kernel lets iowait go down.
            let (busy, idle) = (busy.saturating_sub(was_busy) as f64, idle.saturating_sub(was_idle) as f64);
            self.utilization = crate::model::ratios::share(busy, busy + idle).or(self.utilization);
        }
        self.utilization
    }
}

#[derive(Debug, Default)]
pub struct Cpu {
    each_core: bool,
    /// These two are indexed by the core's number.
    kinds: Vec<Option<Text>>,
    cores: Vec<Ticks>,
    all: Ticks,
    tracked: Tracked,
    read: Option<Duration>,
}

impl Cpu {
    pub fn new(kinds: Vec<Option<Text>>, each_core: bool) -> Self {
        Self { kinds, each_core, ..Self::default() }
    }

    pub fn read(&mut self, proc: &mut Files, at: Duration, machine: &mut Machine) -> io::Result<()> {
        if self.read.is_some_and(|read| at < read + MIN_STRETCH) {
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
        machine.cpu_utilization = self.tracked.record(utilization, at);
        text.and(machine.cpu_seconds.map(drop).ok_or(ErrorKind::InvalidData.into()))
    }

    fn core(&mut self, index: usize, ticks: [u64; 8], place: usize, cores: &mut Vec<Core>) {
        if self.cores.len() <= index {
            self.cores.resize(index + 1, Ticks::default());
        }
        if cores.get(place).is_none_or(|core| core.index as usize != index) {
            cores.truncate(place);
            cores.push(Core { index: index as u32, kind: self.kinds.get(index).cloned().flatten(), ..Core::default() });
        }
        cores[place].utilization = self.cores[index].advance(ticks);
    }
}

fn seconds(ticks: [u64; 8]) -> CpuSeconds {
    let [user, nice, system, idle, iowait, irq, softirq, steal] = ticks.map(|ticks| ticks as f64 / TICKS_PER_SECOND);
    CpuSeconds { user, nice, system, idle, iowait, interrupt: irq + softirq, steal }
}

pub fn load_averages(proc: &mut Files) -> io::Result<[f64; 3]> {
    proc.parsed("loadavg", amounts)
}

pub fn uptime(proc: &mut Files) -> io::Result<f64> {
    proc.parsed("uptime", amounts).map(|[seconds]| seconds)
}

fn amounts<const N: usize>(text: &str) -> Option<[f64; N]> {
    numbers(text).filter(|all| all.iter().all(|amount| (0.0..f64::MAX).contains(amount)))
}
