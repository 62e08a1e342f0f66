//! Windows of hardware counters, from a region to every output.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};
use warpmeter::analysis::report::{Interval, Report};
use warpmeter::model::snapshot::{Snapshot, unix_nanos};
use warpmeter::sinks::{html, text};
use warpmeter_proto::handshake::Offer;
use warpmeter_proto::{Device, Origin, Process, Rates, Shape, Windows, Writer};

use crate::library::allocations::{full_host, settles};
use crate::library::commands::{examine, with_driver};
use crate::network::scrape;
use crate::prometheus::{promtool, serve};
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
            let device =
                writer.add_device(&Device { uuid: [number; 16], name: "Fake".into(), capability: 90, sms: 132 });
            let kernel = writer.add_kernel(device.unwrap(), "gemm", Origin::Nvidia).unwrap();
            let shape = Shape { kernel, blocks: 1, threads: 128, ..Shape::default() };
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
    // What is set on a host outlives its agent, so each case has its own.
    let new_host = || {
        let sandbox = Sandbox::new();
        sandbox.file("on.toml", "hardware_counters = true");
        sandbox
    };
    for (flags, variable) in [("--hardware-counters", "0"), ("", "1"), ("--config on.toml", "")] {
        let sandbox = new_host();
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
    let sandbox = new_host();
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

/// The series of hardware counters in a scrape, by the rest of their names.
fn scraped(port: u16) -> Value {
    let metrics = scrape(port, "");
    let lines = metrics.lines().filter_map(|line| line.strip_prefix("process_gpu_counters_"));
    let value = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap();
    lines.map(|line| (line.split_once('{').unwrap().0, value(line))).collect()
}

#[test]
fn each_interval_is_accumulated_once_at_the_recent_rates() {
    let (sandbox, mut job) = (Sandbox::new(), Job::new(1));
    let (agent, port) = serve(&sandbox, "");
    let _stream = job.offer_to_agent(&sandbox);
    job.work(0, 5);
    assert_eq!(scraped(port), json!({}));
    job.writer.set_windows_note("no permission");
    assert_eq!(scraped(port), json!({"up": 0.0}));

    job.windows(0, 1, 1000.0, 1000.0);
    job.writer.set_windows_note("");
    job.work(0, 10);
    assert_like(&scraped(port), json!({"up": 1.0, "warp_instructions_total": 0.0}));
    assert_like(&scraped(port), json!({"up": 1.0, "warp_instructions_total": 10_000.0}));
    job.windows(0, 3, 2000.0, 4000.0);
    job.work(0, 10);
    let all = json!({"up": 1.0, "windows_total": 3.0, "seen_time_seconds_total": 3.0, "time_seconds_total": 20.0,
        "warp_instructions_total": 50_000.0, "thread_instructions_total": 1_500_000.0, "sectors_total": 5000.0,
        "occupied_time_seconds_total": 5.0, "occupancy_ratio": 0.25});
    assert_eq!(scraped(port), all);
    assert_eq!(promtool(&sandbox, &scrape(port, "")), (String::new(), Some(0)));
    assert!(!scrape(port, "").contains("process_gpu_warp_instructions_total"));
    // Neither a region that goes back, nor half an hour without a window, changes them.
    job.windows(0, 2, 1.0, 1.0);
    assert_eq!(scraped(port), all);
    job.work(0, 2000);
    assert_eq!(scraped(port), all);

    agent.stop();
    job.windows(0, 4, 2000.0, 3000.0);
    job.work(0, 2);
    let (_agent, port) = serve(&sandbox, "");
    let _stream = job.offer_to_agent(&sandbox);
    let more = json!({"windows_total": 4.0, "seen_time_seconds_total": 4.0, "warp_instructions_total": 56_000.0});
    assert_like(&scraped(port), more);
}

#[test]
fn after_an_agent_is_killed_each_window_is_counted_once() {
    let (sandbox, mut job) = (Sandbox::new(), Job::new(1));
    job.work(0, 10);
    job.windows(0, 5, 1000.0, 1000.0);
    for (windows, instructions) in [(5.0, 11_000.0), (5.0, 12_000.0)] {
        let (_agent, port) = serve(&sandbox, "");
        let _stream = job.offer_to_agent(&sandbox);
        sandbox.snapshot();
        job.work(0, 1);
        assert_like(&scraped(port), json!({"windows_total": windows, "warp_instructions_total": instructions}));
    }
}

#[test]
fn scrapes_of_windows_and_a_note_allocate_nothing() {
    let ((sandbox, _), mut job, mut stream) = (full_host(), Job::new(1), None);
    job.work(0, 10);
    job.windows(0, 2, 1000.0, 1000.0);
    job.writer.set_windows_note("held by a profiler");
    let wanted = ["process_gpu_counters_sectors_total{", "process_gpu_counters_up{"];
    settles(&sandbox, "agent --interval 50ms --listen 127.0.0.1:0 --csv log.csv", &wanted, || {
        stream = Some(job.offer_to_agent(&sandbox));
    });
}

#[test]
fn every_view_names_the_source_and_the_share_seen_or_the_reason() {
    let (sandbox, mut job) = (Sandbox::new(), Job::new(1));
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _stream = job.offer_to_agent(&sandbox);
    let top =
        |flags: &str| stdout_of(sandbox.warpmeter(&format!("top {flags}")).env("COLUMNS", "130").env("LINES", "40"));
    let views = || {
        let report = Report::of_run(serde_json::from_value(sandbox.snapshot()).unwrap(), 1.0);
        sandbox.file("report.json", json!(report).to_string());
        [text::render(&report), html::render(&report), top("--replay report.json")]
    };
    job.work(0, 100);
    assert!(views().iter().all(|view| !view.contains("ardware counters")) && !top("").contains("SEEN"));

    job.writer.set_windows_note("held by <b>\x1b[2J");
    for view in views() {
        assert_has(&view, "Hardware counters give no figures: held by");
        assert!(!view.contains('\x1b') && (!view.contains("<html") || view.contains("held by &lt;b&gt;")), "{view}");
    }

    job.windows(0, 4, 3700.0, 6100.0);
    job.writer.set_windows_note("");
    for view in views() {
        assert_has(&view, "All kernels, by hardware counters: 4 windows saw 4.0% of the GPU time");
        assert!(view.contains("370 k") && view.contains("37.0%"), "{view}");
    }
    job.work(0, 100);
    let live = top("");
    let row = Vec::from_iter(live.lines().find(|line| line.contains("trainer")).unwrap().split_whitespace());
    assert!(live.contains("HW-INSTR/s HW-OCC  SEEN") && row.contains(&"2.0%"), "{live}");
}

#[test]
fn doctor_says_whether_they_can_be_had() {
    let sandbox = Sandbox::new();
    sandbox.gpus(&format!("gpu=1 {H200}"));
    let cupti = |name: &str, version: u32| {
        sandbox.file("cupti.c", format!("int cuptiGetVersion(unsigned *it) {{ *it = {version}; return 0; }}"));
        succeed(sandbox.command("cc").args(["-shared", "-fPIC", "cupti.c", "-o", name]));
    };
    cupti("new.so", 130_001);
    cupti("old.so", 26);
    let pause = "`warpmeter set hardware_counters=false`";
    for (admin_only, capabilities, variable, status, words) in [
        (1, "0", ("WARPMETER_CUPTI", "./new.so"), "skipped", "NVreg_RestrictProfilingToAdminUsers=0"),
        (1, "00000000a80425fb", ("WARPMETER_HARDWARE_COUNTERS", "1"), "warning", "for administrators"),
        (
            1,
            "0000004000000000",
            ("WARPMETER_CUPTI", "./new.so"),
            "ok",
            "This user may read hardware counters. ./new.so",
        ),
        (0, "0", ("WARPMETER_CUPTI", "./old.so"), "warning", "./old.so has version 26"),
        (0, "0", ("WARPMETER_CUPTI", ""), "ok", pause),
    ] {
        sandbox
            .file("proc/driver/nvidia/params", format!("ModifyDeviceFiles: 1\nRmProfilingAdminOnly: {admin_only}\n"));
        sandbox.file("proc/self/status", format!("CapPrm:\tffff\nCapEff:\t{capabilities}\n"));
        // A GPU without twins has a short self-test.
        let mut doctor = with_driver(&sandbox, "doctor --json");
        let (checks, _) = examine(doctor.env("FAKE_CUDA_GPUS", "70").envs([variable]));
        assert_eq!(checks["counters"]["status"], status, "{checks}");
        assert_has(checks["counters"]["detail"].as_str().unwrap(), words);
    }
}
