//! What is read of one device, and in which units.

use std::time::Duration;

use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_MEMORY_TEMP, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};

use super::DevicePoll;
use super::cached::CachedReading;
use super::calls::{Code, Handle, Result};
use super::checked::Checked;
use crate::config::Scope;
use crate::model::ratios::ratio;
use crate::model::snapshot::{ClockReasons, Device, Reliability, Sensors, Text};

const MAX_CELSIUS: f64 = 200.0;
const MAX_NVLINKS: u32 = 36;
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
pub fn memory(handle: Handle, poll: &mut DevicePoll, checked: &mut Checked<'_>) {
    let Some((total, used, reserved)) = checked.permitted("memory", handle.memory()) else { return };
    if used <= total && (1..1 << 60).contains(&total) {
        (poll.device.memory_limit_bytes, poll.memory_bytes) = (Some(total), Some(used as f64));
        poll.device.sensors.memory_reserved_bytes = reserved.filter(|bytes| *bytes <= total).map(|bytes| bytes as f64);
    } else if total > 0 {
        checked.fail("memory", format_args!("{used} of {total} bytes is impossible"));
    }
}

/// What is read of a whole GPU at every interval.
pub fn sensors(gpu: Handle, scope: Scope, poll: &mut DevicePoll, checked: &mut Checked<'_>) {
    let (busy, celsius, milliwatts) = (gpu.percent_busy(), gpu.celsius(), gpu.milliwatts());
    let errors = [busy.err(), celsius.err(), milliwatts.err()];
    // A GPU that has failed often gives only "unknown error".
    checked.lost = errors
        .iter()
        .all(|error| error.is_some_and(|code| ![Code::NOT_SUPPORTED, Code::NO_PERMISSION].contains(&code)));
    let busy = checked.permitted("utilisation", busy);
    if checked.lost {
        return;
    }
    let sensors = &mut poll.device.sensors;
    if let Some(busy) = busy {
        sensors.memory_busy = checked.ratio("memory utilisation", Ok(busy.memory));
        poll.utilization = checked.ratio("utilisation", Ok(busy.gpu));
    }
    poll.celsius = checked.positive("temperature", celsius, MAX_CELSIUS);
    poll.watts = checked.watts("power", milliwatts);
    sensors.graphics_clock_mhz = checked.megahertz(gpu.graphics_mhz());
    if scope.judges() {
        // The card's own figures are not read again once they are known.
        sensors.max_graphics_clock_mhz =
            sensors.max_graphics_clock_mhz.or_else(|| checked.megahertz(gpu.max_graphics_mhz()));
        sensors.default_power_limit_watts = sensors
            .default_power_limit_watts
            .or_else(|| checked.watts("default power limit", gpu.default_limit_milliwatts()));
        sensors.power_limit_watts = checked.watts("power limit", gpu.limit_milliwatts());
        sensors.performance_state = checked.permitted("P-state", gpu.performance_state()).filter(|state| *state < 16);
        sensors.clock_reasons = checked.permitted("clock reasons", gpu.clock_reasons()).map(ClockReasons);
    }
    if matches!(scope, Scope::Basic | Scope::Full) {
        sensors.memory_clock_mhz = checked.megahertz(gpu.memory_mhz());
        sensors.encoder_utilization = checked.ratio("encoder", gpu.encoder_percent());
        sensors.decoder_utilization = checked.ratio("decoder", gpu.decoder_percent());
    }
    if scope == Scope::Full {
        sensors.sm_clock_mhz = checked.megahertz(gpu.sm_mhz());
    }
}

/// The application clocks take most of a millisecond each, and so does a fan that is not there.
#[derive(Debug, Default)]
pub struct Settings {
    application_mhz: CachedReading<Option<u32>>,
    default_application_mhz: Option<u32>,
    fan_percent: CachedReading<Option<Result<u32>>>,
}

impl Settings {
    pub fn read(
        &mut self,
        gpu: Handle,
        scope: Scope,
        period: Duration,
        sensors: &mut Sensors,
        checked: &mut Checked<'_>,
    ) {
        if scope.judges() {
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
            sensors.fan_speed = percent.and_then(|it| checked.within("fan", it, 200.0)).map(|it| it / 100.0);
        }
    }
}

/// What takes milliseconds to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slow {
    reliability: Reliability,
    energy_joules: Option<f64>,
    memory_celsius: Option<f64>,
    /// Transmitted and received.
    pcie_rates: [Option<f64>; 2],
}

impl Slow {
    /// `sample_pcie` takes 40 ms, and is for GPUs whose monitor does not give the rates.
    pub fn read(gpu: Handle, sample_pcie: bool, checked: &mut Checked<'_>) -> Self {
        let rows = checked.permitted("remapped rows", gpu.remapped_rows());
        let nvlinks = nvlinks(gpu, checked);
        let mut nvlink_bytes = |id| Some(checked.count("NVLink", nvlinks.map(|_| gpu.field(id, u32::MAX))?)? * 1024.0);
        let (nvlink_transmit_bytes, nvlink_receive_bytes) =
            (nvlink_bytes(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX), nvlink_bytes(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX));
        let licences = gpu.licences().ok().filter(|licences| licences.isGridLicenseSupported != 0);
        let reliability = Reliability {
            pcie_generation: checked.positive("PCIe generation", gpu.pcie_generation(), 16.0),
            pcie_lanes: checked.positive("PCIe lanes", gpu.pcie_lanes(), 64.0),
            pcie_replays: checked.small_count("PCIe replays", gpu.pcie_replays()),
            nvlinks,
            nvlink_transmit_bytes,
            nvlink_receive_bytes,
            nvlink_bytes_per_second: None,
            corrected_errors: checked.count("ECC", gpu.corrected_errors()),
            uncorrected_errors: checked.count("ECC", gpu.uncorrected_errors()),
            corrected_remapped_rows: rows.and_then(|rows| checked.small_count("remapped rows", Ok(rows[0]))),
            uncorrected_remapped_rows: rows.and_then(|rows| checked.small_count("remapped rows", Ok(rows[1]))),
            remap_pending: rows.map(|rows| rows[2] != 0),
            remap_failed: rows.map(|rows| rows[3] != 0),
            vgpu_licensed: licences.map(|licences| {
                let features = licences.gridLicensableFeatures.iter().take(licences.licensableFeaturesCount as usize);
                features.filter(|feature| feature.featureEnabled != 0).any(|feature| feature.featureState != 0)
            }),
        };
        let memory_celsius = checked.count("memory temperature", gpu.field(NVML_FI_DEV_MEMORY_TEMP, 0));
        Self {
            reliability,
            energy_joules: checked.count("energy", gpu.millijoules()).map(|millijoules| millijoules / 1000.0),
            memory_celsius: memory_celsius.filter(|celsius| (1.0..=MAX_CELSIUS).contains(celsius)),
            pcie_rates: [Handle::pcie_transmit_kilobytes, Handle::pcie_receive_kilobytes]
                .map(|read| Some(checked.small_count("PCIe throughput", sample_pcie.then(|| read(gpu))?)? * 1024.0)),
        }
    }

    /// Adds the rates since an earlier reading.
    pub fn since(mut self, earlier: &Self, seconds: f64) -> Self {
        let bytes =
            |slow: &Self| Some(slow.reliability.nvlink_transmit_bytes? + slow.reliability.nvlink_receive_bytes?);
        let added = bytes(&self).zip(bytes(earlier)).map(|(now, then)| now - then).filter(|added| *added >= 0.0);
        self.reliability.nvlink_bytes_per_second = added.and_then(|added| ratio(added, seconds));
        self
    }

    pub fn apply(&self, device: &mut Device) {
        device.reliability = self.reliability;
        device.sensors.energy_joules = self.energy_joules;
        device.sensors.memory_temperature_celsius = self.memory_celsius;
        let activity = &mut device.activity;
        activity.pcie_transmit_bytes_per_second = activity.pcie_transmit_bytes_per_second.or(self.pcie_rates[0]);
        activity.pcie_receive_bytes_per_second = activity.pcie_receive_bytes_per_second.or(self.pcie_rates[1]);
    }
}

/// The links that are up, or `None` for a GPU without any.
fn nvlinks(gpu: Handle, checked: &mut Checked<'_>) -> Option<f64> {
    let states = (0..MAX_NVLINKS).map(|link| gpu.nvlink_is_up(link)).take_while(|state| *state != Err(Code::INVALID));
    states.filter_map(|state| checked.permitted("NVLink", state)).map(f64::from).reduce(|a, b| a + b)
}
