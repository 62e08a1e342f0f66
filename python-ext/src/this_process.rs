//! Finds this process among an aggregator's.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use warpmeter::model::snapshot::{Process, Snapshot};
use warpmeter_proto::Reader;

const NAME: &str = "/memfd:warpmeter";

/// The start that the library has written in our region. `None` without the library, or before the first launch.
pub fn started_unix_nanos() -> Option<u64> {
    // An embedded aggregator maps other processes' regions too, but cannot write them.
    let maps = String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).into_owned();
    let inode: u64 = maps.lines().filter(|line| line.contains(NAME)).find_map(|line| {
        let mut fields = line.split_whitespace();
        fields.nth(1).filter(|mode| *mode == "rw-s").and(fields.nth(2))?.parse().ok()
    })?;
    let mut files = fs::read_dir("/proc/self/fd").ok()?.flatten().map(|file| file.path());
    let region = files.find(|file| {
        let is_a_region = file.read_link().is_ok_and(|name| name.to_string_lossy().starts_with(NAME));
        is_a_region && file.metadata().is_ok_and(|found| found.ino() == inode)
    })?;
    Some(Reader::open(File::open(region).ok()?).ok()?.process().started_unix_nanos)
}

/// An agent in another PID namespace knows us by another PID, so the start comes first.
pub fn instance(snapshot: &Snapshot, started_unix_nanos: u64) -> Option<u64> {
    let by_start = snapshot.counters.iter().find(|it| it.running && it.started_unix_nanos == started_unix_nanos);
    // Counters begin again under an agent that has restarted.
    let age = snapshot.unix_nanos.saturating_sub(started_unix_nanos) as f64 / 1e9;
    let is_alike =
        |it: &&Process| it.running && it.pid == Some(std::process::id()) && (it.wall_seconds - age).abs() < 2.0;
    by_start.map(|it| it.instance).or_else(|| Some(snapshot.processes.iter().find(is_alike)?.instance))
}
