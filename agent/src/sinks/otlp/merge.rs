//! Without PIDs, the processes of one name and workload are one series.

use std::collections::hash_map::{Entry, HashMap};

use super::sample::Sample;
use crate::model::catalogue as c;
use crate::model::cumulative::{DeviceCounters, ProcessCounters, Sum};
use crate::model::metric::Kind;

/// The attributes that tell one process from the next.
pub const PER_PROCESS: [&str; 3] = ["process.pid", "process.gpu.instance", "process.gpu.nvml_pid"];

/// Adds up gains over `seconds`, so that each ratio is one of sums.
pub fn processes(gains: Vec<ProcessCounters>, seconds: f64) -> Vec<ProcessCounters> {
    let (mut places, mut merged) = (HashMap::new(), Vec::<ProcessCounters>::new());
    for gain in gains {
        let place = *places.entry((gain.name.clone(), gain.workload.clone())).or_insert(merged.len());
        if place == merged.len() {
            let (name, workload) = (gain.name.clone(), gain.workload.clone());
            merged.push(ProcessCounters { name, workload, ..ProcessCounters::default() });
        }
        let all = &mut merged[place];
        all.wall_seconds += gain.wall_seconds;
        all.overhead_seconds += gain.overhead_seconds;
        all.unlisted_launches = all.unlisted_launches.saturating_add(gain.unlisted_launches);
        all.opaque_graph_launches = all.opaque_graph_launches.saturating_add(gain.opaque_graph_launches);
        all.gets_windows = all.gets_windows.into_iter().chain(gain.gets_windows).min();
        gain.devices.into_iter().for_each(|device| add_device(&mut all.devices, device, gain.running));
    }
    // Overhead is a share of all their wall times, and the rate of instructions is over the interval.
    for all in &mut merged {
        for device in &mut all.devices {
            let timely = &mut device.sums[Sum::TimelyInstructions];
            *timely = timely.map(|count| count * all.wall_seconds / seconds);
        }
    }
    merged
}

fn add_device(devices: &mut Vec<DeviceCounters>, mut gain: DeviceCounters, running: bool) {
    // Jobs that ran one after another never held their memory together.
    if !running {
        (gain.usage.memory_bytes, gain.usage.utilization) = (None, None);
    }
    let Some(all) = devices.iter_mut().find(|all| all.usage.device == gain.usage.device) else {
        return devices.push(gain);
    };
    all.usage.memory_bytes =
        all.usage.memory_bytes.into_iter().chain(gain.usage.memory_bytes).reduce(u64::saturating_add);
    all.usage.utilization = all.usage.utilization.into_iter().chain(gain.usage.utilization).reduce(add_shares);
    all.sums += gain.sums;
    all.rest += gain.rest;
    for row in gain.rows {
        match all.rows.iter_mut().find(|other| other.id == row.id) {
            Some(other) => other.sums += row.sums,
            None => all.rows.push(row),
        }
    }
}

fn add_shares(a: f64, b: f64) -> f64 {
    (a + b).min(1.0)
}

/// Joins samples of one series. Processes that only NVML lists still give such.
pub fn samples(samples: Vec<Sample>) -> Vec<Sample> {
    let (mut places, mut merged) = (HashMap::new(), Vec::<Sample>::new());
    for sample in samples {
        match places.entry(sample.key()) {
            Entry::Vacant(place) => {
                place.insert(merged.len());
                merged.push(sample);
            }
            Entry::Occupied(place) => {
                let all = &mut merged[*place.get()].value;
                *all = match sample.metric.kind {
                    Kind::Gauge if *sample.metric == c::PROCESS_UTILIZATION => add_shares(*all, sample.value),
                    // So `measured` is 0 if any of them is not.
                    Kind::Gauge => all.min(sample.value),
                    Kind::Counter | Kind::UpDownCounter => *all + sample.value,
                };
            }
        }
    }
    merged
}
