//! All that NVML gives, and the ways in which drivers are known to misbehave.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;
use warpmeter::model::catalogue;
use warpmeter::sinks::prometheus;

use crate::support::*;

fn with_agent(machine: &str) -> (Sandbox, Running) {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    sandbox.gpus(machine);
    let agent = sandbox.quick_agent("unresponsive_seconds = 3");
    // It answers once it has read the machine.
    sandbox.snapshot();
    (sandbox, agent)
}

#[test]
fn every_reading_comes_in_its_unit() {
    let older = "gpu=2 old=1 used=5 total=9 fan=104 encoder=30 decoder=7 pcie_tx=3 pcie_rx=4 cores=6912 capability=80 licensed=1";
    let (sandbox, _agent) = with_agent(&format!("gpu=1 remap_pending=1 {H200}\n{older}"));
    let h200 = json!({
        "index": 0, "minor": 0, "pci_bus_id": "00000000:01:00.0", "multiprocessors": 132, "state": "degraded",
        "memory_reserved_bytes": 642_777_088.0, "memory_busy": 0.45, "memory_temperature_celsius": 70.0,
        "power_limit_watts": 700.0, "energy_joules": 123_456.789, "fan_speed": null, "graphics_clock_mhz": 1605.0,
        "memory_clock_mhz": 3201.0, "max_graphics_clock_mhz": 1980.0, "performance_state": 0, "clock_reasons": 4,
        "engine_activity": 0.99, "sm_activity": 0.9, "sm_occupancy": 0.25, "tensor_activity": 0.75, "dram_activity": 0.4,
        "pcie_transmit_bytes_per_second": 104_857_600.0, "pcie_generation": 5.0, "pcie_lanes": 16.0, "pcie_replays": 3.0,
        "nvlinks": 18.0, "nvlink_transmit_bytes": 1_024_000.0, "nvlink_bytes_per_second": 0.0, "corrected_errors": 7.0,
        "corrected_remapped_rows": 1.0, "remap_pending": true, "remap_failed": false, "vgpu_licensed": null,
    });
    let older = json!({"index": 1, "multiprocessors": 108, "memory_limit_bytes": 9, "memory_reserved_bytes": null,
        "fan_speed": 1.04, "encoder_utilization": 0.3, "decoder_utilization": 0.07, "sm_activity": null,
        "pcie_transmit_bytes_per_second": 3072.0, "pcie_receive_bytes_per_second": 4096.0, "vgpu_licensed": true});
    let host = json!({"driver_version": "580.95.05", "cuda_version": "13.0"});
    let snapshot = sandbox.snapshot_like(json!({"devices": [h200, older], "host": host}));
    for name in ["nvml", "nvml_gpm", "nvml_xid", "nvml_slow"] {
        assert_like(source(&snapshot, name), json!({"up": true, "failures": 0}));
    }
    assert_has(&sandbox.metrics(), "hw_name=\"NVIDIA H200\",hw_type=\"gpu\",hw_state=\"degraded\"} 1\n");
}

#[test]
fn what_a_gpu_lacks_has_no_series_even_if_the_driver_gives_a_blank() {
    let blank = 9_223_372_036_854_775_794_u64;
    let (sandbox, _agent) =
        with_agent(&format!("gpu=1 celsius=40\ngpu=2 nvlinks=0 nvlink_tx={blank} corrected={blank}"));
    let metrics = sandbox.metrics();
    let names: BTreeSet<_> = metrics.lines().filter_map(|line| line.strip_prefix("hw_")?.split('{').next()).collect();
    assert_eq!(
        Vec::from_iter(names),
        ["gpu_info", "gpu_nvlink_links", "status", "temperature_celsius", "temperature_peak_celsius"]
    );
}

#[test]
fn an_idle_gpu_reads_zero_and_so_do_its_processes() {
    let (sandbox, _agent) = with_agent("gpu=1 percent=0 sampled=1\nprocess=10 on=1");
    let metrics = sandbox.metrics();
    assert_has(&metrics, "hw_gpu_task=\"general\"} 0\n");
    assert_has(
        &metrics,
        &format!(
            "process_gpu_utilization_ratio{{gpu_workload=\"unknown\",process_gpu_nvml_pid=\"10\",hw_id=\"{}\"}} 0\n",
            uuid("GPU", 1)
        ),
    );
}

#[test]
fn mig_instances_are_found_again_when_the_layout_changes() {
    let whole = "gpu=1 sliced=1 gpm=1 celsius=50";
    let (sandbox, _agent) = with_agent(&format!(
        "{whole}\nmig=2 parent=1 slot=1 name=NVIDIA_H200_MIG_1g.18gb multiprocessors=16 used=1 total=18 sm=70\nmig=3 parent=1 slot=4 sm=0"
    ));
    let first = json!({"uuid": uuid("MIG", 2), "mig_profile": "1g.18gb", "mig_id": 1, "multiprocessors": 16,
        "utilization": null, "sm_activity": 0.7, "memory_limit_bytes": 18});
    sandbox
        .snapshot_like(json!({"devices": [{"utilization": null, "sm_activity": null}, first, {"sm_activity": 0.0}]}));
    // The new instance has the handle that an old one had.
    sandbox.gpus(&format!("{whole}\nmig=2 uuid=9 parent=1 slot=0 used=2 total=71"));
    let second = json!({"uuid": uuid("MIG", 9), "mig_id": 0, "memory_limit_bytes": 71, "memory_bytes": {"mean": 2.0}});
    sandbox.snapshot_like(json!({"devices": [{"uuid": uuid("GPU", 1)}, second], "alarms": []}));
}

#[test]
fn compute_instances_that_share_memory_count_it_once() {
    let part = |number, slot| {
        format!("mig={number} parent=1 slot={slot} shares=2 name=NVIDIA_A100_MIG_1c.3g.20gb used=7 total=20\n")
    };
    let (sandbox, _agent) = with_agent(&format!("gpu=1 sliced=1\n{}{}process=9 on=3 bytes=6", part(2, 0), part(3, 1)));
    let instance = |id, bytes: Option<u64>| json!({"mig_profile": "3g.20gb", "mig_id": 2, "mig_compute_id": id, "memory_limit_bytes": bytes});
    let process = json!({"devices": [{"device": uuid("MIG", 3), "memory_bytes": 6}]});
    let wanted = json!({"devices": [{}, instance(0, Some(20)), instance(1, None)], "unmeasured_processes": [process]});
    assert_like(&sandbox.snapshot(), wanted);
    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --compat dcgm"));
    assert_eq!(metrics.matches("\nhw_gpu_memory_usage_bytes{").count(), 1);
    assert_has(&metrics, "GPU_I_PROFILE=\"3g.20gb\"");
}

#[test]
fn a_sum_over_mig_series_counts_memory_and_activity_once() {
    let (sandbox, _agent) = with_agent(
        "gpu=1 sliced=1 gpm=1 used=12 total=40\n\
         mig=2 parent=1 slot=0 shares=1 name=NVIDIA_H200_MIG_1c.3g.71gb used=7 total=20 sm=50\n\
         mig=3 parent=1 slot=1 shares=1 name=NVIDIA_H200_MIG_1c.3g.71gb used=7 total=20 sm=50\n\
         mig=4 parent=1 slot=3 used=5 total=10 sm=25\n\
         gpu=5 used=100 total=200",
    );
    let busy = |share| json!({"sm_activity": share});
    sandbox.snapshot_like(json!({"devices": [{"memory_limit_bytes": 40}, busy(0.5), busy(0.5), busy(0.25), {}]}));
    let metrics = sandbox.metrics();
    let sum = |name| -> f64 {
        let lines = metrics.lines().filter(|line| line.starts_with(name));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    };
    let names = ["hw_gpu_memory_usage_bytes{", "hw_gpu_memory_limit_bytes{", "hw_gpu_sm_activity_ratio{"];
    assert_eq!(names.map(sum), [112.0, 230.0, 0.75]);
}

#[test]
fn power_is_bounded_by_what_the_card_can_draw() {
    let cards = [
        ("milliwatts=593000 default_limit=80000 max_limit=175000", None),
        ("milliwatts=593000 name=NVIDIA_GeForce_RTX_4090_Laptop_GPU", None),
        ("milliwatts=4294000", None),
        ("milliwatts=170000 default_limit=80000 max_limit=175000", Some(170.0)),
        ("milliwatts=690000 limit=200000 default_limit=700000", Some(690.0)),
        ("milliwatts=105000 limit=70000", Some(105.0)),
    ];
    let (sandbox, _agent) =
        with_agent(&(1..).zip(cards).map(|(n, (card, _))| format!("gpu={n} {card}\n")).collect::<String>());
    let devices = cards.map(|(_, watts)| json!({"power_watts": watts.map(|watts| json!({"peak": watts}))}));
    let snapshot = sandbox.snapshot();
    assert_like(&snapshot["devices"], json!(devices));
    assert_like(source(&snapshot, "nvml"), json!({"last_error": "GPU 2: power: 4294 W is more than it can draw"}));
}

#[test]
fn nvlink_traffic_never_falls_and_is_not_added_again() {
    let machine = |raw: u32| format!("gpu=1 nvlinks=18 nvlink_tx={raw} nvlink_rx=0 corrected={raw}");
    let (sandbox, _agent) = with_agent(&machine(57_000));
    // It reads 0 for a moment, goes on, and loses a link's part.
    for (raw, total) in [(0, 57_000.0), (57_010, 57_010.0), (21_000, 57_010.0)] {
        sandbox.gpus(&machine(raw));
        // The ECC count is read first and shown as it is, so it tells when the traffic has been read.
        let snapshot = sandbox.snapshot_like(json!({"devices": [{"corrected_errors": f64::from(raw)}]}));
        let gpu = &snapshot["devices"][0];
        assert_like(gpu, json!({"nvlink_transmit_bytes": total * 1024.0}));
        assert!(gpu["nvlink_bytes_per_second"].as_f64().unwrap_or(0.0) == 0.0, "{gpu}");
    }
}

#[test]
fn the_temperature_is_read_where_its_first_call_has_been_retired() {
    let (sandbox, _agent) = with_agent("gpu=1 new=1 celsius=47");
    assert_like(&sandbox.snapshot()["devices"], json!([{"temperature_celsius": {"now": 47.0}}]));
}

#[test]
fn a_failed_list_of_processes_keeps_the_last_for_a_short_while() {
    let (sandbox, _agent) = with_agent("gpu=1\nprocess=9 on=1 bytes=5");
    sandbox.gpus_seen("gpu=1 list_error=999");
    assert_like(&sandbox.snapshot()["unmeasured_processes"], json!([{"devices": [{"memory_bytes": 5}]}]));
    sandbox.snapshot_like(json!({"unmeasured_processes": []}));
}

/// The fake aborts if a set is used after such an error.
#[test]
fn an_event_set_that_fails_is_replaced_and_hides_no_other_gpus_xids() {
    let (sandbox, _agent) = with_agent("gpu=1 events_error=999\ngpu=2\nxid=31 on=2");
    let snapshot = sandbox.snapshot_like(json!({"devices": [{"xids": []}, {"xids": [{"code": 31}]}]}));
    assert_like(source(&snapshot, "nvml_xid"), json!({"up": false}));
    sandbox.gpus_seen("gpu=1\ngpu=2 events_error=999\nxid=31 on=2");
    sandbox.gpus("gpu=1\ngpu=2\nxid=31 on=2\nxid=13 on=1\nxid=43 on=2");
    sandbox.snapshot_like(json!({"devices": [{"xids": [{"code": 13}]}, {"xids": [{}, {"code": 43}]}]}));
}

#[test]
fn a_mismatched_driver_is_named_and_tried_again() {
    let (sandbox, _agent) = with_agent("driver error=18\ngpu=1");
    let snapshot = sandbox.snapshot();
    assert_has(&source(&snapshot, "nvml")["last_error"].to_string(), "differ in version");
    assert_like(&snapshot, json!({"devices": [], "host": {"load_averages": [1.5, 0.75, 0.25]}}));
    assert_has(&sandbox.metrics(), "warpmeter_source_up{warpmeter_source=\"nvml\"} 0\n");
    sandbox.gpus("gpu=1");
    assert_like(source(&sandbox.snapshot_like(json!({"devices": [{}]})), "nvml"), json!({"up": true}));
}

#[test]
fn nvml_is_opened_by_its_versioned_name() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1");
    fs::rename(sandbox.path("nvml.so"), sandbox.folder("lib", 0o755).join("libnvidia-ml.so.1")).unwrap();
    let mut snapshot = sandbox.warpmeter("snapshot");
    snapshot.env_remove("WARPMETER_NVML").env("LD_LIBRARY_PATH", sandbox.path("lib"));
    assert_like(&json_of(&mut snapshot)["devices"], json!([{"uuid": uuid("GPU", 1)}]));
}

#[test]
fn a_gpu_that_is_lost_in_any_way_keeps_its_name_and_is_exported_as_failed() {
    let healthy =
        |numbers: &[u8]| numbers.iter().map(|number| format!("gpu={number} celsius=50\n")).collect::<String>();
    let (sandbox, _agent) = with_agent(&healthy(&[1, 2, 3, 4]));
    let state = |number, state: &str| {
        let now = (state == "ok").then_some(50.0);
        json!({"uuid": uuid("GPU", number), "state": state, "temperature_celsius": {"now": now}})
    };
    sandbox.gpus(&format!("gpu=1 lost=1\ngpu=2 lost=2\n{}", healthy(&[4])));
    let devices = [state(1, "lost"), state(2, "lost"), state(4, "ok"), state(3, "lost")];
    let alarms = ["gpu_lost", "gpu_failed"].map(|kind| vec![json!({"kind": kind}); 3]).concat();
    sandbox.snapshot_like(json!({"devices": devices, "alarms": alarms}));
    sandbox.snapshot_like(json!({"devices": ([0, 1, 2, 3].map(|index| json!({"index": index})))}));
    let failed = format!(
        "hw_status{{hw_id=\"{}\",hw_name=\"Fake GPU\",hw_type=\"gpu\",hw_state=\"failed\"}} 1\n",
        uuid("GPU", 1)
    );
    assert_has(&sandbox.metrics(), &failed);

    sandbox.gpus(&healthy(&[1, 2, 3, 4]));
    sandbox.snapshot_like(json!({"devices": ([1, 2, 3, 4].map(|number| state(number, "ok"))), "alarms": []}));
}

#[test]
fn process_lists_are_read_whole_at_either_width() {
    for driver in ["", "driver wide=1"] {
        let many: String = (1..=300).map(|pid| format!("process={pid} on=1 bytes={}\n", pid * 3)).collect();
        let others = "process=7 on=1 graphics=1 bytes=21\nprocess=301 on=1 mps=1 bytes=903\nprocess=302 on=1 graphics=1 bytes=906";
        let (sandbox, _agent) = with_agent(&format!("{driver}\ngpu=1\n{many}{others}"));
        let process =
            |pid: u32| json!({"nvml_pid": pid, "devices": [{"memory_bytes": pid * 3, "graphics": pid == 302}]});
        assert_like(&sandbox.snapshot()["unmeasured_processes"], (1..=302).map(process).collect());
    }
}

#[test]
fn junk_samples_give_no_process_a_utilisation() {
    let processes =
        "process=10 on=1 sm=40\nprocess=11 on=1 sm=37100\nprocess=12 on=1\nprocess=13 on=1\nprocess=14 on=1";
    let junk =
        "sample=4294967295 on=1 sm=9\nsample=12 on=1 sm=99 micros=5\nsample=13 on=1 sm=99 micros=9000000000000000";
    let (sandbox, _agent) = with_agent(&format!("gpu=1 sampled=1 junk=1\n{processes}\n{junk}"));
    let wanted = [Some(0.4), None, None, None, Some(0.0)].map(|share| json!({"devices": [{"utilization": share}]}));
    let snapshot = sandbox.snapshot_like(json!({"unmeasured_processes": wanted}));
    assert_like(source(&snapshot, "nvml"), json!({"last_error": "GPU 0: process utilisation: 37100 is impossible"}));
}

#[test]
fn sixty_four_gpus_with_odd_names_add_no_name_to_the_catalogues() {
    let odd = |number: usize| ["name=\u{7f}", "name=a\"b\\c_[us]", "name=\x1b[2J"][number % 3];
    let (sandbox, _agent) = with_agent(&(1..=64).map(|n| format!("gpu={n} {} {H200}\n", odd(n))).collect::<String>());
    sandbox.snapshot_like(json!({"devices": vec![json!({"sm_activity": 0.9, "corrected_errors": 7.0}); 64]}));
    let metrics = sandbox.metrics();
    let known: BTreeSet<_> = catalogue::sections().into_iter().flat_map(|(_, all)| all).map(prometheus::name).collect();
    let series: Vec<_> =
        metrics.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert!(
        series
            .iter()
            .all(|series| known.contains(series.split('{').next().unwrap()) && !series.contains(char::is_control))
    );
    assert_eq!(series.iter().collect::<BTreeSet<_>>().len(), series.len(), "a series comes twice");
    assert_eq!(series.iter().filter(|series| series.starts_with("hw_energy_joules_total")).count(), 64);
    assert_has(&metrics, r#"hw_name="a\"b\\c [us]""#);
}

#[test]
fn each_xid_has_a_count_a_time_and_an_event() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1\ngpu=2");
    let _agent = sandbox.quick_agent("xid_seconds = 1");
    sandbox.gpus("gpu=1\ngpu=2\nxid=62 on=2\nxid=45 on=2\nxid=45 on=2");
    let xids = json!([{"code": 62, "count": 1}, {"code": 45, "count": 2}]);
    let [first, second] = [62, 45].map(|code| json!({"kind": "xid", "number": code, "device": uuid("GPU", 2)}));
    let events = [first, second, json!({"kind": "gpu_failed"})];
    let snapshot = sandbox.snapshot_like(json!({"devices": [{"xids": []}, {"xids": xids}], "events": events}));
    let seen = snapshot["devices"][1]["xids"][1]["last_unix_nanos"].as_u64().unwrap();
    let metrics = sandbox.metrics();
    let labels = format!("{{hw_id=\"{}\",hw_name=\"Fake GPU\",hw_gpu_xid=\"45\"}}", uuid("GPU", 2));
    assert_has(&metrics, &format!("hw_gpu_xid_errors_total{labels} 2\n"));
    assert_has(&metrics, &format!("hw_gpu_xid_last_seen_seconds{labels} {}\n", seen as f64 / 1e9));
    sandbox.snapshot_like(json!({"alarms": [{"kind": "gpu_failed"}], "devices": [{}, {"xids": xids}]}));
}

#[test]
fn a_gpu_that_sleeps_is_not_woken() {
    let sandbox = Sandbox::new();
    let power = |status| sandbox.files("sys/bus/pci/devices/0000:ab:00.0/power", &[("runtime_status", status)]);
    sandbox.folder("sys/bus/pci/drivers/nvidia/0000:ab:00.0", 0o755);
    power("suspended");
    sandbox.gpus("gpu=171 celsius=40");
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms"));
    sandbox.snapshot_like(json!({"devices": [{"state": "suspended"}], "alarms": []}));
    assert!(!sandbox.path("gpus.starts").exists(), "starting NVML wakes every GPU");

    power("active");
    sandbox.snapshot_like(json!({"devices": [{"state": "ok", "temperature_celsius": {"now": 40.0}}]}));
    power("suspended");
    sandbox.snapshot_like(json!({"devices": [{"state": "suspended", "temperature_celsius": {"now": null}}]}));
    sandbox.gpus_seen("gpu=171 asleep=1");
    assert!(!sandbox.path("gpus.wakes").exists());
    assert_has(
        &sandbox.metrics(),
        &format!("hw_gpu_suspended{{hw_id=\"{}\",hw_name=\"Fake GPU\"}} 1\n", uuid("GPU", 171)),
    );
}

#[test]
fn a_gpu_that_cannot_be_read_is_never_called_ok() {
    let (sandbox, _agent) = with_agent("gpu=1 failing=999\ngpu=2 failing=16\ngpu=3 failing=17\ngpu=4 celsius=40");
    let states = |states: [&str; 4]| json!({"devices": states.map(|state| json!({"state": state}))});
    sandbox.snapshot_like(states(["lost", "lost", "ok", "ok"]));
    sandbox.gpus("driver hang=1");
    eventually("it is silent", || (sandbox.snapshot()["devices"][3]["state"] == "silent").then_some(()));
    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus --compat dcgm"));
    assert!(!metrics.contains("hw_state=\"ok\"} 1") && !metrics.contains("DCGM_FI_DEV_XID_ERRORS{"), "{metrics}");
}

#[test]
fn a_driver_that_is_slow_to_start_is_waited_for() {
    let sandbox = Sandbox::new();
    sandbox.gpus("driver slow=4\ngpu=1");
    assert_like(&sandbox.snapshot()["devices"], json!([{"uuid": uuid("GPU", 1)}]));
}

#[test]
fn a_process_has_its_memory_where_it_has_launched_nothing() {
    let (sandbox, _agent) = with_agent("gpu=1\ngpu=2");
    let mut job = Running::start(&mut sandbox.job(&format!("{} offer=WARPMETER_SOCKET pause", crate::WORK)));
    let pid = job.paused();
    sandbox.process(pid, b"job", 1, "libcuda.so.1");
    sandbox.gpus(&format!("gpu=1\ngpu=2\nprocess={pid} on=1 bytes=5\nprocess={pid} on=2 bytes=70"));
    sandbox.snapshot_like(json!({"processes": [{"devices": [{"memory_bytes": 5}, {"memory_bytes": 70}]}]}));
    let on_second = format!("hw_id=\"{}\"}} 70", uuid("GPU", 2));
    assert!(sandbox.metrics().lines().any(|line| line.starts_with("process_gpu_memory") && line.ends_with(&on_second)));
}

#[test]
fn a_process_is_known_by_whatever_of_it_can_be_read() {
    let sandbox = Sandbox::new();
    sandbox.process(10, b"guarded", 1, "libcuda.so.1");
    sandbox.file("proc/10/status", "Name:\tguarded\nUid:\t5001\t5002\t5002\t5002\n");
    ["proc/10/maps", "proc/self/ns/pid"].into_iter().for_each(|name| fs::remove_file(sandbox.path(name)).unwrap());
    sandbox.gpus("gpu=1\nprocess=10 on=1\nprocess=11 on=1");
    let wanted = json!([{"pid": 10, "name": "guarded", "uid": 5002, "preloaded": null}, {"pid": null, "nvml_pid": 11}]);
    assert_like(&sandbox.snapshot()["unmeasured_processes"], wanted);
}
