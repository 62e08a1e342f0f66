//! Processes' deltas as JSON for `Monitor.gains`, with each sum under its metric's name.

use serde_json::{Map, Value, json};
use warpmeter::model::catalogue::{HW_SUMS, process_sums};
use warpmeter::model::cumulative::{DeviceCounters, ProcessCounters, Sum};

pub fn to_json(deltas: &[ProcessCounters]) -> String {
    let process = |delta: &ProcessCounters| {
        json!({
            "instance": delta.instance,
            "pid": delta.pid,
            "name": delta.name,
            "running": delta.running,
            "started_unix_nanos": delta.started_unix_nanos,
            "wall_seconds": delta.wall_seconds,
            "overhead_seconds": delta.overhead_seconds,
            "unlisted_launches": delta.unlisted_launches,
            "opaque_graph_launches": delta.opaque_graph_launches,
            "devices": Vec::from_iter(delta.devices.iter().map(device)),
        })
        .to_string()
    };
    format!("[{}]", Vec::from_iter(deltas.iter().map(process)).join(","))
}

fn device(delta: &DeviceCounters) -> Value {
    let exported = process_sums().chain(HW_SUMS).map(|row| (row.sum, row.name));
    let sums = exported.chain([(Sum::TimelyInstructions, "timely_instructions")]);
    let sums: Map<_, _> = sums.filter_map(|(sum, name)| Some((name.to_owned(), delta.sums[sum]?.into()))).collect();
    json!({"device": delta.usage.device, "memory_bytes": delta.usage.memory_bytes, "sums": sums})
}
