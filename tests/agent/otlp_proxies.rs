//! OTLP through HTTP proxies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::network::certify;
use crate::otlp_settings::export_to;
use crate::receiver::{Receiver, content_length};
use crate::support::*;

/// Gives each connection to `serve` with its request's head. Returns the server's URL, and the heads.
fn server(serve: impl Fn(&str, BufReader<TcpStream>) + Send + 'static) -> (String, mpsc::Receiver<String>) {
    let (listener, (keep, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    // With a small window, a large body cannot be written whole before the server has read any.
    rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 4096).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut client, mut head) = (BufReader::new(stream), String::new());
            while client.read_line(&mut head).unwrap() > 2 {}
            let _ = keep.send(head.clone());
            serve(&head, client);
        }
    });
    (url, heads)
}

/// A proxy that takes every request, and every tunnel, to `receiver`.
fn proxy_to(receiver: &Receiver) -> (String, mpsc::Receiver<String>) {
    let address = receiver.url.split_once("://").unwrap().1.to_owned();
    server(move |head, mut client| {
        let (mut upstream, mut back) = (TcpStream::connect(&address).unwrap(), client.get_ref().try_clone().unwrap());
        if head.starts_with("CONNECT ") {
            back.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        } else {
            upstream.write_all(head.as_bytes()).unwrap();
        }
        let mut answer = upstream.try_clone().unwrap();
        thread::spawn(move || io::copy(&mut answer, &mut back));
        thread::spawn(move || io::copy(&mut client, &mut upstream));
    })
}

#[test]
fn a_plain_receiver_is_reached_as_curl_reaches_it() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start(&[], None));
    let (proxy, heads) = proxy_to(&receiver);
    let (proxy, bare) = (&*proxy, proxy.trim_start_matches("http://"));
    let cases: [(&[(&str, &str)], bool); 12] = [
        (&[("http_proxy", proxy)], true),
        (&[("HTTP_PROXY", bare)], true),
        (&[("ALL_PROXY", proxy), ("http_proxy", "")], true),
        (&[("HTTPS_PROXY", proxy), ("https_proxy", proxy)], false),
        (&[("http_proxy", proxy), ("NO_PROXY", "10.0.0.0/8,127.0.0.0/8")], false),
        (&[("http_proxy", proxy), ("NO_PROXY", "localhost, 127.0.0.1")], false),
        (&[("http_proxy", proxy), ("no_proxy", "localhost 127.0.0.1")], false),
        (&[("http_proxy", proxy), ("no_proxy", "*")], false),
        (&[("http_proxy", proxy), ("no_proxy", "10.0.0.0/8"), ("NO_PROXY", "*")], true),
        (&[("http_proxy", proxy), ("no_proxy", "127.0.0.11")], true),
        (&[("all_proxy", &format!("socks5://{bare}"))], false),
        (&[("http_proxy", "not a URL")], false),
    ];
    for (variables, is_proxied) in cases {
        succeed(export_to(&sandbox, &receiver.url).envs(variables.iter().copied()));
        assert_eq!(receiver.next().values("process.gpu.launches"), [10.0], "{variables:?}");
        let line = heads.try_recv().ok().map(|head| head.lines().next().unwrap().to_owned());
        let wanted = if is_proxied { Some(format!("POST {}/v1/metrics HTTP/1.1", receiver.url)) } else { None };
        assert_eq!(line, wanted, "{variables:?}");
    }

    // Only the proxy resolves the name.
    let mut run = export_to(&sandbox, "http://receiver.invalid:4318?a=b");
    succeed(run.env("http_proxy", format!("http://me:p%40ss@{bare}")));
    let head = heads.try_recv().unwrap();
    assert!(head.starts_with("POST http://receiver.invalid:4318/v1/metrics?a=b HTTP/1.1\r\n"), "{head}");
    assert_has(&head, "\nhost: receiver.invalid:4318\r");
    assert_has(&head, "\nproxy-authorization: Basic bWU6cEBzcw==\r");
}

#[test]
fn a_secure_receiver_is_reached_through_a_tunnel_and_each_gets_only_its_own_credential() {
    let sandbox = Sandbox::new();
    certify(&sandbox);
    let chain = vec![CertificateDer::from_pem_file(sandbox.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(sandbox.path("server.key")).unwrap();
    let provider = warpmeter::net::tls::provider();
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let receiver = Receiver::start(&[], Some(tls.with_no_client_auth().with_single_cert(chain, key).unwrap()));
    let (proxy, heads) = proxy_to(&receiver);
    let proxy = proxy.replace("://", "://me:p%40ss@");

    for (variable, is_proxied) in [("HTTPS_PROXY", true), ("http_proxy", false)] {
        let mut run = export_to(&sandbox, &receiver.url);
        run.env("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem").env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=secret");
        succeed(run.env(variable, &proxy));
        let head = receiver.next().head;
        assert!(head.contains("x-key: secret") && !head.contains("bWU6cEBzcw=="), "{head}");
        let is_tunnel =
            |head: String| head.starts_with("CONNECT ") && head.contains("bWU6") && !head.contains("secret");
        assert_eq!(Vec::from_iter(heads.try_iter().map(is_tunnel)), vec![true; usize::from(is_proxied)]);
    }
}

/// Reads each request whole, and then accepts it unless it `resets` the connection. Returns the server's URL.
fn resetting_server(resets: impl Fn(Vec<u8>) -> bool + Send + 'static) -> String {
    let (url, _heads) = server(move |head, mut client| {
        let mut body = vec![0; content_length(head).unwrap()];
        client.read_exact(&mut body).unwrap();
        if resets(body) {
            // Closing it then sends a reset.
            rustix::net::sockopt::set_socket_linger(client.get_ref(), Some(Duration::ZERO)).unwrap();
        } else {
            write!(client.get_mut(), "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
        }
    });
    url
}

/// A `run` that exports so many jobs of ten kernels each.
fn export_jobs(sandbox: &Sandbox, url: &str, jobs: u32) -> Command {
    let kernels: String =
        (0..10).map(|n| format!("kernel=k{n} shape=1 launch=1 count=1,1,1,1,1,1 time=9,50 ")).collect();
    let script = format!("for job in $(seq {jobs}); do $FAKE_JOB device=1 {kernels} offer; done");
    sandbox.run_script(&format!("--otlp {url}"), &script)
}

#[test]
fn a_large_request_that_is_cut_off_is_split() {
    let sandbox = Sandbox::new();
    let (url, heads) = server(|head, mut client| {
        let length = content_length(head).unwrap() as u64;
        let status = if length > 256 << 10 { 413 } else { 200 };
        if status == 200 {
            std::io::copy(&mut std::io::Read::take(&mut client, length), &mut std::io::sink()).unwrap();
        }
        // In one write, as nginx does. Closing with the body unread discards any piece that has yet to be sent.
        let answer = format!("HTTP/1.1 {status} So\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        let _ = client.get_mut().write_all(answer.as_bytes());
    });
    let stderr = stderr_of(&mut export_jobs(&sandbox, &url, 40));
    assert!(!stderr.contains("did not reach"), "{}", stderr.lines().last().unwrap());
    assert!(heads.try_iter().count() > 8);
}

#[test]
fn a_run_gets_through_to_a_receiver_that_resets_every_large_request() {
    let (sandbox, (keep, lengths)) = (Sandbox::new(), mpsc::channel());
    let has_accepted = AtomicBool::new(false);
    let url = resetting_server(move |body| {
        // Its limit falls after the first success, as if the later requests had heavier points.
        let is_too_large = body.len() > if has_accepted.load(SeqCst) { 64 << 10 } else { 160 << 10 };
        has_accepted.fetch_or(!is_too_large, SeqCst);
        keep.send((body.len(), is_too_large)).unwrap();
        is_too_large
    });
    let stderr = stderr_of(&mut export_jobs(&sandbox, &url, 16));
    assert!(!stderr.contains("did not reach"), "{}", stderr.lines().last().unwrap());
    let lengths = Vec::from_iter(lengths.try_iter());
    let accepted: usize = lengths.iter().filter(|(_, was_reset)| !was_reset).map(|(length, _)| length).sum();
    assert!(lengths[0].0 > 200 << 10 && accepted >= lengths[0].0, "{lengths:?}");
}

#[test]
fn a_large_request_that_is_reset_after_its_last_byte_is_repeated_whole() {
    let (sandbox, (keep, bodies), is_first) = (Sandbox::new(), mpsc::channel(), AtomicBool::new(true));
    let url = resetting_server(move |body| {
        keep.send(body).unwrap();
        is_first.swap(false, SeqCst)
    });
    succeed(&mut export_jobs(&sandbox, &url, 4));
    let bodies = Vec::from_iter(bodies.try_iter());
    let lengths = Vec::from_iter(bodies.iter().map(Vec::len));
    assert!(lengths.len() == 2 && lengths[0] > 64 << 10 && bodies[0] == bodies[1], "{lengths:?}");
}
