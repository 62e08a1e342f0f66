//! Letting go of the driver, and taking it again.

use std::fs;

use serde_json::json;

use crate::support::*;

/// How often NVML has been started, and shut down.
fn starts_and_stops(sandbox: &Sandbox) -> [u64; 2] {
    ["gpus.starts", "gpus.stops"].map(|name| fs::metadata(sandbox.path(name)).map_or(0, |file| file.len()))
}

fn has_nvml_loaded(agent: &Running) -> bool {
    fs::read_to_string(format!("/proc/{}/maps", agent.pid())).unwrap().contains("libfake-nvml")
}

#[test]
fn a_release_unloads_nvml_and_the_agent_comes_back_to_a_new_driver() {
    let sandbox = Sandbox::new();
    let in_mig_mode = "gpu=3 sliced=1 gpm=1\nmig=4 parent=3 slot=1 sm=5";
    sandbox.gpus(&format!("gpu=1 {H200}\ngpu=2 {H200}\n{in_mig_mode}\nxid=119 on=2\nprocess=9 on=1"));
    let agent = sandbox.quick_agent("");
    sandbox.snapshot_like(json!({"devices": [{"state": "ok"}, {"state": "failed"}, {}, {}]}));

    assert_has(&stderr_of(&mut sandbox.warpmeter("release")), "has let go of the driver for 600 s");
    assert_eq!((starts_and_stops(&sandbox), has_nvml_loaded(&agent)), ([1, 1], false));
    let released = |health| json!({"state": "released", "health": health, "power_limit_watts": null});
    let devices = [released(json!(null)), released(json!({"status": "failed"})), released(json!(null))];
    let snapshot = sandbox.snapshot();
    assert_like(&snapshot, json!({"devices": devices, "unmeasured_processes": [], "host": {"driver_released": true}}));
    assert_like(source(&snapshot, "nvml"), json!({"up": true}));
    assert_eq!(sandbox.metrics().matches("\nhw_gpu_released{").count(), 3);

    // The second GPU has been reset, and the third replaced by another in its slot.
    sandbox.gpus(&format!("driver version=590\ngpu=1 {H200}\ngpu=2 {H200}\ngpu=3 uuid=7"));
    succeed(&mut sandbox.warpmeter("release --end"));
    let reset = json!({"state": "ok", "xids": [{"code": 119, "count": 1, "cleared": true}]});
    let devices = [json!({"state": "ok"}), reset, json!({"state": "ok", "uuid": uuid("GPU", 7)})];
    sandbox
        .snapshot_like(json!({"devices": devices, "host": {"driver_version": "590.95.05", "driver_released": false}}));
    assert_eq!(starts_and_stops(&sandbox), [2, 1]);
}

#[test]
fn an_xid_outlasts_a_release_on_a_gpu_that_cannot_have_been_reset() {
    let sandbox = Sandbox::new();
    let gpus = "gpu=1\ngpu=2\ngpu=3";
    sandbox.gpus(&format!("{gpus}\nxid=74 on=1\nxid=74 on=2\nxid=74 on=3\nprocess=8 on=1\nprocess=9 on=2"));
    let _agent = sandbox.quick_agent("");
    let reaches = |states: [&str; 3]| {
        sandbox.snapshot_like(json!({"devices": states.map(|state| json!({"state": state}))}));
    };
    let release_and_find = |processes: &str| {
        succeed(&mut sandbox.warpmeter("release"));
        sandbox.gpus(&format!("{gpus}\n{processes}"));
        succeed(&mut sandbox.warpmeter("release --end"));
    };
    reaches(["degraded"; 3]);

    // The first GPU keeps its process, the second gets a new one, and the third has none.
    release_and_find("process=8 on=1\nprocess=10 on=2");
    reaches(["degraded", "ok", "ok"]);
    release_and_find("");
    reaches(["ok"; 3]);
}

#[test]
fn an_xid_outlasts_the_agent_on_a_gpu_that_cannot_have_been_reset() {
    let sandbox = Sandbox::new();
    let gpus = "gpu=1\ngpu=2\nprocess=8 on=1";
    sandbox.gpus(&format!("{gpus}\nxid=74 on=1\nxid=74 on=2"));
    let mut agent = sandbox.quick_agent("");
    sandbox.snapshot_like(json!({"devices": [{"state": "degraded"}, {"state": "degraded"}]}));
    for _ in 0..2 {
        agent.stop();
        sandbox.gpus(gpus);
        // Long enough for a reset, which the GPU without a process may have had.
        std::thread::sleep(std::time::Duration::from_millis(3100));
        agent = sandbox.quick_agent("");
        let kept = json!({"state": "degraded", "xids": [{"code": 74, "count": 0}]});
        let snapshot = sandbox.snapshot_like(json!({"devices": [kept, {"state": "ok"}]}));
        assert!(!snapshot["events"].to_string().contains("XID_74"), "{}", snapshot["events"]);
    }
}

#[test]
fn a_restart_during_a_release_does_not_keep_the_xid_of_a_gpu_that_was_reset() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1\nxid=119 on=1");
    let agent = sandbox.quick_agent("");
    sandbox.snapshot_like(json!({"devices": [{"state": "failed"}]}));
    succeed(&mut sandbox.warpmeter("release"));
    sandbox.gpus("gpu=1");
    agent.stop();
    let _agent = sandbox.quick_agent("");
    sandbox.snapshot_like(json!({"devices": [{"state": "ok", "xids": [{"code": 119, "cleared": true}]}]}));
}

#[test]
fn a_release_lasts_for_its_program_or_its_time() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 celsius=50");
    let _agent = sandbox.quick_agent("");
    let is_back = || sandbox.snapshot_like(json!({"devices": [{"state": "ok"}], "events": []}));
    is_back();
    // Each release comes right after the end of the one before.
    for _ in 0..3 {
        let mut release = sandbox.warpmeter("release -- sh -c");
        let output = release.arg("cmp gpus.starts gpus.stops && exit 7").output().unwrap();
        assert_eq!(output.status.code(), Some(7), "{output:?}");
    }
    is_back();
    refuse(&mut sandbox.warpmeter("release -- ./absent"), 125, "cannot run ./absent");
    is_back();
    succeed(&mut sandbox.warpmeter("release --for 1s"));
    is_back();
}

#[test]
fn the_program_is_not_run_while_a_call_holds_the_driver() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 hung=1\ngpu=2 celsius=50");
    let _agent = sandbox.quick_agent("unresponsive_seconds = 0.5");
    refuse(&mut sandbox.warpmeter("release -- echo ran"), 125, "a call into the driver has not returned");
    assert_eq!(starts_and_stops(&sandbox), [1, 0]);
    sandbox.gpus("gpu=1\ngpu=2 celsius=51");
    sandbox.snapshot_like(json!({"devices": [{"state": "ok"}, {"temperature_celsius": {"now": 51.0}}]}));
}

#[test]
fn without_an_agent_the_program_just_runs() {
    assert_eq!(stdout_of(&mut Sandbox::new().warpmeter("release -- echo ran")), "ran\n");
}

#[test]
fn nvml_is_started_anew_when_the_driver_was_reloaded_under_it() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1");
    let _agent = sandbox.quick_agent("");
    sandbox.snapshot_like(json!({"devices": [{"state": "ok"}]}));
    sandbox.gpus("driver count_error=18 version=590\ngpu=1");
    sandbox.snapshot_like(json!({"host": {"driver_version": "590.95.05"}}));
    sandbox.gpus("driver version=590\ngpu=1");
    sandbox.snapshot_like(json!({"devices": [{"state": "ok"}], "alarms": []}));
}
