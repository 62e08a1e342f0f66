//! What windows of hardware counters say of a process. None of it is in the figures that twins give.

use serde::{Deserialize, Serialize};

/// Estimates over all of a process's kernels, NVIDIA's included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HardwareCounters {
    pub windows: u64,
    /// The share of the GPU time that was inside them.
    pub seen_share: Option<f64>,
    pub warp_instructions: Option<u64>,
    /// One standard error.
    pub warp_instructions_error: Option<f64>,
    pub thread_instructions: Option<u64>,
    pub sectors: Option<u64>,
    pub instructions_per_second: Option<f64>,
    pub occupancy: Option<f64>,
    /// Why there are no estimates, or no new windows.
    pub not_counted: Option<String>,
}

/// A process's windows on one device, from which an interval's estimates follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceWindows {
    pub count: u64,
    /// The GPU time inside them.
    pub seen_seconds: f64,
    /// Over the last few.
    pub recent: Rates,
}

/// Counts for each second of GPU time, and the achieved occupancy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rates {
    pub warp_instructions: f64,
    pub thread_instructions: f64,
    pub sectors: f64,
    pub occupancy: f64,
}

impl From<warpmeter_proto::Rates> for Rates {
    fn from(rates: warpmeter_proto::Rates) -> Self {
        let warpmeter_proto::Rates { warp_instructions, thread_instructions, sectors, occupancy } = rates;
        Self { warp_instructions, thread_instructions, sectors, occupancy }
    }
}
