//! The host's agent, its socket, and `snapshot`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::Signal;
use serde_json::json;
use warpmeter_proto::handshake::Offer;
use warpmeter_proto::{Counter, Counts, Process, Writer};

use crate::WORK;
use crate::support::*;

pub const OFFER: &str = "offer=WARPMETER_SOCKET";

fn with_agent() -> (Sandbox, Running) {
    let sandbox = Sandbox::new();
    let agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    (sandbox, agent)
}

#[test]
fn a_process_lives_until_it_ends_and_not_until_it_hangs_up() {
    let (sandbox, _agent) = with_agent();
    let mut job = Running::start(&mut sandbox.job(&format!("{WORK} {OFFER} close pause launch=10")));
    let pid = job.paused();
    assert_like(&sandbox.snapshot()["processes"], json!([{"pid": pid, "running": true, "launches": 10}]));
    job.finish();
    assert_like(&sandbox.snapshot()["processes"], json!([{"pid": pid, "running": false, "launches": 20}]));
}

#[test]
fn a_program_ends_when_its_successor_by_exec_appears() {
    let (sandbox, _agent) = with_agent();
    let mut job = Running::start(&mut sandbox.job(&format!("{WORK} {OFFER} exec {WORK} {OFFER} pause")));
    job.paused();
    assert_like(&sandbox.snapshot()["processes"], json!([{"running": false}, {"running": true}]));
}

#[test]
fn the_metrics_are_the_stored_ones() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 percent=80 used=3000 total=8000 celsius=61 milliwatts=350500\nprocess=9 on=1 bytes=70");
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let mut job = sandbox.job("");
    succeed(job.arg("name=say \"a\\b\"\n").args(format!("{WORK} overhead=500 unlisted=10 {OFFER}").split(' ')));

    let (mut stable, user) = (String::new(), stdout_of(sandbox.command("id").arg("-un")));
    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
    for line in metrics.replace(&format!("owner=\"{}\"", user.trim()), "owner=\"USER\"").lines() {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let timed = [
            "process_gpu_instructions_per_second",
            "process_gpu_overhead_ratio",
            "warpmeter_source_age",
            "warpmeter_source_duration",
        ];
        let value = if timed.iter().any(|name| line.starts_with(name)) { "VARIES" } else { value };
        let varies = |part: &str| part.len() > 1 && part.bytes().all(|byte| byte.is_ascii_digit());
        let parts: Vec<_> = series.split('"').map(|part| if varies(part) { "N" } else { part }).collect();
        stable += &format!("{} {value}\n", parts.join("\""));
    }
    assert_stored("tests/agent/stored/metrics.txt", &stable);
}

#[test]
fn silent_slow_and_garbled_clients_delay_nobody() {
    let (sandbox, agent) = with_agent();
    let kernels: String = (0..1000).map(|n| format!(" kernel=k{n} shape=1 launch=1")).collect();
    succeed(&mut sandbox.job(&format!("device=1{kernels} {OFFER}")));

    let connect = |greeting: &[u8]| {
        let mut stream = UnixStream::connect(sandbox.path("host/agent.sock")).unwrap();
        stream.write_all(greeting).unwrap();
        stream
    };
    let _silent: Vec<_> = (0..400).map(|_| connect(b"snap")).collect();
    // This answer is larger than the socket's buffer, and is not read yet.
    let mut slow = connect(b"snapshot\n");
    for garbled in [&[b'x'; 5000][..], b"\xff\xfe\n", b"region\n"] {
        assert_eq!(connect(garbled).read(&mut [0]).unwrap_or(0), 0, "the agent should hang up");
    }

    succeed(&mut sandbox.job(&format!("{WORK} {OFFER}")));
    assert_like(&sandbox.snapshot()["processes"], json!([{"launches": 1000}, {"launches": 10}]));
    assert!(fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count() < 300);
    let mut answer = Vec::new();
    slow.read_to_end(&mut answer).unwrap();
    assert!(answer.len() > 400_000 && serde_json::from_slice::<serde_json::Value>(&answer).is_ok());
}

#[test]
fn a_file_that_is_no_region_is_turned_away_and_counted() {
    let (sandbox, _agent) = with_agent();
    let file = File::create(sandbox.path("plain")).unwrap();
    let why = "a process was turned away: the shared memory is not sealed against shrinking";
    let mut offers = 0;
    // A source is down for one reading after a failure, and that can be the agent's own.
    eventually("a snapshot shows the source as down", || {
        Offer::default().send(&sandbox.path("host/agent.sock"), file.as_fd()).unwrap();
        offers += 1;
        let snapshot = sandbox.snapshot();
        assert_like(&snapshot["processes"], json!([]));
        assert_like(source(&snapshot, "processes"), json!({"failures": offers, "last_error": why}));
        (source(&snapshot, "processes")["up"] == false).then_some(())
    });
}

/// A region with a sound magic number, version and sizes, and small or wild words where records start.
fn damaged_region(random: &mut fastrand::Rng) -> OwnedFd {
    let (mut writer, sound) =
        Writer::create(&Process { name: "x".into(), started_unix_nanos: 1, exact: None }).unwrap();
    writer.add_device(&warpmeter_proto::Device { uuid: [1; 16], name: "d".into(), capability: 90, sms: 132 });
    for index in 0..20 {
        let kernel = writer.add_kernel(0, "_Z1kv", Default::default()).unwrap();
        let shape = warpmeter_proto::Shape { kernel, blocks: 1, threads: 1, ..warpmeter_proto::Shape::default() };
        writer.add_shape(&shape);
        writer.counter().add(index, 5);
        writer.update_samples(index, |samples| {
            let is_part = |counter: Counter| counter.info().upper_bound.is_some();
            samples.add_counts(Counts::from_fn(|counter| if is_part(counter) { 3 } else { 9 }), None);
            samples.add_time(9, Some(0.5));
        });
    }
    let (sound, copy) = (File::from(sound), File::from(memfd_create("damaged", MemfdFlags::ALLOW_SEALING).unwrap()));
    let size = sound.metadata().unwrap().len();
    copy.set_len(size).unwrap();
    let (mut page, empty) = ([0; 4096], [0; 4096]);
    for at in (0..size / 4096).map(|page| page * 4096) {
        sound.read_exact_at(&mut page, at).unwrap();
        if page == empty {
            continue;
        }
        for (index, word) in page.chunks_mut(8).enumerate() {
            // The header's magic number, version and sizes of records.
            if at == 0 && matches!(index, 0 | 1 | 9..=14) {
                continue;
            }
            let wild = [random.u64(..30), random.u64(..), u64::MAX, f64::MAX.to_bits(), f64::NAN.to_bits()];
            if random.u8(..10) == 0 {
                word.copy_from_slice(&random.choice(wild).unwrap().to_ne_bytes());
            }
        }
        copy.write_all_at(&page, at).unwrap();
    }
    fcntl_add_seals(&copy, SealFlags::SHRINK).unwrap();
    copy.into()
}

#[test]
fn damaged_regions_harm_neither_the_agent_nor_another_process() {
    let (sandbox, agent) = with_agent();
    succeed(&mut sandbox.job(&format!("{WORK} {OFFER}")));
    let mut random = fastrand::Rng::with_seed(1);
    let offer = |_| Offer::default().send(&sandbox.path("host/agent.sock"), damaged_region(&mut random).as_fd());
    let _connections: Vec<_> = (0..24).map(offer).map(Result::unwrap).collect();

    let snapshot = sandbox.snapshot();
    assert_eq!(snapshot["processes"].as_array().unwrap().len(), 25);
    assert_like(&snapshot["processes"][0], json!({"launches": 10, "warp_instructions": 1000}));
    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
    for line in metrics.lines().filter(|line| !line.starts_with('#')) {
        let value: f64 = line.rsplit_once(' ').unwrap().1.parse().unwrap();
        assert!(value.is_finite() && value >= 0.0 && (value <= 1.0 || !line.contains("_ratio{")), "{line}");
    }
    assert!(agent.stop().status.success());
}

#[test]
fn a_hang_up_is_a_clean_stop_except_under_nohup() {
    let sandbox = Sandbox::new();
    let start = |action: &str| {
        let agent = sandbox.agent(sandbox.command("env").args([action, WARPMETER, "agent"]));
        signal(agent.pid(), Signal::HUP);
        agent
    };
    assert!(start("--default-signal=HUP").finish().status.success());
    assert!(!sandbox.path("host/agent.sock").exists());

    let _agent = start("--ignore-signal=HUP");
    succeed(&mut sandbox.job(&format!("{WORK} {OFFER}")));
    sandbox.snapshot_like(json!({"processes": [{"running": false}]}));
}

#[test]
fn one_agent_has_the_socket_and_a_killed_one_leaves_it_free() {
    let (sandbox, agent) = with_agent();
    refuse(&mut sandbox.warpmeter("agent"), 1, "another warpmeter is listening");
    drop(agent);
    assert_like(&sandbox.snapshot(), json!({"processes": []}));
    assert!(sandbox.agent(&mut sandbox.warpmeter("agent")).stop().status.success());
    assert!(!sandbox.path("host/agent.sock").exists());
}

#[test]
fn an_unsafe_socket_or_a_bad_flag_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.folder("shared", 0o1777);
    fs::write(sandbox.path("notes"), "keep").unwrap();
    let cases = [
        ("agent --socket shared/agent.sock", 1, "other users can write to"),
        ("agent --socket notes", 1, "it exists, and is not a socket"),
        (&format!("agent --socket {}", "x".repeat(120)), 1, "too long for a socket's path"),
        ("agent --interval 0s", 2, "not a time from 50ms to 60m"),
        ("agent --interval 5weeks", 2, "not a time from 50ms to 60m"),
        ("agent --group no-such-group", 2, "there is no such group"),
        ("snapshot --format xml", 2, "json, prometheus"),
    ];
    for (arguments, code, why) in cases {
        refuse(&mut sandbox.warpmeter(arguments), code, why);
    }
    assert_eq!(fs::read_to_string(sandbox.path("notes")).unwrap(), "keep");
}

#[test]
fn snapshots_at_the_same_time_share_the_users_socket() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 celsius=61");
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope
                .spawn(|| assert_like(&sandbox.snapshot()["devices"], json!([{"temperature_celsius": {"now": 61.0}}])));
        }
    });
}

#[test]
fn without_a_home_snapshot_still_reads_the_gpus() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1");
    let output = succeed(sandbox.warpmeter("snapshot").env_remove("HOME"));
    assert_has(&text(&output.stderr), "set XDG_RUNTIME_DIR");
    assert_has(&text(&output.stdout), &uuid("GPU", 1));
}
