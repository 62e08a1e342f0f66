//! A metric has one name in Prometheus, whether it was scraped or came over OTLP.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;
use warpmeter::model::catalogue;
use warpmeter::model::metric::Kind;
use warpmeter::sinks::prometheus;

use crate::WORK;
use crate::daemon::OFFER;
use crate::network::{port_of, scrape_with};
use crate::receiver::Receiver;
use crate::support::*;

/// The rules of Prometheus's OTLP receiver and of the Collector's exporters. They look for a unit among the name's
/// single words, so they never find `per_second` there.
fn translate(name: &str, unit: &str, kind: Kind) -> String {
    let known =
        [("s", "seconds"), ("By", "bytes"), ("Cel", "celsius"), ("Hz", "hertz"), ("J", "joules"), ("W", "watts")];
    let mut words = Vec::from_iter(name.split(['.', '_']));
    let (main, per) = unit.split_once('/').unwrap_or((unit, ""));
    if !["", "1"].contains(&main) && !main.contains(['{', '}']) {
        let (_, word) = known.iter().find(|(symbol, _)| *symbol == main).expect("the unit is known here");
        if !words.contains(word) {
            words.push(word);
        }
    }
    if !per.is_empty() && !per.contains(['{', '}']) {
        assert_eq!(per, "s", "the unit is known here");
        words.push("per_second");
    }
    let last = match kind {
        Kind::Counter => "total",
        Kind::Gauge if unit == "1" => "ratio",
        _ => return words.join("_"),
    };
    words.retain(|word| *word != last);
    format!("{}_{last}", words.join("_"))
}

#[test]
fn every_metric_of_the_catalogue_translates_to_its_scraped_name() {
    for metric in catalogue::sections().into_iter().flat_map(|(_, metrics)| metrics) {
        assert_eq!(translate(metric.name, metric.unit, metric.kind), prometheus::name(metric));
    }
}

#[test]
fn what_an_agent_sends_translates_to_what_it_serves() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    let agent = sandbox.agent(&mut sandbox.warpmeter(&format!("agent --listen 127.0.0.1:0 --otlp {}", receiver.url)));
    let mut job = Running::start(&mut sandbox.job(&format!("{WORK} {OFFER} pause")));
    job.paused();
    let served = scrape_with(port_of(&agent), "", "\nprocess_gpu_instructions_per_second{");
    agent.stop();

    let mut request = ExportMetricsServiceRequest::decode(&*receiver.next().body).unwrap();
    let mut sent = request.resource_metrics.remove(0).scope_metrics.remove(0).metrics;
    sent.retain(|metric| metric.name.starts_with("process.") || metric.name.starts_with("gpu."));
    assert!(sent.iter().any(|metric| metric.name == "process.gpu.instructions_per_second"));
    for metric in sent {
        let kind = match metric.data.unwrap() {
            Data::Sum(sum) if sum.is_monotonic => Kind::Counter,
            Data::Sum(_) => Kind::UpDownCounter,
            _ => Kind::Gauge,
        };
        assert_has(&served, &format!("# TYPE {} ", translate(&metric.name, &metric.unit, kind)));
    }
}
