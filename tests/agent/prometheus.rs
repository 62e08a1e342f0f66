//! The server that Prometheus scrapes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::WORK;
use crate::daemon::OFFER;
use crate::network::*;
use crate::support::*;

pub fn serve(sandbox: &Sandbox, flags: &str) -> (Running, u16) {
    let agent = sandbox.agent(&mut sandbox.warpmeter(&format!("agent --listen 127.0.0.1:0 {flags}")));
    let port = port_of(&agent);
    (agent, port)
}

/// The value of each series of a metric, in a scrape's order.
pub fn values(metrics: &str, name: &str) -> Vec<f64> {
    let lines = metrics.lines().filter(|line| line.starts_with(&format!("{name}{{")));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
}

/// What `promtool check metrics` has against them, and its status: 3 for style, and 1 for bad syntax.
pub fn promtool(sandbox: &Sandbox, metrics: &str) -> (String, Option<i32>) {
    sandbox.file("metrics", metrics);
    let mut check = sandbox.command(tool("promtool"));
    let output = check.args(["check", "metrics"]).stdin(File::open(sandbox.path("metrics")).unwrap()).output().unwrap();
    (text(&output.stderr) + &text(&output.stdout), output.status.code())
}

/// A job whose metrics are far larger than a socket's buffers.
fn large_job(sandbox: &Sandbox) -> Running {
    let kernels: String =
        (0..10).map(|n| format!(" kernel=k{n} shape=1 launch=1 count=1,1,1,1,1,1 time=9,9")).collect();
    let devices: String = (1..=16).map(|n| format!(" device={n}{kernels}")).collect();
    let mut job = Running::start(&mut sandbox.job(&format!("name={}{devices} {OFFER} pause", "é".repeat(100))));
    job.paused();
    job
}

#[test]
fn a_full_scrape_passes_promtool() {
    let sandbox = Sandbox::new();
    sandbox.server();
    sandbox.spark();
    sandbox.gpus(&format!("gpu=1 {H200} fan=30\ngpu=2 sliced=1 garbled=1\nmig=3 parent=2 slot=0\nxid=31 on=1"));
    let (_agent, port) = serve(&sandbox, "--interval 50ms");
    succeed(sandbox.job("").arg("name=say \"a\\b\"\n").args(format!("{WORK} unlisted=1 {OFFER}").split(' ')));
    eventually("the XID is seen", || (sandbox.snapshot()["devices"][0]["xids"][0]["code"] == 31).then_some(()));
    let metrics = scrape(port, "");
    assert_has(&metrics, r#"process_executable_name="say \"a\\b\"\\n""#);
    assert_eq!(promtool(&sandbox, &metrics), (String::new(), Some(0)));
}

#[test]
fn a_token_comes_from_a_flag_a_variable_or_a_file_in_that_order() {
    let sandbox = Sandbox::new();
    sandbox.file("token", "\u{feff}of-file \r\n\r\n");
    sandbox.file("agent.toml", "token_file = 'token'");
    let cases = [
        ("--token of-flag", "WARPMETER_TOKEN", "of-flag"),
        ("--token-file token", "WARPMETER_TOKEN", "of-file"),
        ("--config agent.toml", "WARPMETER_TOKEN", "of-variable"),
        ("", "NV_MONITOR_TOKEN", "of-variable"),
        ("--config agent.toml", "UNRELATED", "of-file"),
    ];
    for (flags, variable, token) in cases {
        let mut command = sandbox.warpmeter(&format!("agent --listen 127.0.0.1:0 {flags}"));
        let agent = sandbox.agent(command.env(variable, "of-variable"));
        let port = port_of(&agent);
        assert_has(&scrape(port, &format!("authorization: bearer {token}\r\n")), "warpmeter_source_up");
        let wrong =
            [format!("Bearer {token}x"), format!("Bearer {}", &token[1..]), format!("Basic {token}"), "Bearer".into()];
        for header in wrong.map(|value| format!("Authorization: {value}\r\n")).into_iter().chain([String::new()]) {
            let (head, body) = get(port, "/metrics", &header);
            assert_eq!((&head[9..12], &*body), ("401", "Unauthorized\n"), "{header}");
        }
        assert_eq!([get(port, "/health", "").1, get(port, "/", "").1], ["ok\n", "Unauthorized\n"]);
        assert!(!text(&agent.stop().stderr).contains(token));
    }
}

#[test]
fn silent_slow_and_garbled_clients_delay_nobody() {
    let sandbox = Sandbox::new();
    let (agent, port) = serve(&sandbox, "");
    let _job = large_job(&sandbox);
    let slow: Vec<_> = (0..12).map(|_| connect(port, "GET /metrics HTTP/1.1\r\n\r\n")).collect();
    let _silent: Vec<_> = (0..300).map(|_| connect(port, "GET /met")).collect();
    let mut halting = connect(port, "GET /hea");
    let large = format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat((16 << 10) - 24));
    for (request, status) in
        [("\x16\x03\x01 hello\r\n", "400"), (&large, "431"), ("PUT /metrics HTTP/1.1\r\n\r\n", "405")]
    {
        assert_eq!(&answer_of(connect(port, request)).0[9..12], status);
    }
    assert!(scrape(port, "").len() > 600_000);
    assert!(fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().count() < 200);

    halting.write_all(b"lth HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(answer_of(halting).1, "ok\n");
    // Some of the twelve were pushed out, so as to bound the memory.
    let is_whole = |mut stream: std::net::TcpStream| {
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer);
        text(&answer)
            .split_once("\r\n\r\n")
            .is_some_and(|(head, body)| head.contains(&format!("Length: {}\r", body.len())))
    };
    assert!(slow.into_iter().map(is_whole).filter(|whole| *whole).count() >= 7);
}

#[test]
fn tls_carries_a_large_scrape() {
    let sandbox = Sandbox::new();
    certify(&sandbox);
    let (agent, port) = serve(&sandbox, "--tls-certificate server.pem --tls-key server.key");
    let _job = large_job(&sandbox);
    let _silent = connect(port, "\x16\x03");
    let mut plain = Vec::new();
    let _ = connect(port, "GET /metrics HTTP/1.1\r\n\r\n").read_to_end(&mut plain);
    assert!(!text(&plain).contains("warpmeter"));

    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(sandbox.path("ca.pem")).unwrap()).unwrap();
    #[allow(deprecated, reason = "it is the provider that warpmeter is built with")]
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let client = rustls::ClientConnection::new(Arc::new(tls), ServerName::try_from("127.0.0.1").unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(client, connect(port, ""));
    stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    let (head, body) = answer_of(stream);
    assert!(body.len() > 600_000 && head.contains(&format!("Content-Length: {}\r\n", body.len())), "{head}");
    assert_has(&text(&agent.stop().stderr), &format!("serving https://127.0.0.1:{port}/metrics"));
}

#[test]
fn a_server_that_cannot_be_as_asked_does_not_start() {
    let sandbox = Sandbox::new();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.file("empty", "\n");
    let cases = [
        (&*format!("{}", taken.local_addr().unwrap()), 1, "Address already in use"),
        ("9400", 2, "or :9400 for every address"),
        ("127.0.0.1", 1, "needs a port"),
        ("127.0.0.1:0 --token-file empty", 1, "empty: the token is empty"),
        ("127.0.0.1:0 --token-file absent", 1, "cannot read absent"),
        ("127.0.0.1:0 --token-file /dev/zero", 1, "larger than 4 MiB"),
        ("127.0.0.1:0 --tls-key empty", 1, "needs both"),
        ("127.0.0.1:0 --tls-key empty --tls-certificate empty", 1, "empty has no certificate"),
        ("127.0.0.1:0 --compat dcgm,nvtop", 2, "\"nvtop\" is neither"),
        ("127.0.0.1:0 --without gpu", 2, "\"gpu\" is not a group"),
    ];
    for (flags, code, why) in cases {
        refuse(&mut sandbox.warpmeter(&format!("agent --listen {flags}")), code, why);
    }
    refuse(sandbox.warpmeter("agent --listen 127.0.0.1:0").env("WARPMETER_TOKEN", ""), 1, "the token is empty");
}
