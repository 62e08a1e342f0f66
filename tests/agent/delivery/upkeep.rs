//! The agent keeps its socket, its settings and each user's share of the series.

use std::os::unix::net::UnixStream;

use serde_json::json;
use warpmeter::model::cumulative::MAX_EXPORTED;

use super::*;
use crate::network::get;
use crate::prometheus::serve;

#[test]
fn a_deleted_socket_is_made_again_and_health_fails_until_then() {
    let sandbox = Sandbox::new();
    let (agent, port) = serve(&sandbox, "--interval 50ms");
    let health = |status: &str| eventually(status, || get(port, "/health", "").0.contains(status).then_some(()));
    fs::remove_file(sandbox.path("host/agent.sock")).unwrap();
    short_job(&sandbox, 10);
    fs::rename(sandbox.path("host"), sandbox.path("moved")).unwrap();
    short_job(&sandbox, 20);
    sandbox.snapshot_like(json!({"processes": [{"launches": 10}, {"launches": 20}]}));
    refuse(&mut sandbox.warpmeter("agent"), 1, "another warpmeter is listening");
    health("200");

    sandbox.file("host/obstacle", "");
    fs::rename(sandbox.path("host/obstacle"), sandbox.path("host/agent.sock")).unwrap();
    health("503");
    fs::remove_file(sandbox.path("host/agent.sock")).unwrap();
    health("200");
    UnixStream::connect(sandbox.path("host/agent.sock")).unwrap();
    assert_has(&text(&agent.stop().stderr), "had been removed, and was made again");
}

#[test]
fn settings_outlive_the_agent_and_its_flags_do_not() {
    for end in End::WITH_A_HANDOVER {
        let sandbox = Sandbox::new();
        let agent = sandbox.agent(&mut sandbox.warpmeter("agent --hardware-counters"));
        let mut job = Running::start(&mut sandbox.job(&format!("{} {OFFER} pause {OFFER} pause", launching(1))));
        let pid = job.paused();
        succeed(&mut sandbox.warpmeter("set enabled=false"));
        succeed(&mut sandbox.warpmeter(&format!("set --pid {pid} budget=3")));
        eventually("they are saved", || {
            fs::read_to_string(sandbox.path("host/agent.handover")).ok().filter(|file| file.contains("budget=3"))
        });
        end.apply(agent, &sandbox);

        let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        resume(&mut job);
        let _later = paused_job(&sandbox, &format!("{} {OFFER} pause", launching(1)));
        let answer = stdout_of(&mut sandbox.warpmeter("set metrics=timing"));
        assert_eq!([answer.matches("enabled=false").count(), answer.matches("budget=3").count()], [2, 1], "{answer}");
        assert!(!answer.contains("hardware_counters"), "{answer}");
    }
}

#[test]
fn a_process_past_the_limit_gets_series_when_there_is_room() {
    let (sandbox, mut back_end) = (Sandbox::new(), BackEnd::new());
    let mut command = sandbox.warpmeter(&format!("agent {} --keep-ended 1h --without kernel", back_end.flag()));
    let agent = sandbox.agent(sandbox.with_fake_clock(command.env("OTEL_METRIC_EXPORT_INTERVAL", "600000")));
    (0..MAX_EXPORTED).for_each(|_| short_job(&sandbox, 1));
    let mut job = paused_job(&sandbox, &format!("name=late {} {OFFER} pause launch=1000 pause", launching(10)));
    let metrics = || stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
    assert!(!metrics().contains("\"late\""));
    assert_eq!(source(&sandbox.snapshot(), "processes")["failures"], 1);

    sandbox.set_clocks(0, 7200);
    eventually("it gets series", || metrics().contains("\"late\"").then_some(()));
    resume(&mut job);
    assert_has(&text(&agent.stop().stderr), "the limit on series is reached");
    assert_eq!(back_end.total(LAUNCHES), MAX_EXPORTED as f64 + 1010.0);
}
