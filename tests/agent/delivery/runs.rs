//! The agent takes over a job whose `run --otlp` has gone.

use rustix::process::Signal;
use warpmeter::model::cumulative::MAX_EXPORTED;

use super::*;

fn job_steps() -> String {
    format!("{} offer {OFFER} pause launch=1000", launching(10))
}

#[test]
fn the_agent_sends_what_a_killed_run_had_not() {
    for mode in ["", "--otlp-temporality delta"] {
        let (sandbox, mut of_agent, mut of_run) = (Sandbox::new(), BackEnd::new(), BackEnd::new());
        let _agent = of_agent.agent(&sandbox, mode);
        let mut run = Running::start(sandbox.run_job(&format!("{} {mode}", of_run.flag()), &job_steps()).envs([OFTEN]));
        run.paused();
        of_run.expect(10.0);
        // By the time that it sends more, it has noted that those were accepted.
        let answered = of_run.proxy.with(|proxy| proxy.answered);
        eventually("it sends more", || of_run.proxy.with(|proxy| (proxy.answered > answered + 3).then_some(())));
        signal(run.pid(), Signal::KILL);
        run.finish();
        of_agent.expect(1000.0);
        of_run.expect(10.0);
    }
}

#[test]
fn the_agent_sends_what_a_job_does_after_its_run_has_ended() {
    let (sandbox, mut of_agent, mut of_run) = (Sandbox::new(), BackEnd::new(), BackEnd::new());
    let _agent = of_agent.agent(&sandbox, "");
    succeed(sandbox.command("mkfifo").args(["go", "ready"]));
    let script = format!("$FAKE_JOB {} 0<>go >ready 2>&1 & read pid <ready", job_steps());
    succeed(&mut sandbox.run_script(&of_run.flag(), &script));
    of_run.expect(10.0);
    fs::write(sandbox.path("go"), "\n").unwrap();
    of_agent.expect(1000.0);

    // This one starts when its `run` is gone already.
    succeed(sandbox.job(&format!("{} {OFFER}", launching(5))).env("WARPMETER_RUN_EXPORTS", "1"));
    of_agent.expect(1005.0);
}

#[test]
fn the_agent_sends_all_of_a_run_whose_receiver_is_dead() {
    let (sandbox, mut of_agent, of_run) = (Sandbox::new(), BackEnd::new(), BackEnd::new());
    let _agent = of_agent.agent(&sandbox, "--keep-ended 0");
    of_run.proxy.with(|proxy| proxy.is_down = true);
    assert_has(&stderr_of(&mut sandbox.run_job(&of_run.flag(), &job_steps())), "did not reach");
    of_agent.expect(1010.0);
}

#[test]
fn a_run_keeps_its_job_through_a_restart_of_the_agent() {
    let (sandbox, mut of_agent, mut of_run) = (Sandbox::new(), BackEnd::new(), BackEnd::new());
    let agent = of_agent.agent(&sandbox, "");
    let steps = format!("{} offer {OFFER} pause {OFFER} sleep=4000 launch=1000", launching(10));
    let mut run = Running::start(&mut sandbox.run_job(&of_run.flag(), &steps));
    run.paused();
    End::Kill.apply(agent, &sandbox);
    let agent = of_agent.agent(&sandbox, "");
    run.finish();
    short_job(&sandbox, 1);
    agent.stop();
    of_run.expect(1010.0);
    of_agent.expect(1.0);
}

#[test]
fn a_run_that_was_suspended_through_a_restart_gets_its_job_back() {
    let (sandbox, mut of_agent, mut of_run) = (Sandbox::new(), BackEnd::new(), BackEnd::new());
    let agent = of_agent.agent(&sandbox, "");
    let steps = format!("{} offer {OFFER} pause {OFFER} pause sleep=2000 launch=1000", launching(10));
    let mut run = Running::start(sandbox.run_job(&of_run.flag(), &steps).envs([OFTEN]));
    run.paused();
    of_run.expect(10.0);
    signal(run.pid(), Signal::STOP);
    agent.stop();
    let agent = of_agent.agent(&sandbox, "");
    resume(&mut run);
    eventually("the agent takes over", || (!of_agent.receiver.next().values(LAUNCHES).is_empty()).then_some(()));
    signal(run.pid(), Signal::CONT);
    run.finish();
    agent.stop();
    of_run.expect(1010.0);
    of_agent.expect(0.0);
}

#[test]
fn a_job_past_the_limit_on_series_is_taken_over_too() {
    let (sandbox, mut of_agent, of_run) = (Sandbox::new(), BackEnd::new(), BackEnd::new());
    let agent = sandbox.agent(&mut sandbox.warpmeter(&format!("agent {} --keep-ended 1h", of_agent.flag())));
    (0..MAX_EXPORTED).for_each(|_| _ = succeed(&mut sandbox.job(OFFER)));
    of_run.proxy.with(|proxy| proxy.is_down = true);
    succeed(&mut sandbox.run_job(&of_run.flag(), &job_steps()));
    agent.stop();
    assert_eq!(of_agent.total(LAUNCHES), 1010.0);
}

/// An agent that exports only when it stops, so that the proxy's faults meet the requests of a `run`.
fn quiet_agent(sandbox: &Sandbox, back_end: &BackEnd, mode: &str) -> Running {
    sandbox.meminfo(&[]);
    let mut command = sandbox.warpmeter(&format!("agent {} {mode}", back_end.flag()));
    sandbox.agent(command.env("OTEL_METRIC_EXPORT_INTERVAL", "3600000"))
}

#[test]
fn an_export_that_was_stored_without_an_answer_counts_once() {
    for mode in ["", "--otlp-temporality delta", "--otlp-pids false"] {
        let (sandbox, mut back_end) = (Sandbox::new(), BackEnd::new());
        let agent = quiet_agent(&sandbox, &back_end, mode);
        back_end.proxy.with(|proxy| proxy.faults.push_back(Fault::Timeout));
        let mut run = sandbox.run_job(&format!("{} {mode}", back_end.flag()), &job_steps());
        let mut run = Running::start(run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"));
        run.paused();
        sandbox.snapshot();
        run.type_in("\n");
        back_end.expect(1010.0);
        signal(run.pid(), Signal::KILL);
        run.finish();
        agent.stop();
        back_end.expect(1010.0);
    }
}

#[test]
fn an_export_that_was_cut_off_unstored_arrives_through_refusals_and_a_restart() {
    let (sandbox, mut back_end) = (Sandbox::new(), BackEnd::new());
    let agent = quiet_agent(&sandbox, &back_end, "");
    back_end.proxy.with(|proxy| proxy.is_down = true);
    let mut run = Running::start(&mut sandbox.run_job(&back_end.flag(), &job_steps()));
    run.paused();
    // The agent has checked the `run` by the time that it answers.
    sandbox.snapshot();
    run.finish();
    agent.stop();
    back_end.proxy.with(|proxy| {
        proxy.is_down = false;
        proxy.faults.extend([Fault::Status(401); 10]);
    });
    let agent = back_end.agent(&sandbox, "");
    back_end.expect(1010.0);
    agent.stop();
    back_end.expect(1010.0);
    assert!(!has_launches_under_the_agents_name(&back_end));
}

/// Only an agent sends the host's series while one runs.
fn has_launches_under_the_agents_name(back_end: &BackEnd) -> bool {
    let writers = |name| back_end.points.iter().filter(move |it| it.name == name).map(|it| &it.attributes[WRITER]);
    let agent = writers("system.memory.usage").next().unwrap();
    writers(LAUNCHES).any(|writer| writer == agent)
}

#[test]
fn the_agent_lends_its_credentials_to_no_request_of_a_run() {
    let (sandbox, mut back_end) = (Sandbox::new(), BackEnd::new());
    sandbox.meminfo(&[]);
    let mut command = sandbox.warpmeter(&format!("agent {}", back_end.flag()));
    let agent = sandbox.agent(command.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=secret"));
    back_end.proxy.with(|proxy| proxy.is_down = true);
    succeed(&mut sandbox.run_job(&back_end.flag(), &job_steps()));
    back_end.proxy.with(|proxy| proxy.is_down = false);
    agent.stop();
    back_end.expect(1010.0);
    assert!(has_launches_under_the_agents_name(&back_end));
}
