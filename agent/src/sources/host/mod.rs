//! The machine around the GPUs. What the kernel answers from memory is read in the aggregator's own loop;
//! `sensors` and `inventory` ask hardware and file systems, and so have threads.

mod cpu;
mod disks;
mod identity;
mod inventory;
mod memory;
mod network;
mod rails;
mod rdma;
mod sensors;
pub(super) mod thermal;

use std::io;
use std::time::{Duration, Instant};

pub(super) use self::cpu::TICKS_PER_SECOND;
use self::inventory::{Inventory, InventoryProbe};
use self::sensors::{SensorProbe, SensorReadings};
use super::Meter;
use super::files::Files;
use super::tracked::Tracked;
use super::worker::{Clock, Worker};
use crate::model::snapshot::{Machine, PowerRails, Source, Traffic};
use crate::{Host, Scope};

/// The files of /proc that are read in each interval.
fn sampled_files(scope: Scope) -> impl Iterator<Item = &'static str> {
    let files: [(&[_], bool); 5] = [
        (&["stat", "meminfo"], true),
        (&["loadavg", "uptime"], scope != Scope::Csv),
        (&["pressure/memory", "pressure/io"], scope.judges()),
        (&["net/dev"], scope != Scope::Job),
        (&["diskstats"], scope == Scope::Full),
    ];
    files.into_iter().filter(|(_, is_read)| *is_read).flat_map(|(names, _)| names.iter().copied())
}

#[derive(Debug)]
pub struct HostSources {
    scope: Scope,
    proc: Files,
    origin: Instant,
    sampled: Option<Instant>,
    cpu: (Meter, cpu::Cpu),
    memory: Meter,
    pressure: Option<(Meter, memory::Pressures)>,
    network: Option<(Meter, network::Network)>,
    disks: Option<Meter>,
    sensors: Option<Worker<SensorReadings>>,
    inventory: Option<Worker<Inventory>>,
    temperature: Tracked,
    rail: Tracked,
}

impl HostSources {
    pub fn start(host: &Host, clock: &Clock, machine: &mut Machine) -> io::Result<Self> {
        let (mut proc, mut sys, scope) = (Files::under(&host.procfs), Files::under(&host.sysfs), host.scope);
        proc.hold(sampled_files(scope));
        let kinds = identity::describe(&mut proc, &mut sys, machine);
        machine.name = host.name.as_deref().map(Into::into).or(machine.name.take());
        let mut cpu = cpu::Cpu::new(kinds, scope != Scope::Job);
        let _ = cpu.read(&mut proc, clock.origin.elapsed(), machine);
        // A unified GPU's first reading needs it.
        machine.memory = proc.parsed("meminfo", memory::parse).ok();
        let sensors = || Worker::start("a sensor does not answer", clock, SensorProbe::new(host, clock));
        let silence = "a file system or a network driver does not answer";
        let inventory = || Worker::start(silence, clock, InventoryProbe::new(host, clock));
        Ok(Self {
            scope,
            proc,
            origin: clock.origin,
            sampled: None,
            cpu: (Meter::new("cpu"), cpu),
            memory: Meter::new("memory"),
            pressure: scope.judges().then(|| (Meter::new("pressure"), memory::Pressures::default())),
            network: (scope != Scope::Job).then(|| (Meter::new("network"), network::Network::default())),
            disks: (scope == Scope::Full).then(|| Meter::new("disks")),
            sensors: (scope != Scope::Job).then(sensors).transpose()?,
            inventory: matches!(scope, Scope::Basic | Scope::Full).then(inventory).transpose()?,
            temperature: Tracked::default(),
            rail: Tracked::default(),
        })
    }

    pub fn has_sampled(&self) -> bool {
        self.sampled.is_some()
    }

    pub fn have_answered(&self) -> bool {
        self.sensors.iter().all(Worker::has_answered) && self.inventory.iter().all(Worker::has_answered)
    }

    pub fn nudge(&self) {
        self.sensors.iter().for_each(Worker::nudge);
    }

    /// Takes one reading of what needs no thread.
    pub fn sample(&mut self, machine: &mut Machine) {
        let (proc, at) = (&mut self.proc, self.sampled.insert(Instant::now()).duration_since(self.origin));
        let (meter, cpu) = &mut self.cpu;
        meter.measure(|meter| {
            meter.needed("stat", cpu.read(proc, at, machine));
            if self.scope != Scope::Csv {
                machine.load_averages = meter.needed("loadavg", cpu::load_averages(proc));
                machine.uptime_seconds = meter.needed("uptime", cpu::uptime(proc));
            }
        });
        machine.memory = self.memory.measure(|meter| meter.needed("meminfo", proc.parsed("meminfo", memory::parse)));
        if let Some((meter, pressures)) = &mut self.pressure {
            meter.measure(|meter| pressures.read(proc, at, meter, machine));
        }
        if let Some((meter, network)) = &mut self.network {
            meter.measure(|meter| meter.needed("net/dev", network.read(proc, at, machine)));
        }
        if let Some(meter) = &mut self.disks {
            meter.measure(|meter| meter.optional("diskstats", disks::read(proc, &mut machine.disks)));
        }
    }

    /// Takes what the threads have read, and drops what has expired.
    pub fn update(&mut self, machine: &mut Machine) {
        if let Some(worker) = &mut self.sensors {
            let mut absorb = |readings: &SensorReadings| {
                let at = self.origin.elapsed();
                machine.cpu_temperature_celsius = self.temperature.record(readings.celsius, at);
                for core in &mut machine.cores {
                    core.frequency_mhz = readings.megahertz.get(core.index as usize).copied().flatten();
                }
                machine.rdma_ports.clone_from(&readings.rdma_ports);
                let gpu_watts = self.rail.record(readings.gpu_watts, at);
                machine.power_rails = readings.rails.map(|rails| PowerRails { gpu_watts, ..rails });
            };
            worker.take(&mut absorb);
            if !worker.is_fresh() {
                absorb(&SensorReadings::default());
            }
        }
        if let Some(worker) = &mut self.inventory {
            worker.take(|inventory| {
                machine.filesystems.clone_from(&inventory.filesystems);
                if let Some((_, network)) = &mut self.network {
                    network.physical.clone_from(&inventory.interfaces);
                }
            });
            if !worker.is_fresh() {
                machine.filesystems.clear();
            }
        }
    }

    pub fn report(&self, sources: &mut Vec<Source>) {
        let age_seconds = self.sampled.map(|sampled| sampled.elapsed().as_secs_f64());
        let (pressure, network) = (self.pressure.as_ref().map(|p| &p.0), self.network.as_ref().map(|n| &n.0));
        let meters = [Some(&self.cpu.0), Some(&self.memory), pressure, network, self.disks.as_ref()];
        sources.extend(meters.into_iter().flatten().map(|meter| Source { age_seconds, ..meter.source() }));
        self.sensors.iter().for_each(|worker| worker.report(sources));
        self.inventory.iter().for_each(|worker| worker.report(sources));
    }
}

/// Counts, with their rates since `before`. A count that has gone down was reset, and has no rate.
fn traffic([receive_bytes, transmit_bytes]: [u64; 2], before: Option<Traffic>, elapsed: Duration) -> Traffic {
    let rate = |now: u64, then: Option<u64>| {
        crate::model::ratios::ratio(now.checked_sub(then?)? as f64, elapsed.as_secs_f64())
    };
    Traffic {
        receive_bytes,
        transmit_bytes,
        receive_bytes_per_second: rate(receive_bytes, before.map(|before| before.receive_bytes)),
        transmit_bytes_per_second: rate(transmit_bytes, before.map(|before| before.transmit_bytes)),
    }
}
