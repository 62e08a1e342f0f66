//! The readings of a GPU that take milliseconds each, and so are taken less often.

use nvml_wrapper_sys::bindings::field_id::{
    NVML_FI_DEV_MEMORY_TEMP, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
};

use super::calls::{Code, Handle, Result};
use super::readings::MAX_CELSIUS;
use super::validator::Validator;
use crate::model::ratios::ratio;
use crate::model::snapshot::{Device, Reliability};

const MAX_NVLINKS: u32 = 36;

#[derive(Clone, Copy, Debug, Default)]
pub struct SlowReadings {
    reliability: Reliability,
    energy_joules: Option<f64>,
    memory_celsius: Option<f64>,
    pcie_transmit_rate: Option<f64>,
    pcie_receive_rate: Option<f64>,
}

impl SlowReadings {
    /// `sample_pcie` takes 40 ms, and is for GPUs whose monitor does not give the rates.
    pub fn read(gpu: Handle, sample_pcie: bool, validator: &mut Validator<'_>) -> Self {
        let rows = validator.permitted("remapped rows", gpu.remapped_rows());
        let nvlinks = nvlinks(gpu, validator);
        let mut nvlink_bytes =
            |id| Some(validator.count("NVLink", nvlinks.map(|_| gpu.field(id, u32::MAX))?)? * 1024.0);
        let (nvlink_transmit_bytes, nvlink_receive_bytes) =
            (nvlink_bytes(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX), nvlink_bytes(NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX));
        let licences = gpu.licences().ok().filter(|licences| licences.isGridLicenseSupported != 0);
        let reliability = Reliability {
            pcie_generation: validator.positive("PCIe generation", gpu.pcie_generation(), 16.0),
            pcie_lanes: validator.positive("PCIe lanes", gpu.pcie_lanes(), 64.0),
            pcie_replays: validator.small_count("PCIe replays", gpu.pcie_replays()),
            nvlinks,
            nvlink_transmit_bytes,
            nvlink_receive_bytes,
            nvlink_bytes_per_second: None,
            corrected_errors: validator.count("ECC", gpu.corrected_errors()),
            uncorrected_errors: validator.count("ECC", gpu.uncorrected_errors()),
            corrected_remapped_rows: rows.and_then(|rows| validator.small_count("remapped rows", Ok(rows[0]))),
            uncorrected_remapped_rows: rows.and_then(|rows| validator.small_count("remapped rows", Ok(rows[1]))),
            remap_pending: rows.map(|rows| rows[2] != 0),
            remap_failed: rows.map(|rows| rows[3] != 0),
            vgpu_licensed: licences.map(|licences| {
                let features = licences.gridLicensableFeatures.iter().take(licences.licensableFeaturesCount as usize);
                features.filter(|feature| feature.featureEnabled != 0).any(|feature| feature.featureState != 0)
            }),
        };
        let memory_celsius = validator.count("memory temperature", gpu.field(NVML_FI_DEV_MEMORY_TEMP, 0));
        Self {
            reliability,
            energy_joules: validator.count("energy", gpu.millijoules()).map(|millijoules| millijoules / 1000.0),
            memory_celsius: memory_celsius.filter(|celsius| (1.0..=MAX_CELSIUS).contains(celsius)),
            pcie_transmit_rate: if sample_pcie { pcie_rate(gpu.pcie_transmit_kilobytes(), validator) } else { None },
            pcie_receive_rate: if sample_pcie { pcie_rate(gpu.pcie_receive_kilobytes(), validator) } else { None },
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
        activity.pcie_transmit_bytes_per_second = activity.pcie_transmit_bytes_per_second.or(self.pcie_transmit_rate);
        activity.pcie_receive_bytes_per_second = activity.pcie_receive_bytes_per_second.or(self.pcie_receive_rate);
    }
}

fn pcie_rate(kilobytes: Result<u32>, validator: &mut Validator<'_>) -> Option<f64> {
    Some(validator.small_count("PCIe throughput", kilobytes)? * 1024.0)
}

/// The links that are up, or `None` for a GPU without any.
fn nvlinks(gpu: Handle, validator: &mut Validator<'_>) -> Option<f64> {
    let states = (0..MAX_NVLINKS).map(|link| gpu.nvlink_is_up(link)).take_while(|state| *state != Err(Code::INVALID));
    states.filter_map(|state| validator.permitted("NVLink", state)).map(f64::from).reduce(|a, b| a + b)
}
