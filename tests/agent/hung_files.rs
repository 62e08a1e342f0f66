//! A file system that hangs under the agent's files.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;
use warpmeter::sinks::record::Reader;

use crate::network::*;
use crate::receiver::Receiver;
use crate::support::*;

static HUNG_MOUNT: LazyLock<PathBuf> = LazyLock::new(|| fake_library("hung_mount"));

/// Each file's name in metrics, its flag, and how a warning about it begins.
const FILES: [(&str, &str, &str); 3] = [
    ("csv", "--csv mount/log.csv", "cannot write mount/log.csv: it "),
    ("record", "--record mount/recording", "cannot record to mount/recording: it "),
    ("anomalies", "--anomaly-dir mount/logs", "cannot keep anomaly logs in mount/logs: it "),
];

/// Its folder `mount` hangs while the sandbox has a file called `hung`.
fn start(sandbox: &Sandbox, flags: &str) -> (Running, u16) {
    sandbox.folder("mount", 0o755);
    let mut command = sandbox.warpmeter(&format!("agent --interval 50ms --listen 127.0.0.1:0 {flags}"));
    command.env("LD_PRELOAD", &*HUNG_MOUNT).env("HUNG", sandbox.path("hung")).env("OTEL_METRIC_EXPORT_INTERVAL", "500");
    let agent = sandbox.agent(&mut command);
    let port = port_of(&agent);
    (agent, port)
}

fn await_state(port: u16, name: &str, up: u8) {
    scrape_with(port, "", &format!("\nwarpmeter_file_up{{warpmeter_file=\"{name}\"}} {up}\n"));
}

fn heat(sandbox: &Sandbox, celsius: u32) {
    sandbox.gpus(&format!("gpu=1 celsius={celsius}"));
    sandbox.snapshot_like(json!({"devices": [{"temperature_celsius": {"now": f64::from(celsius)}}]}));
}

/// Whether a file has a reading of that temperature.
fn has(sandbox: &Sandbox, name: &str, celsius: u32) -> Option<()> {
    let holds = |path: PathBuf, part: String| fs::read_to_string(path).is_ok_and(|text| text.contains(&part));
    let found = match name {
        "csv" => holds(sandbox.path("mount/log.csv"), format!(",,{celsius},,,")),
        "record" => {
            let mut reader = Reader::open(&sandbox.path("mount/recording")).ok()?;
            let snapshots = (0..reader.len()).map(|index| reader.read(index).unwrap());
            let mut readings = snapshots.filter_map(|snapshot| snapshot.devices.first()?.temperature_celsius?.now);
            readings.any(|reading| reading == f64::from(celsius))
        }
        _ => {
            let incident = fs::read_dir(sandbox.path("mount/logs")).ok()?.next()?.unwrap().path();
            holds(incident.join("anomaly.log"), format!("GPU_TEMP_{celsius}C"))
        }
    };
    found.then_some(())
}

#[test]
fn readings_scrapes_and_exports_go_on_and_the_loss_is_counted() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    sandbox.gpus("gpu=1 celsius=61");
    let flags = FILES.map(|(_, flag, _)| flag).join(" ");
    let (agent, port) = start(&sandbox, &format!("{flags} --otlp {}", receiver.url));
    eventually("rows come", || has(&sandbox, "csv", 61));

    sandbox.file("hung", "");
    heat(&sandbox, 85);
    FILES.iter().for_each(|(name, ..)| await_state(port, name, 0));
    for name in ["csv", "record"] {
        let none = format!("\nwarpmeter_file_lost_total{{warpmeter_file=\"{name}\"}} 0\n");
        eventually("its queue is full", || (!scrape(port, "").contains(&none)).then_some(()));
    }
    heat(&sandbox, 86);
    let export = eventually("it is exported", || {
        receiver.requests.try_iter().find(|request| request.values("hw.temperature") == [86.0])
    });
    assert!(matches!(export.values("warpmeter.file.lost")[..], [(1.0..), (1.0..), 0.0]), "{export:?}");

    fs::remove_file(sandbox.path("hung")).unwrap();
    // The alarm's first entry has waited.
    eventually("it is logged", || has(&sandbox, "anomalies", 85));
    for (name, ..) in FILES {
        await_state(port, name, 1);
        eventually("it carries on", || has(&sandbox, name, 86));
    }
    let said = text(&agent.stop().stderr);
    FILES.iter().for_each(|(.., message)| assert_has(&said, message));
}

#[test]
fn one_that_hangs_from_the_start_is_written_once_it_answers_and_does_not_prevent_a_stop() {
    let check = |(name, flag, message)| {
        let sandbox = Sandbox::new();
        sandbox.gpus("gpu=1 celsius=85");
        sandbox.file("hung", "");
        let (agent, port) = start(&sandbox, flag);
        await_state(port, name, 0);
        fs::remove_file(sandbox.path("hung")).unwrap();
        eventually("it is written", || has(&sandbox, name, 85));
        await_state(port, name, 1);

        sandbox.file("hung", "");
        let output = agent.stop();
        assert_eq!(output.status.code(), Some(0));
        assert!(text(&output.stderr).matches(message).count() >= 2, "{}", text(&output.stderr));
    };
    std::thread::scope(|scope| FILES.into_iter().for_each(|file| _ = scope.spawn(move || check(file))));
}

#[test]
fn a_pipe_that_nobody_reads_holds_up_nothing() {
    let sandbox = Sandbox::new();
    succeed(sandbox.command("mkfifo").arg("rows"));
    let pipe = fs::File::options().read(true).write(true).open(sandbox.path("rows")).unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while rustix::io::write(&pipe, &[0; 4096]).is_ok() {}
    sandbox.gpus("gpu=1");
    let agent = sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms --csv rows"));
    sandbox.snapshot_like(json!({"files": [{"name": "csv", "up": false}]}));
    heat(&sandbox, 61);
    assert_eq!(text(&agent.stop().stderr).matches("cannot write rows: it ").count(), 1);
}
