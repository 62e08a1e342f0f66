//! Estimates a process's totals from windows of hardware counters, with a ratio estimator: the counts for each second
//! of GPU time that the windows saw, times all its GPU time.

use crate::format::numbers::whole_percent;
use crate::model::ratios::{ratio, share};
use crate::model::snapshot::{DeviceWindows, HardwareCounters, Rates};

/// There are no totals until devices with this share of the GPU time have had a window.
const MIN_RATED_SHARE: f64 = 0.95;

/// A part of a process's life on one device.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub gpu_seconds: f64,
    /// The windows that ended in it, and the GPU time inside them.
    pub windows: u64,
    pub seen_seconds: f64,
    pub rates: Option<Rates>,
    /// One standard error of the rate of warp instructions, as a share of it.
    pub error: Option<f64>,
}

impl Period {
    /// The time between two readings, at the latest rates.
    pub fn between(before: Option<DeviceWindows>, now: Option<DeviceWindows>, gpu_seconds: f64) -> Self {
        let (rates, before, now) = (now.map(|it| it.recent), before.unwrap_or_default(), now.unwrap_or_default());
        let seen_seconds = (now.seen_seconds - before.seen_seconds).max(0.0);
        Self { gpu_seconds, windows: now.count.saturating_sub(before.count), seen_seconds, rates, error: None }
    }
}

/// `None` if there is nothing to tell: no window ever, and no `note` on why not.
pub fn estimate(devices: &[Period], wall_seconds: f64, note: Option<&str>) -> Option<HardwareCounters> {
    let rated = || devices.iter().filter_map(|period| Some((period, period.rates?)));
    if rated().next().is_none() && note.is_none() {
        return None;
    }
    let total = |pick: fn(Rates) -> f64| rated().map(|(it, rates)| pick(rates) * it.gpu_seconds).sum::<f64>();
    let (time, rated_time) = (devices.iter().map(|it| it.gpu_seconds).sum(), total(|_| 1.0));
    let seen = HardwareCounters {
        windows: devices.iter().map(|it| it.windows).fold(0, u64::saturating_add),
        seen_share: share(devices.iter().map(|it| it.seen_seconds).sum(), time),
        not_counted: note.map(str::to_owned),
        ..HardwareCounters::default()
    };
    let why_not = match share(rated_time, time) {
        Some(MIN_RATED_SHARE..) => None,
        Some(part) => Some(format!("GPUs with {} of the GPU time have had no window", whole_percent(1.0 - part))),
        None => Some("no GPU time was measured, and the windows' rates are for each second of it".to_owned()),
    };
    if why_not.is_some() {
        return Some(HardwareCounters { not_counted: seen.not_counted.or(why_not), ..seen });
    }
    let warp_instructions = total(|rates| rates.warp_instructions);
    let errors = rated().map(|(it, rates)| Some(it.error? * rates.warp_instructions * it.gpu_seconds));
    Some(HardwareCounters {
        warp_instructions: Some(warp_instructions.round() as u64),
        warp_instructions_error: errors.reduce(|a, b| Some(a?.hypot(b?))).flatten(),
        thread_instructions: Some(total(|rates| rates.thread_instructions).round() as u64),
        sectors: Some(total(|rates| rates.sectors).round() as u64),
        instructions_per_second: ratio(warp_instructions, wall_seconds),
        occupancy: share(total(|rates| rates.occupancy), rated_time),
        ..seen
    })
}
