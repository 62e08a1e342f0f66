//! `agent --record`, and the reader of what it writes.

use std::fs;

use serde_json::Value;
use warpmeter::model::snapshot::{Device, Kernel, Process, Snapshot};
use warpmeter::sinks::record::{Reader, Writer};

use crate::WORK;
use crate::daemon::OFFER;
use crate::network::{port_of, scrape};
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
fn a_recording_and_its_older_half_keep_within_the_limit() {
    let sandbox = Sandbox::new();
    sandbox.file("agent.toml", "record = 'link'\nrecord_max_size = '10kB'\ninterval = '50ms'");
    std::os::unix::fs::symlink("recording", sandbox.path("link")).unwrap();
    let agent = sandbox.agent(&mut sandbox.warpmeter("agent --config agent.toml"));
    let start_of_older = || Some(Reader::open(&sandbox.path("recording.1")).ok()?.unix_nanos(0));
    let first = eventually("it is rotated", start_of_older);
    eventually("it is rotated again", || start_of_older().filter(|start| *start > first));
    assert!(!text(&agent.stop().stderr).contains("cannot record"));

    let mut times = Vec::new();
    for path in ["recording.1", "link"].map(|name| sandbox.path(name)) {
        assert!(fs::metadata(&path).unwrap().len() <= 5000);
        let mut reader = Reader::open(&path).unwrap();
        times.extend((0..reader.len()).map(|index| reader.read(index).unwrap().unix_nanos));
    }
    assert!(times.len() > 2 && times.is_sorted() && sandbox.path("link").is_symlink(), "{times:?}");
    refuse(&mut sandbox.warpmeter("agent --record recording --record-max-size 0"), 2, "at least 10kB");
}

#[test]
fn rotation_replaces_no_other_kind_of_file() {
    let sandbox = Sandbox::new();
    sandbox.file("recording.1", "my notes");
    let agent =
        sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms --record recording --record-max-size 10kB"));
    let is_down = |snapshot: &Value| snapshot["files"][0]["up"] == false;
    eventually("it is full", || {
        let size = fs::metadata(sandbox.path("recording")).ok()?.len();
        (size > 4000 && is_down(&sandbox.snapshot())).then_some(())
    });
    assert_eq!(fs::read_to_string(sandbox.path("recording.1")).unwrap(), "my notes");
    assert!(fs::metadata(sandbox.path("recording")).unwrap().len() <= 5000);
    fs::remove_file(sandbox.path("recording.1")).unwrap();
    eventually("it carries on", || Reader::open(&sandbox.path("recording.1")).ok());
    agent.stop();
}

#[test]
fn recording_many_kernels_at_most_doubles_the_agents_memory() {
    const JOBS: usize = 12;
    let kernel = |n| format!("kernel=k{n} shape=8 launch=9 count=100,3200,40,10,20,2 time={},50 ", 5000 + n);
    let steps = format!("device=1 {}{OFFER} pause", String::from_iter((0..1000).map(kernel)));
    let peak_kilobytes = |is_recording: bool| {
        let sandbox = Sandbox::new();
        let flags = if is_recording { "--record recording" } else { "" };
        let agent =
            sandbox.agent(&mut sandbox.warpmeter(&format!("agent --interval 250ms --listen 127.0.0.1:0 {flags}")));
        let mut jobs = Vec::from_iter((0..JOBS).map(|_| Running::start(&mut sandbox.job(&steps))));
        jobs.iter_mut().for_each(|job| _ = job.paused());
        let port = port_of(&agent);
        eventually("it has them all", || {
            (scrape(port, "").matches("\nprocess_gpu_measured{").count() == JOBS).then_some(())
        });
        if is_recording {
            let frames = || Reader::open(&sandbox.path("recording")).unwrap().len();
            let before = frames();
            eventually("more is recorded", || (frames() >= before + 3).then_some(()));
        }
        let status = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    let (without, with) = (peak_kilobytes(false), peak_kilobytes(true));
    assert!(with <= 2 * without, "{with} kB with a recording, and {without} kB without");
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
        let process = |_| {
            let kernel = |_| Kernel { name: "k\n".into(), samples: random.u64(..2), ..Kernel::default() };
            let kernels = (0..(second * second / 3) % 5).map(kernel).collect();
            Process {
                name: "a\n\"".repeat(random.usize(..3)),
                wall_seconds: random.f64(),
                kernels,
                ..Process::default()
            }
        };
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
