//! Files that version 0.1.0 stored, which every later build must open whole.
//!
//! That version's own binary wrote those in stored/v1, on the fakes. Never write them again: a new format gets a new folder.
//! `recording.jsonl` is what that version read from `recording`.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};
use warpmeter::analysis::report::Report;
use warpmeter::sinks::record::Reader;
use warpmeter_proto::handshake::Offer;
use warpmeter_proto::{Device, Origin, Process, Shape, Writer};

use crate::network::*;
use crate::receiver::Receiver;
use crate::support::*;

fn stored(name: &str) -> PathBuf {
    repository().join("tests/agent/stored/v1").join(name)
}

fn json_in(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn copy_into(sandbox: &Sandbox, name: &str) {
    succeed(sandbox.command("cp").arg("-R").arg(stored(name)).arg("."));
}

#[test]
fn reports() {
    let sandbox = Sandbox::new();
    for name in ["report.json", "interval-report.json"] {
        let values = json_in(&stored(name));
        assert_like(&values["advice"], json!([{"kind": "scattered_access"}]));
        let report: Report = serde_json::from_value(values.clone()).unwrap();
        assert_like(&json!(report), values);

        copy_into(&sandbox, name);
        assert_has(&stdout_of(&mut sandbox.warpmeter(&format!("diff {name} {name}"))), "gather");
    }
}

#[test]
fn a_recording() {
    let lines = fs::read_to_string(stored("recording.jsonl")).unwrap();
    let snapshots = Vec::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(snapshots.len() > 1, "all but the first are stored as patches");
    let assert_starts_with_them = |reader: &mut Reader| {
        for (index, values) in snapshots.iter().enumerate() {
            let snapshot = reader.read(index).unwrap();
            assert_like(&json!((&snapshot, &snapshot.counters)), values.clone());
        }
    };
    let mut reader = Reader::open(&stored("recording")).unwrap();
    assert_eq!(reader.len(), snapshots.len());
    assert_starts_with_them(&mut reader);

    // An agent carries it on.
    let sandbox = Sandbox::new();
    copy_into(&sandbox, "recording");
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms --record recording"));
    let longer = || Reader::open(&sandbox.path("recording")).ok().filter(|reader| reader.len() > snapshots.len());
    assert_starts_with_them(&mut eventually("a snapshot is added", longer));
}

/// It is `[version, time, [[key, checkpoint]]]`. A checkpoint is dropped after a week, so the copy's is dated now.
fn fresh_handover() -> Value {
    let mut handover = json_in(&stored("agent.handover"));
    handover[2][0][1]["unix_nanos"] = json!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64);
    handover
}

#[test]
fn a_handover_keeps_its_launches_from_being_exported_again_while_its_process_stays_away() {
    const NEW_LAUNCHES: u64 = 7;
    let (sandbox, mut handover) = (Sandbox::new(), fresh_handover());
    let (key, checkpoint) = (handover[2][0][0].clone(), handover[2][0][1].clone());
    let process = Process { name: "train".into(), started_unix_nanos: key[2].as_u64().unwrap(), exact: None };
    let (mut writer, region) = Writer::create(&process).unwrap();
    let device = writer.add_device(&Device { uuid: [1; 16], name: "d".into(), capability: 90, sms: 132 }).unwrap();
    for (number, shapes) in checkpoint["kernels"].as_array().unwrap().iter().enumerate() {
        let kernel = writer.add_kernel(device, &format!("k{number}"), Origin::Program).unwrap();
        let shape = Shape { kernel, blocks: 1, threads: 1, ..Shape::default() };
        let shape = writer.add_shape(&shape).unwrap();
        writer.counter().add(shape, shapes[0][0].as_u64().unwrap() + NEW_LAUNCHES);
    }
    // The key is the process's user, its region's inode and its start.
    handover[2][0][0] =
        json!([rustix::process::geteuid().as_raw(), rustix::fs::fstat(&region).unwrap().st_ino, key[2]]);
    sandbox.folder("host", 0o755);
    sandbox.file("host/agent.handover", handover.to_string());

    // The first agent migrates the file, and the second passes it on.
    (0..2).for_each(|_| assert!(sandbox.agent(&mut sandbox.warpmeter("agent")).stop().status.success()));
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _connection = Offer::default().send(&sandbox.path("host/agent.sock"), region.as_fd()).unwrap();
    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
    let launches = metrics.lines().filter(|line| line.starts_with("gpu_kernel_launches_total{"));
    let launches = Vec::from_iter(launches.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()));
    assert_eq!(launches, [NEW_LAUNCHES; 3], "{metrics}");
}

/// It has every key. A test beside the parser checks each value, and this one that the agent runs with them.
#[test]
fn a_configuration() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    copy_into(&sandbox, "agent.toml");
    certify(&sandbox);
    fs::rename(sandbox.path("server.pem"), sandbox.path("chain.pem")).unwrap();
    fs::rename(sandbox.path("server.key"), sandbox.path("key.pem")).unwrap();
    sandbox.file("token", "secret");
    sandbox.gpus("gpu=1 celsius=61");
    // The file's headers go only to the file's URL.
    let settings = fs::read_to_string(sandbox.path("agent.toml")).unwrap();
    sandbox.file("agent.toml", settings.replace("https://127.0.0.1:4318", &receiver.url));
    let flags = "--otlp-protocol http/protobuf --otlp-events=false";
    let agent = sandbox.agent(&mut sandbox.warpmeter(&format!("agent --config agent.toml {flags}")));
    sandbox.snapshot_like(json!({"host": {"name": "node7"}, "alarms": [{"kind": "gpu_temperature", "number": 61}]}));
    assert!(["readings.csv", "recording", "anomalies"].iter().all(|name| sandbox.path(name).exists()));
    assert!(agent.stop().status.success());
    let request = receiver.next();
    assert_has(&request.head, "Api-Token example");
    assert_eq!(request.resource["deployment.environment.name"], "staging");
}

/// One incident was closed, and the agent was killed during the other.
#[test]
fn anomaly_logs() {
    let mut names = Vec::from_iter(fs::read_dir(stored("anomalies")).unwrap().map(|it| it.unwrap().file_name()));
    names.sort();
    let [closed, open] = names.try_into().map(|names: [_; 2]| names.map(|it| Path::new("anomalies").join(it))).unwrap();
    let sandbox = Sandbox::new();
    copy_into(&sandbox, "anomalies");
    let (before, now) = (|folder: &Path| stored("").join(folder), |folder: &Path| sandbox.path("").join(folder));

    let agent = sandbox.agent(&mut sandbox.warpmeter("agent --anomaly-dir anomalies"));
    eventually("it is closed", || (!now(&open).join("anomaly.log").exists()).then_some(()));
    agent.stop();
    let mut summary = json_in(&before(&open).join("summary.json"));
    summary["closed"] = json!("interrupted");
    assert_like(&json_in(&now(&open).join("summary.json")), summary);
    let mut log = String::new();
    flate2::read::GzDecoder::new(File::open(now(&open).join("anomaly.log.gz")).unwrap())
        .read_to_string(&mut log)
        .unwrap();
    assert!(log.starts_with(&fs::read_to_string(before(&open).join("anomaly.log")).unwrap()), "{log}");
    for file in ["summary.json", "anomaly.log.gz"] {
        assert_eq!(fs::read(now(&closed).join(file)).unwrap(), fs::read(before(&closed).join(file)).unwrap());
    }

    // An agent removes only incidents whose summaries it can read.
    sandbox.file("agent.toml", "anomaly_dir = 'anomalies'\n[anomalies]\nmax_age = '1s'\n");
    for folder in [&closed, &open] {
        File::open(now(folder).join("summary.json")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent --config agent.toml"));
    eventually("both are pruned", || (!now(&closed).exists() && !now(&open).exists()).then_some(()));
}
