//! Windows of hardware counters, from a region to every output.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};
use warpmeter::Snapshot;
use warpmeter::report::Interval;
use warpmeter::snapshot::unix_nanos;
use warpmeter_proto::handshake::Offer;
use warpmeter_proto::{Device, Origin, Process, Rates, Shape, Windows, Writer};

use crate::support::*;

/// A region that the test writes. Each device has one kernel of NVIDIA's, which takes a second.
struct Job {
    writer: Writer,
    region: OwnedFd,
}

impl Job {
    fn new(devices: u8) -> Self {
        let process = Process { name: "trainer".into(), started_unix_nanos: unix_nanos(), exact: None };
        let (mut writer, region) = Writer::create(&process).unwrap();
        for number in 1..=devices {
            let device = writer.add_device(&Device { uuid: [number; 16], name: "Fake".into(), capability: 90 });
            let kernel = writer.add_kernel(device.unwrap(), "gemm", Origin::Nvidia).unwrap();
            let shape = Shape { kernel, blocks: 1, threads: 128, theoretical_occupancy: None, limiter: None };
            let shape = writer.add_shape(&shape).unwrap();
            writer.update_samples(shape, |samples| samples.add_time(1_000_000_000, None));
        }
        Self { writer, region }
    }

    fn offer(&self, socket: &std::path::Path) -> BufReader<UnixStream> {
        let stream = UnixStream::from(Offer::default().send(socket, self.region.as_fd()).unwrap());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        BufReader::new(stream)
    }

    fn offer_to_agent(&self, sandbox: &Sandbox) -> BufReader<UnixStream> {
        self.offer(&sandbox.path("host/agent.sock"))
    }

    fn work(&mut self, device: usize, seconds: u64) {
        self.writer.counter().add(device, seconds);
    }

    /// Each of the windows saw a second. The rates are warp instructions, and the others follow from them.
    fn windows(&mut self, device: usize, count: u64, overall: f64, recent: f64) {
        let rates = |rate: f64| Rates {
            warp_instructions: rate,
            thread_instructions: 30.0 * rate,
            sectors: rate / 10.0,
            occupancy: rate / 10_000.0,
        };
        let (seen_nanos, error) = (count * 1_000_000_000, (count > 1).then_some(0.01));
        let windows = Windows { count, seen_nanos, overall: rates(overall), recent: rates(recent), error };
        self.writer.set_windows(device, &windows);
    }
}

fn counters(sandbox: &Sandbox) -> Value {
    sandbox.snapshot()["processes"][0]["hardware_counters"].clone()
}

fn heard(stream: &mut BufReader<UnixStream>) -> String {
    stream.lines().next().unwrap().unwrap()
}

#[test]
fn run_passes_the_flag_on() {
    let sandbox = Sandbox::new();
    let script = "echo [$WARPMETER_HARDWARE_COUNTERS]";
    assert_eq!(stdout_of(&mut sandbox.run_script("", script)), "[]\n");
    assert_eq!(stdout_of(&mut sandbox.run_script("--hardware-counters", script)), "[1]\n");
    refuse(&mut sandbox.run_script("--hardware-counters --exact", script), 2, "cannot be used with");
    // A site's variable does not forbid `--exact`.
    succeed(sandbox.run_script("--exact", script).env("WARPMETER_HARDWARE_COUNTERS", "1"));
}

#[test]
fn the_agent_asks_for_windows_until_it_is_told_not_to() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("on.toml"), "hardware_counters = true").unwrap();
    for (flags, variable) in [("--hardware-counters", "0"), ("", "1"), ("--config on.toml", "")] {
        let mut command = sandbox.warpmeter(&format!("agent {flags}"));
        let agent = sandbox.agent(command.env("WARPMETER_HARDWARE_COUNTERS", variable));
        let mut stream = Job::new(1).offer_to_agent(&sandbox);
        assert_eq!(heard(&mut stream), "settings hardware_counters=true");
        assert_has(
            &stdout_of(&mut sandbox.warpmeter("set hardware_counters=false")),
            "trainer: hardware_counters=false",
        );
        assert_eq!(heard(&mut stream), "settings hardware_counters=false");
        assert_eq!(heard(&mut Job::new(1).offer_to_agent(&sandbox)), "settings hardware_counters=false");
        agent.stop();
    }
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent --config on.toml --hardware-counters=false"));
    let mut stream = Job::new(1).offer_to_agent(&sandbox);
    succeed(&mut sandbox.warpmeter("set budget=2"));
    assert_eq!(heard(&mut stream), "settings budget=2");
}

#[test]
fn totals_wait_for_the_devices_that_matter_and_stay_apart_from_the_twins() {
    let (sandbox, mut job) = (Sandbox::new(), Job::new(3));
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _stream = job.offer_to_agent(&sandbox);
    [60, 37, 3].into_iter().enumerate().for_each(|(device, seconds)| job.work(device, seconds));
    assert_like(&sandbox.snapshot()["processes"], json!([{"hardware_counters": null}]));

    job.writer.set_windows_note("no window has ended yet");
    let none = json!({"windows": 0, "seen_share": 0.0, "warp_instructions": null, "warp_instructions_error": null,
        "thread_instructions": null, "sectors": null, "instructions_per_second": null, "occupancy": null,
        "not_counted": "no window has ended yet"});
    assert_eq!(counters(&sandbox), none);

    job.windows(0, 2, 1000.0, 9000.0);
    job.writer.set_windows_note("");
    let why = "GPUs with 40% of the GPU time have had no window";
    assert_like(&counters(&sandbox), json!({"seen_share": 0.02, "warp_instructions": null, "not_counted": why}));

    job.windows(1, 1, 2000.0, 9000.0);
    let process = &sandbox.snapshot()["processes"][0];
    let all = json!({"windows": 3, "seen_share": 0.03, "warp_instructions": 134_000, "warp_instructions_error": null,
        "thread_instructions": 4_020_000, "sectors": 13_400, "occupancy": 13.4 / 97.0, "not_counted": null,
        "instructions_per_second": 134_000.0 / process["wall_seconds"].as_f64().unwrap()});
    assert_like(process, json!({"hardware_counters": all, "warp_instructions": null, "coverage": 0.0}));

    job.windows(1, 2, 2000.0, 9000.0);
    assert_like(&counters(&sandbox), json!({"warp_instructions_error": 600_f64.hypot(740.0)}));
    // Rates that no window could have given change nothing.
    job.windows(1, 3, f64::NAN, -1.0);
    assert_like(&counters(&sandbox), json!({"windows": 4, "warp_instructions": 134_000}));
}

#[test]
fn an_interval_takes_its_own_time_at_the_latest_rates() {
    let (sandbox, mut job) = (Sandbox::new(), Job::new(1));
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _stream = job.offer_to_agent(&sandbox);
    let snapshot = || serde_json::from_value::<Snapshot>(sandbox.snapshot()).unwrap();
    job.work(0, 500);
    job.windows(0, 10, 1000.0, 1000.0);
    let mut interval = Interval::starting_at(&snapshot());
    job.work(0, 20);
    job.windows(0, 11, 1100.0, 3000.0);
    interval.observe(&snapshot());
    let wanted = json!({"windows": 1, "seen_share": 0.05, "warp_instructions": 60_000, "occupancy": 0.3,
        "warp_instructions_error": null, "not_counted": null});
    assert_like(&json!(interval.report())["processes"][0]["hardware_counters"], wanted);
}
