//! A region's windows of hardware counters.

use warpmeter_proto::{Reader, Windows};

use super::{MAX_PHRASE, Region};
use crate::names;
use crate::snapshot::{DeviceWindows, HardwareCounters, seconds};
use crate::windows::{self, Stretch};

/// Those on one device.
#[derive(Debug, Default)]
pub(super) struct WindowsCopy {
    latest: Option<Windows>,
}

impl WindowsCopy {
    pub fn report(&self) -> Option<DeviceWindows> {
        let Windows { count, seen_nanos, recent, .. } = self.latest?;
        Some(DeviceWindows { count, seen_seconds: seconds(seen_nanos as f64), recent: recent.into() })
    }

    fn whole_life(&self, gpu_seconds: f64) -> Stretch {
        Stretch {
            rates: self.latest.map(|it| it.overall.into()),
            error: self.latest.and_then(|it| it.error),
            ..Stretch::between(None, self.report(), gpu_seconds)
        }
    }
}

impl Region {
    pub(super) fn read_windows(&mut self, reader: &Reader) {
        for (index, device) in self.devices.iter_mut().enumerate() {
            let Some(device) = device else { continue };
            device.windows.latest = reader.windows(index).or(device.windows.latest);
        }
        self.windows_note = reader.windows_note().map(|note| names::cut(&note, MAX_PHRASE));
    }

    pub(super) fn hardware_counters(&self, wall_seconds: f64) -> Option<HardwareCounters> {
        let mut times = vec![0.0; self.devices.len()];
        if !self.time_is_unknown() {
            self.launched().for_each(|k| times[k.record.device] += seconds(k.estimate.nanos().unwrap_or(0) as f64));
        }
        let devices = self.devices.iter().zip(times);
        let devices = devices.filter_map(|(device, time)| Some(device.as_ref()?.windows.whole_life(time)));
        windows::estimate(&Vec::from_iter(devices), wall_seconds, self.windows_note.as_deref())
    }
}
