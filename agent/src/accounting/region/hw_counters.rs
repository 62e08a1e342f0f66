//! A region's windows of hardware counters.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use warpmeter_proto::{Reader, Windows};

use super::{MAX_PHRASE, Region};
use crate::accounting::hw_counters::{self, Period};
use crate::format::names;
use crate::model::cumulative::{Sum, Sums};
use crate::model::snapshot::{DeviceWindows, HardwareCounters, seconds};

/// After this many seconds of GPU time without a window, as in a pause, the last rates no longer stand for the work.
const STALE_SECONDS: f64 = 1800.0;
/// Reading a note allocates, so one that was read is kept for this long, unless a new window arrives.
const NOTE_LIFETIME: Duration = Duration::from_secs(60);

/// The windows that have been accumulated, and the GPU time that they saw.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct WindowsCheckpoint {
    count: u64,
    seen_nanos: u64,
}

impl From<[u64; 2]> for WindowsCheckpoint {
    fn from([count, seen_nanos]: [u64; 2]) -> Self {
        Self { count, seen_nanos }
    }
}

impl From<WindowsCheckpoint> for [u64; 2] {
    fn from(it: WindowsCheckpoint) -> Self {
        [it.count, it.seen_nanos]
    }
}

/// The windows on one device.
#[derive(Debug, Default)]
pub(super) struct WindowsCopy {
    latest: Option<Windows>,
    pub checkpoint: WindowsCheckpoint,
    /// The GPU time since a window was last accumulated.
    unseen_seconds: f64,
}

impl WindowsCopy {
    pub fn report(&self) -> Option<DeviceWindows> {
        let Windows { count, seen_nanos, recent, .. } = self.latest?;
        Some(DeviceWindows { count, seen_seconds: seconds(seen_nanos as f64), recent: recent.into() })
    }

    fn whole_life(&self, gpu_seconds: f64) -> Period {
        Period {
            rates: self.latest.map(|it| it.overall.into()),
            error: self.latest.and_then(|it| it.error),
            ..Period::between(None, self.report(), gpu_seconds)
        }
    }

    /// Returns what to add to the counters for the GPU time in `added`.
    pub fn advance(&mut self, added: &Sums) -> Sums {
        let mut sums = Sums::default();
        let Some(Windows { count, seen_nanos, recent, .. }) = self.latest else { return sums };
        let windows = count.saturating_sub(self.checkpoint.count);
        let seen = seen_nanos.saturating_sub(self.checkpoint.seen_nanos);
        self.checkpoint.count += windows;
        self.checkpoint.seen_nanos += seen;
        let time = added[Sum::Time].unwrap_or(0.0);
        self.unseen_seconds = if windows > 0 { 0.0 } else { self.unseen_seconds + time };
        let time = if self.unseen_seconds > STALE_SECONDS { 0.0 } else { time };
        for (sum, amount) in [
            (Sum::HwWindows, windows as f64),
            (Sum::HwSeenTime, seconds(seen as f64)),
            (Sum::HwTime, time),
            (Sum::HwWarpInstructions, time * recent.warp_instructions),
            (Sum::HwThreadInstructions, time * recent.thread_instructions),
            (Sum::HwSectors, time * recent.sectors),
            (Sum::HwOccupiedTime, time * recent.occupancy),
        ] {
            sums[sum] = Some(amount);
        }
        sums
    }
}

impl Region {
    pub(super) fn read_windows(&mut self, reader: &Reader) {
        let mut has_news = false;
        for (index, device) in self.devices.iter_mut().enumerate() {
            let Some((device, windows)) = device.as_mut().zip(reader.windows(index)) else { continue };
            has_news |= device.windows.latest.replace(windows) != Some(windows);
        }
        if has_news || self.windows_note.as_ref().is_none_or(|(_, read)| read.elapsed() >= NOTE_LIFETIME) {
            self.read_windows_note(reader);
        }
    }

    pub(super) fn read_windows_note(&mut self, reader: &Reader) {
        self.windows_note = reader.windows_note().map(|note| (names::cut(&note, MAX_PHRASE), Instant::now()));
    }

    /// Whether it gets the windows that it was asked for. `None` if it never was.
    pub fn gets_windows(&self) -> Option<bool> {
        let has_any = self.devices.iter().flatten().any(|device| device.windows.latest.is_some());
        (has_any || self.windows_note.is_some()).then_some(self.windows_note.is_none())
    }

    pub(super) fn hardware_counters(&self, wall_seconds: f64) -> Option<HardwareCounters> {
        let mut times = vec![0.0; self.devices.len()];
        if !self.time_is_unknown() {
            self.launched().for_each(|k| times[k.record.device] += seconds(k.estimate.nanos().unwrap_or(0) as f64));
        }
        let devices = self.devices.iter().zip(times);
        let devices = devices.filter_map(|(device, time)| Some(device.as_ref()?.windows.whole_life(time)));
        hw_counters::estimate(
            &Vec::from_iter(devices),
            wall_seconds,
            self.windows_note.as_ref().map(|(note, _)| &**note),
        )
    }
}
