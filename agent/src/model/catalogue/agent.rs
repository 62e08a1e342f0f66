//! The metrics of the aggregator's own health checks, sources and sinks.

use super::host::by_resource;
use crate::model::metric::{Group, Kind, Metric};
use crate::model::series::{Points, Row, Series, by};
use crate::model::snapshot::{AlarmKind, DeliveryCounts, FileStatus, Snapshot, SourceStatus};

metrics! { HEALTH, Health, Snapshot:
    ALARMS = "warpmeter.alarms", Gauge, "{alarm}", "Alarms of one kind that hold now.",
        |snapshot| alarms(snapshot);
    PRESSURE_LEVEL = "system.pressure.level", Gauge, "", "0 for LOW, 1 for MOD, 2 for HIGH and 3 for CRITICAL.",
        |snapshot| by_resource(&snapshot.host, |pressure| pressure.level as u64);
}

metrics! { SOURCE, Source, SourceStatus:
    SOURCE_UP = "warpmeter.source.up", Gauge, "", "1 if the source's latest attempt had no failure, and otherwise 0.",
        |source| source.up;
    SOURCE_FAILURES = "warpmeter.source.failures", Counter, "{failure}",
        "Readings that failed or were impossible, and processes that were turned away.",
        |source| source.failures;
    SOURCE_AGE = "warpmeter.source.age", Gauge, "s", "Time since the source last answered.",
        |source| source.age_seconds;
    SOURCE_DURATION = "warpmeter.source.duration", Gauge, "s", "Time that its latest attempt took.",
        |source| source.duration_seconds;
}

metrics! { FILE, Source, FileStatus:
    FILE_UP = "warpmeter.file.up", Gauge, "",
        "0 while a CSV, a recording or the anomaly logs fail, hang or are behind, and otherwise 1.",
        |file| file.up;
    FILE_LOST = "warpmeter.file.lost", Counter, "{item}", "Rows, snapshots or entries that were left out of it.",
        |file| file.lost;
}

metrics! { DELIVERIES, Source, DeliveryCounts:
    OTLP_POINTS = "warpmeter.otlp.points", Counter, "{point}",
        "Points that the OTLP receiver accepted or rejected, or that were dropped for want of room.",
        |counts| by(
            "warpmeter.otlp.outcome",
            [("accepted", counts.accepted), ("rejected", counts.rejected), ("dropped", counts.dropped)]);
}

fn alarms(snapshot: &Snapshot) -> Option<impl Points> {
    // Only an aggregator that follows processes evaluates health.
    snapshot.source(SourceStatus::PROCESSES)?;
    let count = |kind| snapshot.alarms.iter().filter(|alarm| alarm.kind == kind).count() as u64;
    Some(by("warpmeter.alarm", AlarmKind::ALL.map(|(kind, name)| (name, count(kind)))))
}
