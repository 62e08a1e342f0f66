//! The processes on one device. NVML's lists of them are known to hold junk.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::nvmlProcessUtilizationSample_t;

use super::cached::CachedReading;
use super::calls::{Code, Handle, Users, WIDEST_PROCESS};
use super::checked::Checked;
use crate::config::Scope;
use crate::model::snapshot::{Text, unix_nanos};

/// Linux gives no larger PID.
const PIDS: RangeInclusive<u32> = 1..=1 << 22;
/// The driver samples a few times a second, so a shorter time could hold no sample of a busy process.
const MIN_SAMPLING: Duration = Duration::from_millis(900);

/// A process on a device.
#[derive(Clone, Debug)]
pub struct Listed {
    pub device: Text,
    pub pid: u32,
    pub bytes: Option<u64>,
    pub utilization: Option<f64>,
    pub graphics: bool,
}

#[derive(Debug, Default)]
pub struct UserList {
    words: Vec<[u64; WIDEST_PROCESS]>,
    /// The latest samples, by PID, and how many they are. `None` if there is no telling who is busy.
    samples: Vec<nvmlProcessUtilizationSample_t>,
    believable: Option<usize>,
    sampled: Option<Instant>,
    /// Those that were listed then, in order.
    sampled_pids: Vec<u32>,
    last_micros: u64,
    /// Whether it has any under MPS, or any that draw.
    has_others: CachedReading<bool>,
}

impl UserList {
    /// Adds the device's processes to `all`. None can hold more than `most_bytes`.
    pub fn read(
        &mut self,
        (handle, device): (Handle, &Text),
        (scope, period): (Scope, Duration),
        most_bytes: Option<u64>,
        checked: &mut Checked<'_>,
        all: &mut Vec<Listed>,
    ) {
        let first = all.len();
        let mut list = |users| {
            let listed = handle.processes(users, &mut self.words);
            let count = match users {
                Users::Compute => checked.known("processes", listed),
                _ => listed.ok(),
            };
            let graphics = matches!(users, Users::Graphics);
            all.extend(entries(self.words.as_flattened(), count.unwrap_or(0)).map(|(pid, bytes)| {
                let bytes =
                    Some(bytes).filter(|bytes| *bytes < 1 << 60 && most_bytes.is_none_or(|most| *bytes <= most));
                Listed { device: device.clone(), pid, bytes, utilization: None, graphics }
            }));
            count.is_some_and(|count| count > 0)
        };
        list(Users::Compute);
        if scope == Scope::Full {
            self.has_others.get(period, |any| any, || list(Users::Shared) | list(Users::Graphics));
        }
        // A process in two lists is a compute process.
        all[first..].sort_unstable_by_key(|listed| (listed.pid, listed.graphics));
        all.dedup_by(|a, b| a.pid == b.pid && a.device == b.device);

        if scope == Scope::Full && first < all.len() {
            let has_new = all[first..].iter().any(|listed| self.sampled_pids.binary_search(&listed.pid).is_err());
            let gap = if has_new { MIN_SAMPLING } else { period.max(MIN_SAMPLING) };
            if self.sampled.is_none_or(|sampled| sampled.elapsed() >= gap) {
                self.sampled_pids.clear();
                self.sampled_pids.extend(all[first..].iter().map(|listed| listed.pid));
                self.sample(handle, checked);
            }
            all[first..].iter_mut().for_each(|listed| listed.utilization = self.utilization(listed.pid));
        }
    }

    fn sample(&mut self, handle: Handle, checked: &mut Checked<'_>) {
        // The clock may have been set back.
        let since = self.last_micros.min(unix_nanos() / 1000);
        self.sampled = Some(Instant::now());
        let count = match handle.process_samples(since, &mut self.samples) {
            Err(Code::NOT_FOUND) => Some(0),
            count => checked.permitted("process utilisation", count),
        };
        let (mut kept, latest) = (0, unix_nanos() / 1000 + 1_000_000);
        for index in 0..count.unwrap_or(0) {
            let mut sample = self.samples[index];
            if !PIDS.contains(&sample.pid) {
                continue;
            } else if (since + 1..=latest).contains(&sample.timeStamp) {
                self.last_micros = self.last_micros.max(sample.timeStamp);
                checked.ratio("process utilisation", Ok(sample.smUtil));
            } else {
                // Its process was listed, and so cannot be taken for idle.
                sample.smUtil = u32::MAX;
            }
            self.samples[kept] = sample;
            kept += 1;
        }
        self.samples[..kept].sort_unstable_by_key(|sample| sample.pid);
        self.believable = count.map(|_| kept);
    }

    /// The driver lists only processes that were busy.
    fn utilization(&self, pid: u32) -> Option<f64> {
        let all = &self.samples[..self.believable?];
        let own = &all[all.partition_point(|sample| sample.pid < pid)..all.partition_point(|sample| sample.pid <= pid)];
        let percents = own.iter().map(|sample| (sample.smUtil <= 100).then_some(sample.smUtil));
        Some(f64::from(percents.sum::<Option<u32>>()?) / 100.0 / own.len().max(1) as f64)
    }
}

/// Each entry's PID and bytes. The width of an entry is the one at which all PIDs are possible.
fn entries(words: &[u64], count: usize) -> impl Iterator<Item = (u32, u64)> {
    let at = move |width: usize| words.chunks_exact(width).take(count).map(|entry| (entry[0] as u32, entry[1]));
    let fits = |width: &usize| at(*width).all(|(pid, _)| PIDS.contains(&pid));
    let usual = WIDEST_PROCESS - 1;
    at([usual, WIDEST_PROCESS].into_iter().find(fits).unwrap_or(usual)).filter(|(pid, _)| PIDS.contains(pid))
}
