//! Export over OTLP.

use std::collections::HashMap;
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsPartialSuccess, ExportMetricsServiceResponse};
use prost::Message;
use rustix::net::{self, AddressFamily, SocketType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use warpmeter::model::cumulative::MAX_ROWS;

use crate::WORK;
use crate::daemon::OFFER;
use crate::receiver::{Receiver, Request};
use crate::support::*;

const OFTEN: (&str, &str) = ("OTEL_METRIC_EXPORT_INTERVAL", "50");

fn export_to(sandbox: &Sandbox, url: &str) -> Command {
    sandbox.run_job(&format!("--otlp {url}"), &format!("{WORK} offer"))
}

#[test]
fn a_short_job_is_stored_by_victoria_metrics_beside_its_device() {
    let (sandbox, victoria) = (Sandbox::new(), Victoria::start(""));
    let machine = "gpu=1 percent=80 used=3000 total=8000 celsius=61 milliwatts=350500";
    sandbox.gpus(machine);
    let flags = format!("--otlp {}", victoria.otlp());
    let mut run = Running::start(&mut sandbox.run_job(&flags, &format!("name=train {WORK} offer pause")));
    let pid = run.paused();
    sandbox.process(pid, b"train", run.pid(), "libcuda.so.1");
    sandbox.gpus_seen(&format!("{machine}\nprocess={pid} on=1 bytes=700"));
    assert!(!text(&run.finish().stderr).contains("warpmeter: "));

    let process = json!({"process.pid": pid.to_string(), "process.executable.name": "train", "hw.id": uuid("GPU", 1)});
    let device = json!({"hw.id": uuid("GPU", 1), "service.name": "warpmeter"});
    let rate = sandbox.report()["processes"][0]["instructions_per_second"].as_f64().unwrap();
    let wanted = [
        ("process.gpu.instructions_per_second", &process, rate),
        ("process.gpu.occupancy", &process, 0.5),
        ("process.gpu.coalescence", &process, 0.25),
        ("process.gpu.branch_divergence", &process, 0.1),
        ("process.gpu.coverage", &process, 1.0),
        ("process.gpu.memory.usage", &process, 700.0),
        ("process.gpu.sectors", &process, 400.0),
        ("gpu.kernel.time", &json!({"gpu.kernel.name": "scan"}), 50e-6),
        ("hw.gpu.utilization", &device, 0.8),
        ("hw.gpu.memory.usage", &device, 3000.0),
        ("hw.gpu.memory.limit", &device, 8000.0),
        ("hw.temperature", &device, 61.0),
        ("hw.power", &device, 350.5),
    ];
    for (name, attributes, value) in wanted {
        let stored: Value = eventually(&format!("{name} is stored"), || {
            victoria.get("/internal/force_flush");
            serde_json::from_str(&victoria.get(&format!("/api/v1/export?match={name}"))?).ok()
        });
        let is_counter = ["process.gpu.sectors", "gpu.kernel.time"].contains(&name);
        let values = if is_counter { vec![0.0, value] } else { vec![value] };
        assert_like(&stored, json!({"metric": attributes, "values": values}));
    }
}

#[test]
fn the_url_and_the_standard_variables_are_obeyed() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    let url = &receiver.url;
    let cases = [
        (format!("{url}/"), None, "/v1/metrics"),
        (format!("{url}/api/v2/otlp?a=b"), None, "/api/v2/otlp/v1/metrics?a=b"),
        (format!("{url}/x/v1/metrics"), Some("OTEL_EXPORTER_OTLP_ENDPOINT"), "/x/v1/metrics"),
        (String::new(), Some("OTEL_EXPORTER_OTLP_ENDPOINT"), "/env/v1/metrics"),
        (String::new(), Some("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"), "/env"),
    ];
    for (flag, variable, path) in cases {
        succeed(export_to(&sandbox, &flag).envs(variable.map(|variable| (variable, format!("{url}/env")))));
        assert_has(&receiver.next().head, &format!("POST {path} HTTP/1.1\r\n"));
    }

    let variables = [
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-weaker=1"),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "Authorization=Api-Token%20abc==, x-team = ml"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=weaker,cluster=a%2Cb"),
        ("OTEL_SERVICE_NAME", "trainer"),
    ];
    succeed(export_to(&sandbox, url).envs(variables));
    let Request { head, resource, .. } = receiver.next();
    for header in ["authorization: Api-Token abc==\r", "x-team: ml\r", "content-type: application/x-protobuf\r"] {
        assert_has(&head, header);
    }
    assert!(!head.contains("x-weaker"));
    assert_eq!((&*resource["service.name"], &*resource["cluster"]), ("trainer", "a,b"));

    succeed(sandbox.run_job("", &format!("{WORK} offer")).env("OTEL_EXPORTER_OTLP_ENDPOINT", url));
    assert!(receiver.requests.try_recv().is_err(), "nothing is sent without --otlp");
}

#[test]
fn https_needs_a_trusted_certificate() {
    let sandbox = Sandbox::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem \
        -out cert.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    succeed(sandbox.command("openssl").args(request.split(' ')));
    let certificate = CertificateDer::from_pem_file(sandbox.path("cert.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(sandbox.path("key.pem")).unwrap();
    #[allow(deprecated, reason = "it is the provider that warpmeter is built with")]
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let receiver = Receiver::start(&[], Some(tls.with_single_cert(vec![certificate], key).unwrap()));

    assert_has(&stderr_of(&mut export_to(&sandbox, &receiver.url)), "certificate");
    assert!(receiver.requests.try_recv().is_err());
    succeed(export_to(&sandbox, &receiver.url).env("SSL_CERT_FILE", "cert.pem"));
    assert_eq!(receiver.next().values("process.gpu.launches"), [10.0]);
}

#[test]
fn a_failing_receiver_gets_one_message_and_leaves_the_exit_status() {
    // A port that is ours, and on which nobody listens.
    let closed = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&closed, &"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let (closed, silent) = (TcpListener::from(closed), TcpListener::bind("127.0.0.1:0").unwrap());
    let partial_success = Some(ExportMetricsPartialSuccess { rejected_data_points: 3, error_message: "old".into() });
    let partial = ExportMetricsServiceResponse { partial_success }.encode_to_vec();
    let always = |answer| Receiver::start(&[answer; 1000], None);
    let receivers = [always(("401 Unauthorized", b"bad\x1b token")), always(("200 OK", &partial))];
    let cases = [
        (format!("http://user:secret@{}?secret", closed.local_addr().unwrap()), "Connection refused"),
        (format!("http://{}", silent.local_addr().unwrap()), "it did not answer in time"),
        (receivers[0].url.clone(), "it answered 401 Unauthorized (bad  token)"),
        (receivers[1].url.clone(), "it refused 3 points (old)"),
    ];
    for (url, why) in cases {
        let sandbox = Sandbox::new();
        let mut run = sandbox.run_script(&format!("--otlp {url}"), "sleep 0.3; exit 3");
        let output = run.envs([OFTEN, ("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")]).output().unwrap();
        let stderr = text(&output.stderr);
        assert_has(&stderr, why);
        assert_eq!((output.status.code(), stderr.matches("metrics did not reach").count()), (Some(3), 1), "{stderr}");
        assert!(!stderr.contains("secret"));
    }
}

#[test]
fn only_the_specifications_statuses_are_tried_again() {
    let sandbox = Sandbox::new();
    let receiver = Receiver::start(&[("503 Busy", b""), ("429 Slow Down\r\nretry-after: 1", b"")], None);
    assert!(!stderr_of(&mut export_to(&sandbox, &receiver.url)).contains("did not reach"));
    let bodies: Vec<_> = receiver.requests.try_iter().map(|request| request.body).collect();
    assert!(bodies.len() == 3 && bodies.iter().all(|body| *body == bodies[0]));

    for status in ["500 Broken", "307 Moved\r\nlocation: /elsewhere", "503 Busy\r\nretry-after: 600"] {
        let receiver = Receiver::start(&[(status, b"")], None);
        assert_has(&stderr_of(&mut export_to(&sandbox, &receiver.url)), &format!("it answered {}", &status[..3]));
        assert_eq!(receiver.requests.try_iter().count(), 1);
    }
}

#[test]
fn counters_only_rise_and_kernel_rows_add_up_to_the_process() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    // Each round's kernels are heavier than all before, and its last estimate falls.
    let round = |round: u64| {
        let kernel = |n| format!("kernel=k{round}_{n} shape=1 launch=10 count=100 time={} ", round * 100 + n);
        (0..12).map(kernel).collect::<String>() + "pause count=0 launch=1 "
    };
    let steps = format!("device=1 offer {}", (1..=4).map(round).collect::<String>());
    // These exports are large. On a busy machine, more frequent ones would pile up past the wait at the end.
    let pace = [("OTEL_METRIC_EXPORT_INTERVAL", "750"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "60000")];
    let mut run = Running::start(sandbox.run_job(&format!("--otlp {}", receiver.url), &steps).envs(pace));
    let mut requests = Vec::new();
    for round in 1..=4 {
        run.paused();
        let launches = [f64::from(round * 121 - 1)];
        // The first export that sees the round may end rows, and the second give them to others.
        while requests.iter().filter(|r: &&Request| r.values("process.gpu.launches") == launches).count() < 3 {
            requests.push(receiver.next());
        }
        run.type_in("\n");
    }
    assert!(run.finish().status.success());
    requests.extend(receiver.requests.try_iter());

    let mut latest = HashMap::new();
    for request in &requests {
        assert!(request.values("gpu.kernel.launches").len() <= MAX_ROWS + 1);
        for point in request.points.iter().filter(|point| point.monotonic) {
            let before = latest.insert((&*point.name, &point.attributes), point.value);
            assert!(before.is_none_or(|before| before <= point.value), "{point:?} was {before:?}");
        }
    }
    let total = |name: String| latest.iter().filter(|((n, _), _)| *n == name).map(|(_, value)| value).sum::<f64>();
    for sum in ["launches", "warp_instructions", "time"] {
        assert!(is_near(total(format!("gpu.kernel.{sum}")), total(format!("process.gpu.{sum}"))), "{sum}");
    }
    assert_eq!(total("process.gpu.launches".into()), 484.0);
    let last = requests.iter().rfind(|request| !request.values("process.gpu.launches").is_empty());
    let rows = last.unwrap().points.iter().filter_map(|point| point.attributes.get("gpu.kernel.name"));
    let rows: Vec<_> = rows.map(String::as_str).collect();
    assert!(rows.contains(&"k4_11") && rows.contains(&"(other)") && !rows.contains(&"k1_11"), "{rows:?}");
}

#[test]
fn the_agent_sends_last_counts_through_an_outage_and_then_ends_the_series() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[("503 Busy", &b""[..]); 2], None));
    let agent =
        sandbox.agent(sandbox.warpmeter(&format!("agent --keep-ended 0 --otlp {}", receiver.url)).envs([OFTEN]));
    succeed(&mut sandbox.job(&format!("{WORK} {OFFER} launch=5")));
    eventually("the last counts arrive", || (receiver.next().values("process.gpu.launches") == [15.0]).then_some(()));
    eventually("the series end", || {
        receiver.next().points.iter().all(|point| !point.attributes.contains_key("process.pid")).then_some(())
    });
    sandbox.snapshot_like(json!({"processes": []}));
    assert!(agent.stop().status.success());
}

#[test]
fn only_one_of_run_and_the_agent_exports_a_process() {
    let (sandbox, of_agent, of_run) = (Sandbox::new(), Receiver::start(&[], None), Receiver::start(&[], None));
    let agent = sandbox.agent(&mut sandbox.warpmeter(&format!("agent --otlp {}", of_agent.url)));
    succeed(&mut sandbox.run_job(&format!("--otlp {}", of_run.url), &format!("{WORK} offer {OFFER}")));
    succeed(&mut sandbox.run_job("", &format!("{WORK} launch=1 offer {OFFER}")));
    assert_like(&sandbox.snapshot()["processes"], json!([{"launches": 10}, {"launches": 11}]));
    agent.stop();
    assert_eq!(of_run.next().values("process.gpu.launches"), [10.0]);
    assert_eq!(of_agent.next().values("process.gpu.launches"), [11.0]);
}

#[test]
fn what_was_not_measured_is_not_sent() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    let steps = "device=1 kernel=k shape=1 launch=1 count=7 nvidia=gemm shape=1 launch=1 time=900 offer";
    succeed(&mut sandbox.run_job(&format!("--exact --otlp {}", receiver.url), steps));
    let request = receiver.next();
    assert_eq!(request.values("process.gpu.warp_instructions"), [7.0]);
    assert_eq!(request.values("gpu.kernel.time"), [900e-9]);
    for unknown in ["time", "coverage", "occupancy", "coalescence", "memory.usage"] {
        assert_eq!(request.values(&format!("process.gpu.{unknown}")), [0.0; 0], "{unknown}");
    }
}
