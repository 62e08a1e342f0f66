//! `agent --record`, and the reader of what it writes.

use std::fs;

use warpmeter::model::snapshot::{Device, Process, Snapshot};
use warpmeter::sinks::record::{Reader, Writer};

use crate::WORK;
use crate::daemon::OFFER;
use crate::support::*;

fn last(sandbox: &Sandbox) -> Option<(usize, Snapshot)> {
    let mut reader = Reader::open(&sandbox.path("recording")).ok()?;
    let index = reader.len().checked_sub(1)?;
    Some((index, reader.read(index).unwrap()))
}

#[test]
fn a_recording_survives_sigkill_and_is_carried_on() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 celsius=61");
    let start = || sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms --record recording"));
    let agent = start();
    succeed(&mut sandbox.job(&format!("{WORK} {OFFER}")));
    let (index, snapshot) = eventually("the job's end is recorded", || {
        last(&sandbox).filter(|(_, snapshot)| snapshot.processes.first().is_some_and(|process| !process.running))
    });
    assert_eq!(serde_json::to_value(&snapshot.processes).unwrap(), sandbox.snapshot()["processes"]);
    assert_eq!((&*snapshot.processes[0].kernels[0].name, snapshot.counters.len()), ("scan", 1));
    refuse(&mut sandbox.warpmeter("agent --socket other.sock --record recording"), 1, "another warpmeter is recording");
    drop(agent);

    // As if it had been killed in the middle of a write.
    let bytes = fs::read(sandbox.path("recording")).unwrap();
    sandbox.file("recording", [&bytes[..], &bytes[24..60]].concat());
    let _agent = start();
    eventually("it carries on", || last(&sandbox).filter(|(_, snapshot)| snapshot.processes.is_empty()));
    let mut reader = Reader::open(&sandbox.path("recording")).unwrap();
    assert_eq!(Vec::from_iter((0..reader.len()).map(|index| reader.read(index).unwrap()))[index], snapshot);
}

#[test]
fn a_recording_that_is_moved_deleted_or_emptied_begins_again() {
    let sandbox = Sandbox::new();
    let (path, moved, snapshot) = (sandbox.path("recording"), sandbox.path("moved"), Snapshot::default());
    let mut writer = Writer::open(&path).unwrap();
    let rotations: [&dyn Fn() -> std::io::Result<()>; 3] =
        [&|| fs::rename(&path, &moved), &|| fs::remove_file(&path), &|| fs::write(&path, "")];
    for rotate in rotations {
        writer.write(&snapshot).unwrap();
        rotate().unwrap();
        writer.write(&snapshot).unwrap();
        assert_eq!(last(&sandbox), Some((0, snapshot.clone())));
        assert!(Writer::open(&path).is_err(), "it is locked again");
    }
    assert_eq!(Reader::open(&moved).unwrap().len(), 1);
}

#[test]
fn another_kind_of_file_is_left_alone() {
    let sandbox = Sandbox::new();
    let later = "warpmeter recording\n\x02\0\0\0";
    for (content, why) in [("my notes", "it is not a warpmeter recording"), (later, "a recording of version 2")] {
        sandbox.file("notes", content);
        refuse(&mut sandbox.warpmeter("agent --record notes"), 1, why);
        assert_has(&format!("{:#}", Reader::open(&sandbox.path("notes")).unwrap_err()), why);
        assert_eq!(fs::read_to_string(sandbox.path("notes")).unwrap(), content);
    }
}

#[test]
fn any_snapshot_can_be_sought_and_damage_never_gives_a_wrong_one() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let mut snapshot = |second: u64| {
        let process =
            |_| Process { name: "a\n\"".repeat(random.usize(..3)), wall_seconds: random.f64(), ..Process::default() };
        let processes = (0..second % 4).map(process).collect();
        Snapshot { unix_nanos: second * 10, processes, devices: vec![Device::default(); 2], ..Snapshot::default() }
    };
    let written = Vec::from_iter((1..=150).map(&mut snapshot));
    let mut writer = Writer::open(&sandbox.path("recording")).unwrap();
    written.iter().for_each(|snapshot| writer.write(snapshot).unwrap());
    let bytes = fs::read(sandbox.path("recording")).unwrap();
    assert!(bytes.len() * 10 < serde_json::to_vec(&written).unwrap().len());

    let mut reader = Reader::open(&sandbox.path("recording")).unwrap();
    assert_eq!([0, 10, 25, u64::MAX].map(|time| reader.index_at(time)), [0, 0, 1, 149]);
    for index in (0..60).map(|_| random.usize(..150)) {
        assert_eq!(reader.read(index).unwrap(), written[index]);
    }
    for _ in 0..20 {
        let mut damaged = bytes[..bytes.len() - random.usize(..300)].to_vec();
        damaged[random.usize(24..bytes.len() / 3)] ^= random.u8(1..);
        sandbox.file("damaged", damaged);
        let mut reader = Reader::open(&sandbox.path("damaged")).unwrap();
        let read = Vec::from_iter((0..reader.len()).filter_map(|index| reader.read(index).ok()));
        assert!(read.len() > 80 && read.iter().all(|found| *found == written[found.unix_nanos as usize / 10 - 1]));
    }
}
