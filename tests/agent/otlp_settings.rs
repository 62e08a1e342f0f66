//! Which of OTLP's settings apply, when a program's own SDK reads the same variables.

use std::process::Command;

use crate::WORK;
use crate::receiver::Receiver;
use crate::support::*;

const HEADERS: (&str, &str) = ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=secret");

pub fn export_to(sandbox: &Sandbox, url: &str) -> Command {
    sandbox.run_job(&format!("--otlp {url}"), &format!("{WORK} offer"))
}

#[test]
fn a_variables_credential_goes_only_to_the_endpoint_that_it_was_set_for() {
    let (sandbox, ours, other) = (Sandbox::new(), Receiver::start(&[], None), Receiver::start(&[], None));
    let (our_path, our_tls) = (format!("{}/v1/traces", ours.url), ours.url.replace("http", "https"));
    let cases = [
        ("HEADERS", vec![], true),
        ("HEADERS", vec![("ENDPOINT", &ours.url)], true),
        ("HEADERS", vec![("TRACES_ENDPOINT", &our_path)], true),
        ("HEADERS", vec![("ENDPOINT", &other.url)], false),
        ("HEADERS", vec![("ENDPOINT", &our_tls)], false),
        ("HEADERS", vec![("METRICS_ENDPOINT", &other.url)], false),
        ("HEADERS", vec![("TRACES_ENDPOINT", &other.url)], false),
        ("METRICS_HEADERS", vec![("ENDPOINT", &other.url)], false),
        ("METRICS_HEADERS", vec![("ENDPOINT", &ours.url), ("METRICS_ENDPOINT", &other.url)], false),
        ("METRICS_HEADERS", vec![("ENDPOINT", &other.url), ("METRICS_ENDPOINT", &ours.url)], true),
    ];
    let name = |suffix| format!("OTEL_EXPORTER_OTLP_{suffix}");
    for (headers, endpoints, is_sent) in cases {
        let mut run = export_to(&sandbox, &ours.url);
        run.env(name(headers), HEADERS.1).envs(endpoints.iter().map(|(suffix, url)| (name(suffix), url)));
        let stderr = stderr_of(&mut run);
        assert_eq!(ours.next().head.contains("x-key: secret"), is_sent, "{headers} with {endpoints:?}");
        assert_eq!(stderr.contains(&format!("{} is ignored: it is for OTEL_", name(headers))), !is_sent, "{stderr}");
        assert!(!stderr.contains("secret"));
    }
    assert!(other.requests.try_recv().is_err());
}

#[test]
fn the_files_credentials_go_only_to_its_url() {
    let (sandbox, ours, other) = (Sandbox::new(), Receiver::start(&[], None), Receiver::start(&[], None));
    let url = |receiver: &Receiver| format!("url = '{}'", receiver.url);
    let cases = [
        (url(&ours), "WARPMETER_OTLP", true),
        (String::new(), "WARPMETER_OTLP", true),
        (url(&other), "WARPMETER_OTLP", false),
        (url(&other), "OTEL_EXPORTER_OTLP_ENDPOINT", false),
    ];
    for (url, variable, is_sent) in cases {
        sandbox.file("agent.toml", format!("[otlp]\n{url}\nheaders = {{ x-key = 'secret' }}"));
        let agent = sandbox.agent(sandbox.warpmeter("agent --config agent.toml").env(variable, &ours.url));
        let log = text(&agent.stop().stderr);
        assert_eq!(ours.next().head.contains("x-key: secret"), is_sent, "{url} with {variable}");
        assert_eq!(log.contains("in the file is ignored: it is for another URL"), !is_sent, "{log}");
    }
}

#[test]
fn a_variable_that_cannot_be_used_gives_one_warning_and_is_ignored() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    let cases = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "alone.pem"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "both"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Basic secret=="),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "unix:///run/secret"),
        ("OTEL_METRIC_EXPORT_TIMEOUT", "-1"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_RESOURCE_ATTRIBUTES", "team"),
    ];
    for (variable, value) in cases {
        let stderr = stderr_of(export_to(&sandbox, &format!("{} --otlp-events", receiver.url)).env(variable, value));
        assert_eq!(stderr.matches(&format!("warpmeter: {variable} is ignored: ")).count(), 1, "{stderr}");
        assert!(!stderr.contains("secret"), "{stderr}");
        assert_eq!(receiver.next().values("process.gpu.launches"), [10.0], "{variable}");
    }

    let both = [("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "no list"), HEADERS];
    succeed(export_to(&sandbox, &receiver.url).envs(both));
    assert_has(&receiver.next().head, "x-key: secret");
}
