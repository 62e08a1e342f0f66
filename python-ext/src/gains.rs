//! What processes have added, with each sum under its metric's name.

use serde_json::{Map, Value, json};
use warpmeter::model::catalogue::{HW_SUMS, process_sums};
use warpmeter::model::cumulative::{DeviceCounters, ProcessCounters, Sum};

pub fn to_json(gains: &[ProcessCounters]) -> String {
    let process = |gain: &ProcessCounters| {
        json!({
            "instance": gain.instance,
            "pid": gain.pid,
            "name": gain.name,
            "running": gain.running,
            "started_unix_nanos": gain.started_unix_nanos,
            "wall_seconds": gain.wall_seconds,
            "overhead_seconds": gain.overhead_seconds,
            "unlisted_launches": gain.unlisted_launches,
            "opaque_graph_launches": gain.opaque_graph_launches,
            "devices": Vec::from_iter(gain.devices.iter().map(device)),
        })
        .to_string()
    };
    format!("[{}]", Vec::from_iter(gains.iter().map(process)).join(","))
}

fn device(gain: &DeviceCounters) -> Value {
    let exported = process_sums().chain(HW_SUMS).map(|row| (row.sum, row.name));
    let sums = exported.chain([(Sum::TimelyInstructions, "timely_instructions")]);
    let sums: Map<_, _> = sums.filter_map(|(sum, name)| Some((name.to_owned(), gain.sums[sum]?.into()))).collect();
    json!({"device": gain.usage.device, "memory_bytes": gain.usage.memory_bytes, "sums": sums})
}
