//! GPUs and MIG instances.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClockState, Reading, Text};

/// A GPU or a MIG instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// `unknown-INDEX` for a GPU that has never answered.
    pub uuid: Text,
    pub name: Option<Text>,
    /// The GPU of a MIG instance.
    pub parent: Option<Text>,
    /// NVML's number for the GPU, which its MIG instances share.
    pub index: u32,
    /// The N of /dev/nvidiaN.
    pub minor: Option<u32>,
    /// As `00000000:3B:00.0`.
    pub pci_bus_id: Option<Text>,
    pub multiprocessors: Option<u32>,
    /// As `1g.10gb`.
    pub mig_profile: Option<Text>,
    /// The GPU instance's number.
    pub mig_id: Option<u32>,
    pub state: DeviceState,
    /// It shares the host's memory, and its memory figures are the host's.
    pub unified_memory: bool,
    pub utilization: Option<Reading>,
    /// Without what the driver reserves.
    pub memory_bytes: Option<Reading>,
    pub memory_limit_bytes: Option<u64>,
    pub temperature_celsius: Option<Reading>,
    pub power_watts: Option<Reading>,
    #[serde(flatten)]
    pub sensors: Sensors,
    #[serde(flatten)]
    pub activity: Activity,
    #[serde(flatten)]
    pub reliability: Reliability,
    /// `None` while its clocks or its load are unknown.
    pub clock_state: Option<ClockState>,
    /// The time that it has spent THROTTLED, and LOCKED, since the aggregator started.
    pub throttled_seconds: f64,
    pub locked_seconds: f64,
    /// Each code seen since the aggregator started, the latest last.
    pub xids: Arc<[Xid]>,
    /// The containers that the kubelet has given it to.
    pub allocations: Arc<[Allocation]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceState {
    #[default]
    Ok,
    /// It has fallen off the bus, needs a reset, or fails every reading.
    Lost,
    /// It sleeps to save power, and reading it would wake it.
    Suspended,
    /// A call into the driver has not returned, so nothing is known of it.
    Silent,
}

/// The board's sensors. Energy and the memory's temperature are slow to read, and are read less often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sensors {
    pub memory_reserved_bytes: Option<f64>,
    /// The share of time in which memory was read or written.
    pub memory_busy: Option<f64>,
    pub encoder_utilization: Option<f64>,
    pub decoder_utilization: Option<f64>,
    pub memory_temperature_celsius: Option<f64>,
    pub power_limit_watts: Option<f64>,
    pub default_power_limit_watts: Option<f64>,
    /// Since the driver was loaded.
    pub energy_joules: Option<f64>,
    /// A share of its rated speed, which it can exceed.
    pub fan_speed: Option<f64>,
    pub graphics_clock_mhz: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub max_graphics_clock_mhz: Option<f64>,
    /// What `nvidia-smi --applications-clocks` has set, and what it would be otherwise.
    pub application_clock_mhz: Option<f64>,
    pub default_application_clock_mhz: Option<f64>,
    /// From 0, the fastest, to 15.
    pub performance_state: Option<u32>,
    pub clock_reasons: Option<ClockReasons>,
}

/// What the GPU's performance monitor (GPM) saw over the last interval. Hopper and later GPUs have one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    pub engine_activity: Option<f64>,
    pub sm_activity: Option<f64>,
    pub sm_occupancy: Option<f64>,
    pub tensor_activity: Option<f64>,
    pub dram_activity: Option<f64>,
    /// Older GPUs give these two as a rare, short sample.
    pub pcie_transmit_bytes_per_second: Option<f64>,
    pub pcie_receive_bytes_per_second: Option<f64>,
}

/// What is slow to read, and is read less often. Counts run from when the driver was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reliability {
    pub pcie_generation: Option<f64>,
    pub pcie_lanes: Option<f64>,
    pub pcie_replays: Option<f64>,
    /// The links that are up.
    pub nvlinks: Option<f64>,
    pub nvlink_transmit_bytes: Option<f64>,
    pub nvlink_receive_bytes: Option<f64>,
    /// Both ways, since the reading before.
    pub nvlink_bytes_per_second: Option<f64>,
    pub corrected_errors: Option<f64>,
    pub uncorrected_errors: Option<f64>,
    /// Over the GPU's life.
    pub corrected_remapped_rows: Option<f64>,
    pub uncorrected_remapped_rows: Option<f64>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    pub vgpu_licensed: Option<bool>,
}

/// NVML's bits for why the clocks are below their maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockReasons(pub u64);

impl ClockReasons {
    /// The name of each bit, from the lowest.
    pub const NAMES: [&str; 11] = [
        "idle",
        "clocks_setting",
        "sw_power_cap",
        "hw_slowdown",
        "sync_boost",
        "sw_thermal_slowdown",
        "hw_thermal_slowdown",
        "hw_power_brake_slowdown",
        "display_clock_setting",
        "board_limit",
        "reliability",
    ];

    /// Each reason's name, and whether it holds.
    pub fn each(self) -> impl Iterator<Item = (&'static str, bool)> {
        Self::NAMES.into_iter().enumerate().map(move |(bit, name)| (name, self.0 >> bit & 1 == 1))
    }

    /// The names of those that hold.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.each().filter_map(|(name, holds)| holds.then_some(name))
    }
}

/// The driver's reports of one kind of error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Xid {
    pub code: u32,
    pub count: u64,
    pub last_unix_nanos: u64,
}

/// A container that holds a device, whether or not it uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    pub namespace: Text,
    pub pod: Text,
    pub container: Text,
}
