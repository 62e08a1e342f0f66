//! nv-monitor's flags, families and CSV, and dcgm-exporter's fields.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::network::*;
use crate::prometheus::{promtool, serve};
use crate::support::*;
use crate::top::tmux::Tmux;

/// A server with a GPU that has every sensor, and one whose readings fail.
fn machine() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.server();
    sandbox.spark();
    sandbox.file("proc/mounts", "/dev/root / ext4 rw 0 0\n");
    sandbox.gpus(&format!("gpu=1 fan=30 {H200}\ngpu=2 name=Mute"));
    sandbox
}

/// Waits for a reading of the idle cores, and then has them work: one for a quarter of the time, one for all of it.
fn work(sandbox: &Sandbox, has_been_read: impl Fn() -> bool) {
    eventually("the cores are read", || has_been_read().then_some(()));
    sandbox.cpu_ticks(&[(1025, 9075), (3100, 7000)]);
}

fn lines(sandbox: &Sandbox, name: &str) -> Vec<String> {
    let content = fs::read_to_string(sandbox.path(name)).unwrap_or_default();
    content.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
}

/// The lines that start with `prefix` and their comments, without what differs between machines and versions.
fn stable(metrics: &str, prefix: &str) -> String {
    let ours = metrics
        .lines()
        .filter(|line| line.starts_with(prefix) || line.get(7..).is_some_and(|name| name.starts_with(prefix)));
    let line = |line: &str| match line.rsplit_once(' ') {
        Some((series, _)) if line.starts_with("nv_disk_") => format!("{series} VARIES\n"),
        _ => line.replace(env!("CARGO_PKG_VERSION"), "VERSION") + "\n",
    };
    ours.map(line).collect()
}

#[test]
fn nv_monitors_flags_give_the_stored_scrape_and_the_stored_csv() {
    let sandbox = machine();
    sandbox.file("log.csv", "what was here before\n".repeat(100));
    let (monitor, port) = eventually("a port is free", || {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let flags = format!("-n -p {port} --listen 127.0.0.1 -l log.csv -i 1 -t secret -c 9 -g odd -r 5");
        let mut command = sandbox.warpmeter(&flags);
        let monitor =
            Running::start(command.envs([("NV_MONITOR_TOKEN", "weaker"), ("TZ", "XXX-5"), ("LC_ALL", "es_ES")]));
        // Another test may have taken it meanwhile.
        let has_ended = || fs::read_to_string(format!("/proc/{}/stat", monitor.pid())).unwrap().contains(") Z ");
        let has_begun = || lines(&sandbox, "log.csv")[..].first().is_some_and(|line| line.starts_with("timestamp"));
        eventually("it starts", || (has_ended() || has_begun()).then_some(()));
        has_begun().then_some((monitor, port))
    });
    let listeners = fs::read_to_string("/proc/net/tcp").unwrap();
    assert_has(&listeners, &format!(" 0100007F:{port:04X} 00000000:0000 0A "));
    assert_eq!(get(port, "/metrics", "Authorization: Bearer weaker\r\n").1, "Unauthorized\n");
    let token = "Authorization: Bearer secret\r\n";
    assert_has(&get(port, "/anything", token).1, "href=\"/metrics\"");

    work(&sandbox, || scrape(port, token).contains("\nnv_rdma_recv_bytes_per_second{"));
    scrape_with(port, token, "\nnv_cpu_usage_peak_30m_percent 62.5\n");
    let metrics = scrape_with(port, token, "\nnv_disk_total_bytes{");
    assert_eq!(metrics.matches("# TYPE nv_").count(), 41);
    assert_stored("tests/agent/stored/nv-monitor.txt", &stable(&metrics, "nv_"));
    assert_ne!(promtool(&sandbox, &metrics).1, Some(1));
    assert!(!sandbox.path("host/agent.sock").exists());

    let output = monitor.stop();
    assert_eq!((output.status.code(), text(&output.stdout) + &text(&output.stderr)), (Some(0), String::new()));
    let rows = lines(&sandbox, "log.csv");
    let (time, cells) = rows.iter().find(|row| row.contains(",62.5,25.0,100.0,")).unwrap().split_once(',').unwrap();
    assert_stored("tests/agent/stored/nv-monitor.csv", &format!("{}\nTIME,{cells}\n", rows[0]));
    assert!(rows.iter().all(|row| row.split(',').count() == rows[0].split(',').count()));

    assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00.000");
    let seconds = stdout_of(sandbox.command("date").args(["+%s", "-d", &format!("{time}+05:00")]));
    let age = warpmeter::model::snapshot::unix_nanos() / 1_000_000_000 - seconds.trim().parse::<u64>().unwrap();
    assert!(age < 3000, "{time} is not local time");
}

#[test]
fn the_log_and_the_port_work_beside_the_screen() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 name=Shown celsius=61");
    let terminal = Tmux::start(&sandbox, "NV_MONITOR_TOKEN=t", "-l log.csv -i 100 -r 5000 --listen 127.0.0.1:0");
    terminal.shows("Shown");
    let port = listening_port(terminal.pid()).unwrap();
    assert_has(&scrape(port, "Authorization: Bearer t\r\n"), "nv_gpu_temperature_celsius{gpu=\"0\"} 61\n");
    assert_eq!(get(port, "/metrics", "").1, "Unauthorized\n");
    eventually("rows come", || lines(&sandbox, "log.csv").get(5)?.contains(",61,").then_some(()));
    terminal.run("send-keys q");
    assert_has(&terminal.assert_restored(), "status 0");
}

#[test]
fn without_a_gpu_the_csv_has_no_cells_for_one() {
    let sandbox = Sandbox::new();
    let mut monitor = Running::start(&mut sandbox.warpmeter("-n -l /dev/stdout -i 100"));
    let (header, row) = (monitor.line(), monitor.line());
    assert_eq!((header.split(',').count(), row.split(',').count()), (15, 15), "{header}\n{row}");
}

#[test]
fn nv_monitors_mistakes_end_with_its_statuses() {
    let sandbox = Sandbox::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.file("log.csv", "keep");
    let busy = format!("-n -l log.csv --listen 127.0.0.1 -p {}", taken.local_addr().unwrap().port());
    for (flags, why) in
        [("-n", "-n needs -l"), ("-n -l absent/log.csv", "cannot write absent/log.csv"), (&busy, "in use")]
    {
        refuse(&mut sandbox.warpmeter(flags), 1, why);
    }
    refuse(&mut sandbox.warpmeter("-n -l log.csv -x"), 1, "unexpected argument '-x'");
    refuse(&mut sandbox.warpmeter("-n -l"), 1, "a value is required");
    refuse(&mut sandbox.warpmeter("agent -x"), 2, "unexpected argument '-x'");
    assert_eq!(fs::read_to_string(sandbox.path("log.csv")).unwrap(), "keep");
    assert_eq!(stdout_of(&mut sandbox.warpmeter("-v")), concat!("warpmeter ", env!("CARGO_PKG_VERSION"), "\n"));
    assert_has(&stdout_of(&mut sandbox.warpmeter("-h")), "-p <PORT>");
}

#[test]
fn the_agents_csv_is_carried_on_and_set_aside_when_a_gpu_appears() {
    let sandbox = Sandbox::new();
    sandbox.file("log.csv", "someone else's\n");
    let start = || sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms --csv log.csv"));
    let has_rows =
        |count: usize| eventually("rows come", || Some(lines(&sandbox, "log.csv")).filter(|rows| rows.len() > count));
    sandbox.gpus("driver");
    let agent = start();
    has_rows(2);
    drop(agent);
    let before = has_rows(2);
    let _agent = start();
    let after = has_rows(before.len());
    assert!(after.starts_with(&before) && after.iter().filter(|row| row.starts_with("timestamp")).count() == 1);

    sandbox.gpus("gpu=1 celsius=61");
    eventually("it has the GPU", || lines(&sandbox, "log.csv").get(1)?.contains(",,61,,,").then_some(()));
    assert_eq!(lines(&sandbox, "log.csv.1"), ["someone else's"]);
    assert!(lines(&sandbox, "log.csv.2").starts_with(&after));

    // As logrotate does. A row that was on its way may come first, and then it is emptied again.
    eventually("it has a header again", || {
        fs::File::create(sandbox.path("log.csv")).unwrap();
        has_rows(1)[0].starts_with("timestamp,").then_some(())
    });
    fs::rename(sandbox.path("log.csv"), sandbox.path("moved.csv")).unwrap();
    assert!(has_rows(1)[0].starts_with("timestamp,"));
}

#[test]
fn the_agents_csv_stays_within_its_limit_and_replaces_only_its_older_half() {
    let sandbox = Sandbox::new();
    sandbox.cpu_ticks(&[(1, 1); 100]);
    let start = |limit: &str| {
        let mut command = sandbox.warpmeter("agent --interval 50ms --csv log.csv");
        sandbox.agent(command.env("WARPMETER_CSV_MAX_SIZE", limit))
    };
    let size = |name| fs::metadata(sandbox.path(name)).map_or(0, |found| found.len());
    let agent = start("1G");
    eventually("it has more than the next limit allows", || (size("log.csv") > 5000).then_some(()));
    agent.stop();
    let stored = lines(&sandbox, "log.csv");

    sandbox.file("log.csv.older-half", "someone else's\n");
    let agent = start("10kB");
    sandbox.snapshot_like(json!({"files": [{"name": "csv", "up": false}]}));
    assert_eq!(lines(&sandbox, "log.csv.older-half"), ["someone else's"]);
    fs::remove_file(sandbox.path("log.csv.older-half")).unwrap();
    let first = eventually("it is rotated", || lines(&sandbox, "log.csv.older-half").get(1).cloned());
    eventually("it is rotated again", || (lines(&sandbox, "log.csv.older-half")[1] != first).then_some(()));
    let stderr = text(&agent.stop().stderr);
    for message in ["log.csv.1", "that is not a CSV log", "which the next full one replaces"] {
        assert_has(&stderr, message);
    }
    for name in ["log.csv", "log.csv.older-half"] {
        let rows = lines(&sandbox, name);
        assert!(size(name) <= 5000 && rows[0] == stored[0] && !rows[1..].contains(&stored[0]), "{name}: {rows:?}");
    }
    assert_eq!((lines(&sandbox, "log.csv.1"), sandbox.path("log.csv.2").exists()), (stored, false));
}

#[test]
fn a_full_disk_gets_one_message_and_stops_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1");
    let (agent, port) = serve(&sandbox, "--interval 50ms --csv /dev/full");
    (0..3).for_each(|_| sandbox.gpus_seen("gpu=1"));
    assert_has(&scrape(port, ""), "hw_gpu_info");
    assert_eq!(text(&agent.stop().stderr).matches("cannot write /dev/full: No space left").count(), 1);
}

#[test]
fn dcgms_fields_are_the_stored_ones() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    let container = "ab".repeat(32);
    sandbox.file(&format!("logs/train-0_ml_main-{container}.log"), "");
    for (pid, name, content) in [
        (7, "cgroup", format!("0::/kubepods/{container}\n")),
        (8, "cgroup", format!("0::/kubepods/{container}\n")),
        (9, "environ", "SLURM_JOB_ID=4\"2\0".into()),
    ] {
        sandbox.process(pid, b"python", 1, "libcuda.so.1");
        sandbox.file(&format!("proc/{pid}/{name}"), content);
    }
    let sliced = "gpu=2 name=Sliced sliced=1 celsius=40\nmig=3 parent=2 slot=0 used=2097152 total=8388608";
    let users = "process=7 on=1 bytes=1\nprocess=8 on=1 bytes=1\nprocess=9 on=3 bytes=1";
    sandbox.gpus(&format!("gpu=1 {H200}\n{sliced}\ngpu=4 lost=1\n{users}\nxid=31 on=1"));
    let (_agent, port) = serve(&sandbox, "--interval 50ms --compat DCGM --container-logs logs");
    let parts = ["NVLINK_BANDWIDTH_TOTAL{", "SM_ACTIVE{", "err_code=\"31\"", "hpc_job"];
    let metrics =
        eventually("all is read", || Some(scrape(port, "")).filter(|all| parts.iter().all(|part| all.contains(part))));
    assert_stored("tests/agent/stored/dcgm.txt", &stable(&metrics, "DCGM_"));
    assert_ne!(promtool(&sandbox, &metrics).1, Some(1));
    assert!(!metrics.contains("nv_"));

    let both = stdout_of(&mut sandbox.warpmeter("snapshot --compat nv-monitor,dcgm"));
    assert_eq!(stable(&both, "DCGM_"), stable(&metrics, "DCGM_"));
    assert_has(&both, "\nnv_gpu_power_watts{gpu=\"0\"} 689.0\n");
    let series =
        Vec::from_iter(both.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0));
    assert_eq!(BTreeSet::from_iter(&series).len(), series.len());
}
