//! The GPU's performance monitor (GPM), which gives means between two samples of its counters.

use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::*;

use super::DevicePoll;
use super::calls::{Code, GpmSample, Handle, Result};
use super::validator::Validator;
use crate::model::ratios::{WeightedMean, ratio, share};
use crate::model::snapshot::Activity;

/// NVML asks for more than 100 ms between samples.
const MIN_GAP: Duration = Duration::from_millis(200);
/// Counters are not read at one instant, so a saturated unit can show a little over 100%.
const MAX_PERCENT: f64 = 101.0;
const METRICS: [u32; 7] = [
    nvmlGpmMetricId_t_NVML_GPM_METRIC_GRAPHICS_UTIL,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_UTIL,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_SM_OCCUPANCY,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_DRAM_BW_UTIL,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    nvmlGpmMetricId_t_NVML_GPM_METRIC_PCIE_RX_PER_SEC,
];

/// The weight of a clock's reading while the GPU is idle, against 1 while it is busy.
const IDLE_WEIGHT: f64 = 0.001;

/// Those of [`METRICS`], and then the tensor utilisation.
type Values = [Option<f64>; METRICS.len() + 1];

/// One reading of a GPU's clock over its maximum. It counts for as much as the GPU was busy, since only then do the
/// tensor cores work.
pub fn clock_share(gpu: &DevicePoll) -> WeightedMean {
    let clocks = gpu.device.sensors.graphics_clock_mhz.zip(gpu.device.sensors.max_graphics_clock_mhz);
    let weight = gpu.utilization.unwrap_or(1.0).max(IDLE_WEIGHT);
    WeightedMean::of([(clocks.and_then(|(now, most)| share(now, most)), Some(weight))])
}

/// A device's monitor, which is made when it is first read.
#[derive(Debug, Default)]
pub struct LazyMonitor {
    monitor: Option<Monitor>,
    is_unsupported: bool,
}

impl LazyMonitor {
    pub fn exists(&self) -> bool {
        self.monitor.is_some()
    }

    /// The means over all its readings.
    pub fn mean(&self) -> Activity {
        let means = self.monitor.as_ref().map(|monitor| monitor.sums.map(|(sum, seconds)| ratio(sum, seconds)));
        activity_of(means.unwrap_or_default())
    }

    /// As [`Monitor::read`]. `clock` is the GPU's present [`clock_share`].
    pub fn read(
        &mut self,
        gpu: &Handle,
        mig_id: Option<u32>,
        period: Duration,
        clock: WeightedMean,
        validator: &mut Validator<'_>,
    ) -> Activity {
        if self.monitor.is_none() && !self.is_unsupported {
            let made = Monitor::new(gpu);
            self.is_unsupported = made.as_ref().is_err_and(|code| !code.is_failure());
            self.monitor = validator.permitted("monitor", made);
        }
        let Some(monitor) = &mut self.monitor else { return Activity::default() };
        monitor.clock = monitor.clock.plus(clock);
        monitor.read(gpu, mig_id, period, validator)
    }
}

#[derive(Debug)]
struct Monitor {
    /// The earlier and the later.
    samples: [GpmSample; 2],
    sampled: Option<Instant>,
    /// The mean [`clock_share`] since the later sample.
    clock: WeightedMean,
    activity: Activity,
    /// For each of the [`Values`], its sum times the seconds that it held, and the sum of those seconds.
    sums: [(f64, f64); METRICS.len() + 1],
}

fn activity_of([engine, sm, occupancy, tensor, dram, transmitted, received, tensor_utilization]: Values) -> Activity {
    Activity {
        engine_activity: engine,
        sm_activity: sm,
        sm_occupancy: occupancy,
        tensor_activity: tensor,
        tensor_utilization,
        dram_activity: dram,
        pcie_transmit_bytes_per_second: transmitted,
        pcie_receive_bytes_per_second: received,
    }
}

impl Monitor {
    fn new(gpu: &Handle) -> Result<Self> {
        let samples = [GpmSample::new(gpu)?, GpmSample::new(gpu)?];
        let (clock, activity, sums) = Default::default();
        Ok(Self { samples, sampled: None, clock, activity, sums })
    }

    /// With a `mig_id`, that instance's share of the GPU is read. The first figures come soon, and later ones
    /// after each `period`, since working them out takes the driver milliseconds.
    fn read(&mut self, gpu: &Handle, mig_id: Option<u32>, period: Duration, validator: &mut Validator<'_>) -> Activity {
        let gap = if self.activity.sm_activity.is_some() { period.max(MIN_GAP) } else { MIN_GAP };
        if self.sampled.is_none_or(|sampled| sampled.elapsed() >= gap) {
            self.samples.swap(0, 1);
            let taken = validator.permitted("sample", self.samples[1].take(gpu, mig_id));
            let earlier = std::mem::replace(&mut self.sampled, taken.map(|()| Instant::now()));
            let values = taken.and(earlier).and_then(|_| self.compare(validator)).unwrap_or_default();
            let held = earlier.map_or(0.0, |earlier| earlier.elapsed().as_secs_f64());
            for (sums, value) in self.sums.iter_mut().zip(values) {
                *sums = value.map_or(*sums, |value| (sums.0 + value * held, sums.1 + held));
            }
            (self.activity, self.clock) = (activity_of(values), WeightedMean::default());
        }
        self.activity
    }

    fn compare(&self, validator: &mut Validator<'_>) -> Option<Values> {
        let values = validator.permitted("metrics", self.samples[1].since(&self.samples[0], METRICS))?;
        // With no cycle counted, a share is not a number.
        let [percents @ .., transmitted, received] =
            values.map(|value| if value.is_ok_and(f64::is_nan) { Err(Code::NOT_SUPPORTED) } else { value });
        let [engine, sm, occupancy, tensor, dram] =
            percents.map(|percent| Some(validator.within("activity", percent, MAX_PERCENT)?.min(100.0) / 100.0));
        let [transmitted, received] = [transmitted, received]
            .map(|mebibytes| Some(validator.within("PCIe", mebibytes, 1e7)? * f64::from(1 << 20)));
        // The activity is a share of cycles, and a GPU that is at its power limit has fewer of those.
        let tensor_utilization = tensor.map(|activity| activity * self.clock.value().unwrap_or(1.0));
        Some([engine, sm, occupancy, tensor, dram, transmitted, received, tensor_utilization])
    }
}
