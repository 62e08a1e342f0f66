//! Whether a GPU's clocks are what its load calls for.
//!
//! Each reading gets a verdict. A leaky integrator gives hysteresis: THROTTLED or LOCKED begins once the evidence for
//! it has reached `sustained_seconds`, and ends once that has drained to zero.

use std::time::Duration;

use crate::model::snapshot::{ClockState, Device, latest};
use crate::model::thresholds::Thresholds;

// These four are masks of NVML's clock event reasons.
const IDLE: u64 = 0x1;
/// Application or locked clocks, and the display's clock.
const SETTINGS: u64 = 0x2 | 0x100;
const POWER_CAP: u64 = 0x4;
/// The hardware's slowdown, both thermal slowdowns, and the power brake.
const FAULTS: u64 = 0x8 | 0x20 | 0x40 | 0x80;
/// Compute work runs in P0 to P2.
const MAX_WORKING_STATE: u32 = 2;

/// What one reading says, taken alone.
fn verdict(device: &Device, limits: &Thresholds) -> Option<ClockState> {
    let sensors = &device.sensors;
    let (percent, mhz) = (latest(device.utilization)? * 100.0, sensors.graphics_clock_mhz?);
    let has = |bits: u64| sensors.clock_reasons.is_some_and(|reasons| reasons.0 & bits != 0);
    let saves_power = has(IDLE) || sensors.performance_state.is_some_and(|state| state > MAX_WORKING_STATE);
    let min_load = if saves_power && !has(FAULTS) { limits.heavy_load_percent } else { limits.load_percent };
    let below = |part: Option<f64>, whole: Option<f64>, percent: f64| {
        part.zip(whole).is_some_and(|(part, whole)| part * 100.0 < whole * percent)
    };
    let clock_below = |percent| below(Some(mhz), sensors.max_graphics_clock_mhz, percent);
    let is_gb10 = device.unified_memory && device.name.as_ref().is_some_and(|name| name.contains("GB10"));
    // Small cards run at half their maximum when they draw all that they may.
    let capped =
        has(POWER_CAP) && !below(latest(device.power_watts), sensors.power_limit_watts, limits.capped_power_percent);
    let lowered = below(sensors.power_limit_watts, sensors.default_power_limit_watts, limits.locked_percent);
    let is_set = has(SETTINGS)
        || capped && lowered
        || below(sensors.application_clock_mhz, sensors.default_application_clock_mhz, limits.locked_percent);
    let is_low =
        if is_gb10 { mhz < limits.gb10_low_clock_mhz } else { !capped && clock_below(limits.low_clock_percent) };
    Some(if percent < min_load {
        ClockState::Idle
    } else if has(FAULTS) {
        ClockState::Throttled
    } else if is_set && clock_below(limits.locked_percent) {
        ClockState::Locked
    } else if is_low {
        ClockState::Throttled
    } else {
        ClockState::Pass
    })
}

/// The verdict on one reading.
#[derive(Clone, Copy, Debug, Default)]
struct Verdict {
    /// How many readings there had been.
    number: u64,
    at: Duration,
    state: Option<ClockState>,
}

/// One GPU's state. Times are since the aggregator started.
#[derive(Debug, Default)]
pub struct ClockEvaluator {
    state: Option<ClockState>,
    last: Verdict,
    /// Grows between bad readings and shrinks before others, so a fault that comes and goes adds up.
    evidence: f64,
    throttled: Duration,
    locked: Duration,
}

impl ClockEvaluator {
    pub fn evaluate(&mut self, device: &mut Device, limits: &Thresholds, now: Duration) {
        let (number, verdict) = (device.utilization.map_or(0, |reading| reading.readings), verdict(device, limits));
        if number != self.last.number || verdict != self.last.state {
            let earlier = std::mem::replace(&mut self.last, Verdict { number, at: now, state: verdict });
            self.advance(earlier.state, verdict, now.saturating_sub(earlier.at), limits.sustained_seconds);
        }
        device.clock_state = self.state;
        (device.throttled_seconds, device.locked_seconds) = (self.throttled.as_secs_f64(), self.locked.as_secs_f64());
    }

    fn advance(&mut self, earlier: Option<ClockState>, verdict: Option<ClockState>, passed: Duration, needed: f64) {
        match self.state {
            Some(ClockState::Throttled) => self.throttled += passed,
            Some(ClockState::Locked) => self.locked += passed,
            _ => {}
        }
        let is_bad = |state| matches!(state, Some(ClockState::Throttled | ClockState::Locked));
        let change = match (is_bad(earlier), is_bad(verdict)) {
            (true, true) => passed.as_secs_f64(),
            (false, true) => 0.0,
            (_, false) => -passed.as_secs_f64(),
        };
        self.evidence = if verdict.is_none() { 0.0 } else { (self.evidence + change).clamp(0.0, needed) };
        let holds = match (is_bad(self.state), is_bad(verdict)) {
            (false, false) => true,
            (true, false) => self.evidence == 0.0,
            (false, true) => self.evidence >= needed,
            (true, true) => earlier == verdict,
        };
        if holds {
            self.state = verdict;
        }
    }
}
