//! Several writers on one host.

use std::collections::HashSet;

use crate::WORK;
use crate::otlp_settings::export_to;
use crate::receiver::{Receiver, Request};
use crate::support::*;

const INSTANCE: &str = "service.instance.id";

fn has_host_series(request: &Request) -> bool {
    let is_shared = |name: &str| ["system.", "hw."].iter().any(|start| name.starts_with(start));
    request.points.iter().any(|point| is_shared(&point.name))
}

#[test]
fn each_writer_has_an_identity_and_an_agent_keeps_its_own() {
    let (sandbox, elsewhere, receiver) = (Sandbox::new(), Sandbox::new(), Receiver::start(&[], None));
    let of_agent = |sandbox: &Sandbox, attributes: &str| {
        let mut agent = sandbox.warpmeter(&format!("agent --otlp {}", receiver.url));
        sandbox.agent(agent.env("OTEL_RESOURCE_ATTRIBUTES", attributes)).stop();
        receiver.next().resource[INSTANCE].clone()
    };
    let of_run = || {
        succeed(&mut export_to(&sandbox, &receiver.url));
        receiver.next().resource[INSTANCE].clone()
    };
    let first = of_agent(&sandbox, "");
    assert_eq!(of_agent(&sandbox, ""), first);
    let all = [first, of_agent(&sandbox, "host.name=other"), of_agent(&elsewhere, ""), of_run(), of_run()];
    assert_eq!(HashSet::<_>::from_iter(&all).len(), all.len(), "{all:?}");
    assert_eq!(of_agent(&sandbox, "service.instance.id=chosen"), "chosen");
}

#[test]
fn a_run_leaves_the_hosts_series_to_an_agent_with_the_same_receiver() {
    let (sandbox, shared, own) = (Sandbox::new(), Receiver::start(&[], None), Receiver::start(&[], None));
    sandbox.gpus("gpu=1 celsius=91");
    let agent = sandbox.agent(&mut sandbox.warpmeter(&format!("agent --otlp {}", shared.url)));
    // It answers once it has started.
    sandbox.snapshot();
    for (receiver, sends_them) in [(&shared, false), (&own, true)] {
        succeed(&mut export_to(&sandbox, &receiver.url));
        let request = receiver.next();
        assert_eq!((request.values("process.gpu.launches"), has_host_series(&request)), (vec![10.0], sends_them));
    }
    agent.stop();
    assert_eq!(shared.next().values("hw.temperature"), [91.0]);
}

#[test]
fn of_two_runs_one_sends_the_hosts_series_and_the_other_takes_over() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    sandbox.gpus("gpu=1 celsius=61");
    let start = |name: &str| {
        let mut run = sandbox.run_job(&format!("--otlp {}", receiver.url), &format!("{WORK} offer pause"));
        Running::start(run.env("OTEL_METRIC_EXPORT_INTERVAL", "100").env("OTEL_SERVICE_NAME", name))
    };
    let await_export = |name: &str, wanted: bool| {
        eventually(&format!("{name} exports"), || {
            let request = receiver.next();
            let is_its = request.resource["service.name"] == name;
            assert!(wanted || !is_its || !has_host_series(&request), "{request:?}");
            let name = if wanted { "hw.temperature" } else { "process.gpu.launches" };
            (is_its && !request.values(name).is_empty()).then_some(())
        })
    };
    let first = start("first");
    await_export("first", true);
    let _second = start("second");
    await_export("second", false);
    first.finish();
    await_export("second", true);
}
