//! What is read of one device, and in which units.

use std::time::Duration;

use super::DevicePoll;
use super::cached::CachedReading;
use super::calls::{Code, Handle, Result};
use super::validator::Validator;
use crate::config::Scope;
use crate::model::snapshot::{ClockReasons, Device, Sensors, Text};

pub const MAX_CELSIUS: f64 = 200.0;
/// Parts of the names of GPUs that have no memory of their own.
const INTEGRATED: [&str; 6] = ["GB10", "Orin", "Thor", "Xavier", "Tegra", "nvgpu"];

/// What does not change.
pub fn describe(handle: Handle, device: &mut Device) {
    let text = |name: super::calls::Name| name.with(|text| Text::from(text));
    device.name = handle.name().ok().map(text).filter(|name| !name.is_empty());
    if device.parent.is_some() {
        device.mig_id = handle.mig_id().ok();
        device.multiprocessors = handle.mig_attributes().ok().map(|attributes| attributes.multiprocessorCount);
        device.mig_profile = device.name.as_ref().and_then(|name| Some(name.split_once(" MIG ")?.1.into()));
        return;
    }
    device.minor = handle.minor().ok();
    device.pci_bus_id = handle.pci_bus_id().ok().map(text).filter(|id| !id.is_empty());
    let words = || device.name.iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
    device.unified_memory = words().any(|word| INTEGRATED.contains(&word));
    let cores_in_each =
        handle.capability().map(|version| if matches!(version, (6 | 8, 0) | (7, _)) { 64 } else { 128 });
    let counts = handle.cores().ok().zip(cores_in_each.ok());
    device.multiprocessors = counts.map(|(cores, each)| cores / each).filter(|count| *count > 0);
}

/// What GPUs and MIG instances both have.
pub fn memory(handle: Handle, poll: &mut DevicePoll, validator: &mut Validator<'_>) {
    let Some((total, used, reserved)) = validator.permitted("memory", handle.memory()) else { return };
    if used <= total && (1..1 << 60).contains(&total) {
        (poll.device.memory_limit_bytes, poll.memory_bytes) = (Some(total), Some(used as f64));
        poll.device.sensors.memory_reserved_bytes = reserved.filter(|bytes| *bytes <= total).map(|bytes| bytes as f64);
    } else if total > 0 {
        validator.fail("memory", format_args!("{used} of {total} bytes is impossible"));
    }
}

/// What is read of a whole GPU at every interval.
pub fn sensors(gpu: Handle, scope: Scope, poll: &mut DevicePoll, validator: &mut Validator<'_>) {
    let (busy, celsius, milliwatts) = (gpu.percent_busy(), gpu.celsius(), gpu.milliwatts());
    let errors = [busy.err(), celsius.err(), milliwatts.err()];
    // A GPU that has failed often gives only "unknown error".
    validator.lost = errors
        .iter()
        .all(|error| error.is_some_and(|code| ![Code::NOT_SUPPORTED, Code::NO_PERMISSION].contains(&code)));
    let busy = validator.permitted("utilisation", busy);
    if validator.lost {
        return;
    }
    let sensors = &mut poll.device.sensors;
    if let Some(busy) = busy {
        sensors.memory_busy = validator.ratio("memory utilisation", Ok(busy.memory));
        poll.utilization = validator.ratio("utilisation", Ok(busy.gpu));
    }
    poll.celsius = validator.positive("temperature", celsius, MAX_CELSIUS);
    poll.watts = validator.watts("power", milliwatts);
    sensors.graphics_clock_mhz = validator.megahertz(gpu.graphics_mhz());
    if scope.evaluates_health() {
        // The card's own figures are not read again once they are known.
        sensors.max_graphics_clock_mhz =
            sensors.max_graphics_clock_mhz.or_else(|| validator.megahertz(gpu.max_graphics_mhz()));
        sensors.default_power_limit_watts = sensors
            .default_power_limit_watts
            .or_else(|| validator.watts("default power limit", gpu.default_limit_milliwatts()));
        sensors.power_limit_watts = validator.watts("power limit", gpu.limit_milliwatts());
        sensors.performance_state = validator.permitted("P-state", gpu.performance_state()).filter(|state| *state < 16);
        sensors.clock_reasons = validator.permitted("clock reasons", gpu.clock_reasons()).map(ClockReasons);
    }
    if matches!(scope, Scope::Basic | Scope::Full) {
        sensors.memory_clock_mhz = validator.megahertz(gpu.memory_mhz());
        sensors.encoder_utilization = validator.ratio("encoder", gpu.encoder_percent());
        sensors.decoder_utilization = validator.ratio("decoder", gpu.decoder_percent());
    }
    if scope == Scope::Full {
        sensors.sm_clock_mhz = validator.megahertz(gpu.sm_mhz());
    }
}

/// The application clocks take most of a millisecond each, and so does a fan that is not there.
#[derive(Debug, Default)]
pub struct CachedSensors {
    application_mhz: CachedReading<Option<u32>>,
    default_application_mhz: Option<u32>,
    fan_percent: CachedReading<Option<Result<u32>>>,
}

impl CachedSensors {
    pub fn read(
        &mut self,
        gpu: Handle,
        scope: Scope,
        period: Duration,
        sensors: &mut Sensors,
        validator: &mut Validator<'_>,
    ) {
        if scope.evaluates_health() {
            // NVML has deprecated these two, so an error of theirs says nothing of the GPU.
            let mhz = self.application_mhz.get(period, |_| false, || gpu.application_mhz().ok().filter(|mhz| *mhz > 0));
            self.default_application_mhz =
                mhz.and_then(|_| self.default_application_mhz.or_else(|| gpu.default_application_mhz().ok()));
            sensors.application_clock_mhz = mhz.map(f64::from);
            sensors.default_application_clock_mhz = self.default_application_mhz.map(f64::from);
        }
        if matches!(scope, Scope::Basic | Scope::Full) {
            let read = || Some(gpu.fan_percent()).filter(|percent| *percent != Err(Code::NOT_SUPPORTED));
            let percent = self.fan_percent.get(period, |percent| percent.is_some(), read);
            sensors.fan_speed = percent.and_then(|it| validator.within("fan", it, 200.0)).map(|it| it / 100.0);
        }
    }
}
