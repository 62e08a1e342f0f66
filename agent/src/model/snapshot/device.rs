//! GPUs and MIG instances.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClockState, Health, Reading, Text};

/// Hosts are often a generation behind their GPUs, but a faster link that works at or below this one has a fault.
pub const FAULTY_PCIE_GENERATION: u32 = 2;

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
    /// As 90 for 9.0.
    pub compute_capability: Option<u32>,
    /// The GPU instance's, as `1g.10gb`.
    pub mig_profile: Option<Text>,
    /// The GPU instance's number.
    pub mig_id: Option<u32>,
    /// The compute instance's number, where several share the GPU instance. Only the first has its memory figures.
    pub mig_compute_id: Option<u32>,
    /// It is a GPU in MIG mode.
    pub mig_mode: bool,
    /// It is passed through to this virtual machine, or is a vGPU.
    pub virtualized: bool,
    pub state: DeviceState,
    /// A MIG instance has its GPU's. `None` while nothing is known against it, but it cannot be called ok either.
    pub health: Option<Health>,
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
    /// The same since the aggregator started. A report of a run gives this as its `activity`.
    #[serde(skip)]
    pub mean_activity: Activity,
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

impl Device {
    /// As `3`, or `3.1` for a MIG instance, or `3.1.0` for a compute instance that shares one.
    pub fn number(&self) -> String {
        let parts = [Some(self.index), self.mig_id, self.mig_compute_id];
        Vec::from_iter(parts.into_iter().flatten().map(|part| part.to_string())).join(".")
    }

    /// How many warps a multiprocessor holds, as the CUDA programming guide lists them.
    pub fn warps_per_multiprocessor(&self) -> u32 {
        match self.compute_capability {
            Some(75) => 32,
            Some(86..=89 | 110..) => 48,
            _ => 64,
        }
    }

    /// Whether its name has this word, in any case.
    pub fn is_called(&self, word: &str) -> bool {
        let name = self.name.as_deref().unwrap_or_default();
        name.split(|c: char| !c.is_alphanumeric()).any(|part| part.eq_ignore_ascii_case(word))
    }
}

/// The status of its verdict if it answers, and otherwise why it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceState {
    #[default]
    Ok,
    Degraded,
    Failed,
    /// It has fallen off the bus, needs a reset, or fails every reading.
    Lost,
    /// It sleeps to save power, and reading it would wake it.
    Suspended,
    /// A call into the driver has not returned, so nothing is known of it.
    Silent,
    /// `warpmeter release` has made the aggregator let go of the driver.
    Released,
}

impl DeviceState {
    pub fn answers(self) -> bool {
        matches!(self, Self::Ok | Self::Degraded | Self::Failed)
    }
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
    /// An estimate of the share of the tensor peak: the activity, times the clock's share of its maximum.
    pub tensor_utilization: Option<f64>,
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
    /// The most that both the card and its slot can do. Where the slot is hidden, the most that the link has done.
    pub max_pcie_generation: Option<f64>,
    pub max_pcie_lanes: Option<f64>,
    pub pcie_replays: Option<f64>,
    /// The links that are up.
    pub nvlinks: Option<f64>,
    /// The links that it has, up or down.
    pub nvlink_ports: Option<f64>,
    /// Its links end in an NVSwitch.
    pub nvswitch: Option<bool>,
    pub nvlink_fabric: Option<FabricState>,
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
    /// Over the GPU's life. Before Ampere, pages are retired in place of remapping rows.
    pub corrected_retired_pages: Option<f64>,
    pub uncorrected_retired_pages: Option<f64>,
    pub retirement_pending: Option<bool>,
    /// A spare memory channel or TPC waits for a reset to be put to use.
    pub repair_pending: Option<bool>,
    pub sram_threshold_exceeded: Option<bool>,
    /// The calls for its ECC errors or remapped rows once worked, and now keep failing.
    pub memory_health_unreadable: bool,
    pub recovery_action: Option<RecoveryAction>,
    pub vgpu_licensed: Option<bool>,
}

/// How far a GPU's registration with its NVLink fabric has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FabricState {
    Joining,
    Joined,
    Failed,
}

/// What the driver says that a GPU needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryAction {
    None,
    Reset,
    Reboot,
    DrainPeers,
    DrainAndReset,
    /// One that a later driver has added.
    Other,
}

/// NVML's bits for why the clocks are below their maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockReasons(pub u64);

impl ClockReasons {
    pub const IDLE: u64 = 0x1;
    /// Application or locked clocks, and the display's clock.
    pub const SETTINGS: u64 = 0x2 | 0x100;
    pub const POWER_CAP: u64 = 0x4;
    /// The hardware's slowdown, both thermal slowdowns, and the power brake.
    pub const SLOWDOWNS: u64 = 0x8 | 0x20 | 0x40 | 0x80;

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

    /// Whether any of these bits is set.
    pub fn has(self, bits: u64) -> bool {
        self.0 & bits != 0
    }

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
    /// This and its time are 0 for one that only an earlier agent has seen.
    pub count: u64,
    pub last_unix_nanos: u64,
    /// The GPU may have been reset since then, as during a release, so it no longer counts in the verdict.
    pub cleared: bool,
}

/// A container that holds a device, whether or not it uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    pub namespace: Text,
    pub pod: Text,
    pub container: Text,
}
