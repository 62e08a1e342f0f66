//! Processes' deltas as JSON for `Monitor.gains`, with each sum under its metric's name.

use serde_json::{Map, Value, json};
use warpmeter::model::catalogue::{HW_SUMS, process_sums};
use warpmeter::model::cumulative::{DeviceCounters, ProcessCounters, Sum};
use warpmeter::model::snapshot::{IdleCauses, TimeSplit};
use warpmeter_proto::{CopyKind, FlopType};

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
    let timely = [
        (Sum::TimelyInstructions, "timely_instructions"),
        (Sum::TimelyFlops, "timely_flops"),
        (Sum::TimelyTensorTime, "timely_tensor_time"),
    ];
    let named = exported.chain(timely).map(|(sum, name)| (sum, name.to_owned()));
    let by_type = FlopType::ALL.map(|kind| (Sum::Flops(kind), format!("flops.{}", kind.name())));
    let by_copy = CopyKind::ALL.map(|kind| (Sum::CopiedBytes(kind), format!("copied_bytes.{}", copy_name(kind))));
    let by_verdict = Sum::BY_VERDICT.map(|(sum, _, name)| (sum, format!("verdict_time.{name}")));
    let all = named.chain(by_type).chain(wall_time()).chain(by_verdict).chain(by_copy);
    let mut sums: Map<_, _> = all.filter_map(|(sum, name)| Some((name, delta.sums[sum]?.into()))).collect();
    sums.extend(delta.sums.flops().map(|flops| ("flops".to_owned(), flops.into())));
    json!({"device": delta.usage.device, "memory_bytes": delta.usage.memory_bytes, "sums": sums})
}

/// The sums that add up to the sampled wall time.
fn wall_time() -> impl Iterator<Item = (Sum, String)> {
    let activities = TimeSplit::default().parts().map(|(activity, _)| format!("wall_time.{activity}"));
    let causes = IdleCauses::default().parts().map(|(cause, _)| format!("wall_time.idle.{cause}"));
    Sum::ACTIVITIES.into_iter().zip(activities).chain(Sum::IDLE_CAUSES.into_iter().zip(causes))
}

fn copy_name(kind: CopyKind) -> String {
    match kind.names() {
        (direction, Some(host_memory)) => format!("{direction}.{host_memory}"),
        (direction, None) => direction.to_owned(),
    }
}
