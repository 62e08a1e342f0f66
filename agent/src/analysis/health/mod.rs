//! Verdicts on a snapshot: pressure levels, clock states, alarms and their events.

mod clocks;
mod events;
mod temperature;

use std::collections::HashMap;
use std::time::Duration;

use self::clocks::ClockEvaluator;
use self::temperature::TemperatureAlarm;
use crate::model::snapshot::{
    Alarm, AlarmKind, ClockState, Device, DeviceState, Level, Pressure, Snapshot, Text, latest, seconds,
};
use crate::model::thresholds::Thresholds;

#[derive(Debug, Default)]
pub struct HealthEvaluator {
    limits: Thresholds,
    clocks: HashMap<Text, ClockEvaluator>,
    cpu_heat: TemperatureAlarm,
    gpu_heat: HashMap<Text, TemperatureAlarm>,
    /// The alarms of the reading before.
    before: Vec<Alarm>,
    /// For each GPU, the time of the latest XID that has its event.
    told: HashMap<Text, u64>,
}

impl HealthEvaluator {
    pub fn new(limits: Thresholds) -> Self {
        Self { limits, ..Self::default() }
    }

    /// `now` is the time since any fixed moment.
    pub fn evaluate(&mut self, snapshot: &mut Snapshot, now: Duration) {
        let (limits, host) = (&self.limits, &mut snapshot.host);
        let memory = match snapshot.devices.iter().any(|device| device.unified_memory) {
            true => (limits.unified_memory_some_percent, limits.unified_memory_full_percent),
            false => (limits.memory_some_percent, limits.memory_full_percent),
        };
        let io = (limits.io_some_percent, limits.io_full_percent);
        for (pressure, (some, full)) in [(&mut host.memory_pressure, memory), (&mut host.io_pressure, io)] {
            pressure.iter_mut().for_each(|pressure| pressure.level = level(pressure, some, full));
        }
        for device in snapshot.devices.iter_mut().filter(|device| device.parent.is_none()) {
            self.clocks.entry(device.uuid.clone()).or_default().evaluate(device, limits, now);
        }

        self.before.clone_from(&snapshot.alarms);
        let mut alarms = std::mem::take(&mut snapshot.alarms);
        alarms.clear();
        let celsius = latest(snapshot.host.cpu_temperature_celsius);
        alarms.extend(host_alarms(snapshot, limits, self.cpu_heat.evaluate(celsius, limits.cpu_celsius, limits, now)));
        for gpu in snapshot.gpus() {
            let heat = self.gpu_heat.entry(gpu.uuid.clone()).or_default();
            let too_hot = heat.evaluate(latest(gpu.temperature_celsius), limits.gpu_celsius, limits, now);
            alarms.extend(gpu_alarms(gpu, limits, too_hot, snapshot.unix_nanos));
        }
        alarms.sort_unstable_by(|a, b| (a.kind, &a.device).cmp(&(b.kind, &b.device)));
        self.tell_changes(&alarms, snapshot);
        self.tell_xids(snapshot);
        snapshot.alarms = alarms;
    }

    fn tell_changes(&self, alarms: &[Alarm], snapshot: &mut Snapshot) {
        let alike = |a: &Alarm, b: &Alarm| (a.kind, &a.device) == (b.kind, &b.device);
        let lasts = |alarm: &&Alarm| alarm.kind != AlarmKind::Xid;
        for ended in self.before.iter().filter(lasts).filter(|old| !alarms.iter().any(|new| alike(old, new))) {
            events::add(snapshot, ended, true);
        }
        let is_known = |new: &Alarm| self.before.iter().any(|old| alike(old, new) && old.level == new.level);
        for begun in alarms.iter().filter(lasts).filter(|new| !is_known(new)) {
            events::add(snapshot, begun, false);
        }
    }

    /// A code that comes many times in one interval gives one event.
    fn tell_xids(&mut self, snapshot: &mut Snapshot) {
        for index in 0..snapshot.devices.len() {
            let Device { uuid, xids, .. } = &snapshot.devices[index];
            let (uuid, xids) = (uuid.clone(), xids.clone());
            for xid in xids.iter() {
                let told = self.told.entry(uuid.clone()).or_default();
                if *told < xid.last_unix_nanos {
                    *told = xid.last_unix_nanos;
                    let alarm = Alarm { device: Some(uuid.clone()), ..numbered(AlarmKind::Xid, xid.code) };
                    events::add(snapshot, &alarm, false);
                }
            }
        }
    }
}

fn level(pressure: &Pressure, some: [f64; 3], full: [f64; 2]) -> Level {
    let ([some_mod, some_high, some_critical], [full_high, full_critical]) = (some, full);
    if pressure.some_percent > some_critical || pressure.full_percent > full_critical {
        Level::Critical
    } else if pressure.some_percent > some_high || pressure.full_percent > full_high {
        Level::High
    } else if pressure.some_percent > some_mod {
        Level::Mod
    } else {
        Level::Low
    }
}

fn plain(kind: AlarmKind) -> Alarm {
    Alarm { kind, device: None, level: None, number: None }
}

fn numbered(kind: AlarmKind, number: u32) -> Alarm {
    Alarm { number: Some(number), ..plain(kind) }
}

fn host_alarms(snapshot: &Snapshot, limits: &Thresholds, too_hot: Option<u32>) -> impl Iterator<Item = Alarm> {
    let host = &snapshot.host;
    let pressed = |kind, level: Option<Level>| (level? > Level::Low).then(|| Alarm { level, ..plain(kind) });
    let above = |part: u64, whole: u64, percent: f64| part as f64 * 100.0 > whole as f64 * percent;
    let is_short = host.memory.is_some_and(|memory| {
        above(memory.unavailable_bytes(), memory.total_bytes, limits.memory_used_percent)
            && above(memory.swap_used_bytes, memory.swap_total_bytes, limits.swap_used_percent)
    });
    let alarms = [
        host.power_rails.is_some_and(|rails| rails.prochot == Some(true)).then(|| plain(AlarmKind::Prochot)),
        pressed(AlarmKind::MemoryPressure, host.memory_pressure.map(|pressure| pressure.level)),
        pressed(AlarmKind::IoPressure, host.io_pressure.map(|pressure| pressure.level)),
        is_short.then(|| plain(AlarmKind::MemoryAndSwap)),
        too_hot.map(|celsius| numbered(AlarmKind::CpuTemperature, celsius)),
    ];
    alarms.into_iter().flatten()
}

fn gpu_alarms(gpu: &Device, limits: &Thresholds, too_hot: Option<u32>, unix_nanos: u64) -> impl Iterator<Item = Alarm> {
    let xid = gpu
        .xids
        .last()
        .filter(|xid| seconds(unix_nanos.saturating_sub(xid.last_unix_nanos) as f64) < limits.xid_seconds);
    let alarms = [
        (gpu.clock_state == Some(ClockState::Throttled)).then(|| plain(AlarmKind::ClockThrottled)),
        (gpu.clock_state == Some(ClockState::Locked)).then(|| plain(AlarmKind::ClockLocked)),
        too_hot.map(|celsius| numbered(AlarmKind::GpuTemperature, celsius)),
        (gpu.state == DeviceState::Lost).then(|| plain(AlarmKind::GpuLost)),
        xid.map(|xid| numbered(AlarmKind::Xid, xid.code)),
    ];
    alarms.into_iter().flatten().map(|alarm| Alarm { device: Some(gpu.uuid.clone()), ..alarm })
}
