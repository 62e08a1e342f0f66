//! OTLP over gRPC.

use std::cell::Cell;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use flate2::read::GzDecoder;
use percent_encoding::percent_decode;
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use ureq::http::request::Builder;
use ureq::http::{HeaderMap, Request, Response, header};

use super::config::Endpoint;
use super::transport::{self, Failure, MAX_RESPONSE_BYTES, TOO_SLOW, USER_AGENT, quote};
use crate::net::grpc::{exchange, within};

/// Each status, by its number, and whether OTLP's specification has it tried again.
const STATUSES: [(&str, bool); 17] = [
    ("OK", false),
    ("CANCELLED", true),
    ("UNKNOWN", false),
    ("INVALID_ARGUMENT", false),
    ("DEADLINE_EXCEEDED", true),
    ("NOT_FOUND", false),
    ("ALREADY_EXISTS", false),
    ("PERMISSION_DENIED", false),
    ("RESOURCE_EXHAUSTED", false),
    ("FAILED_PRECONDITION", false),
    ("ABORTED", true),
    ("OUT_OF_RANGE", true),
    ("UNIMPLEMENTED", false),
    ("INTERNAL", false),
    ("UNAVAILABLE", true),
    ("DATA_LOSS", true),
    ("UNAUTHENTICATED", false),
];

pub struct Client(Option<TlsConnector>);

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let connector = |mut config: rustls::ClientConfig| {
            config.alpn_protocols = vec![b"h2".to_vec()];
            Arc::new(config).into()
        };
        Ok(Self(if endpoint.is_secure() { Some(connector(transport::tls_config(endpoint)?)) } else { None }))
    }

    pub fn call(&self, endpoint: &Endpoint, message: &[u8]) -> Result<Vec<u8>, Failure> {
        let has_connected = Cell::new(false);
        let why = match within(endpoint.timeout, self.connect(endpoint, message, &has_connected)) {
            Some(Ok(answer)) => return interpret(&answer),
            Some(Err(error)) => format!("{error:#}"),
            None => TOO_SLOW.to_owned(),
        };
        Err(if has_connected.get() { Failure::unanswered(why) } else { Failure::unavailable(why) })
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        message: &[u8],
        has_connected: &Cell<bool>,
    ) -> Result<Response<Vec<u8>>> {
        let host = endpoint.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = endpoint.url.port_u16().unwrap_or(if endpoint.is_secure() { 443 } else { 80 });
        let stream = TcpStream::connect((host, port)).await?;
        has_connected.set(true);
        stream.set_nodelay(true)?;
        let request = request(endpoint);
        match &self.0 {
            Some(tls) => {
                let stream = tls.connect(ServerName::try_from(host.to_owned())?, stream).await?;
                exchange(stream, request, message, MAX_RESPONSE_BYTES).await
            }
            None => exchange(stream, request, message, MAX_RESPONSE_BYTES).await,
        }
        .context("the gRPC call failed")
    }
}

fn request(endpoint: &Endpoint) -> Builder {
    let mut request = Request::post(&endpoint.url)
        .header(header::USER_AGENT, USER_AGENT)
        // The value may have eight digits.
        .header("grpc-timeout", format!("{}m", endpoint.timeout.as_millis().min(99_999_999)));
    if endpoint.gzip {
        request = request.header("grpc-encoding", "gzip");
    }
    endpoint.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
}

fn interpret(response: &Response<Vec<u8>>) -> Result<Vec<u8>, Failure> {
    let headers = response.headers();
    let status =
        headers.get("grpc-status").and_then(|status| STATUSES.get(status.to_str().ok()?.parse::<usize>().ok()?));
    let Some((name, is_retryable)) = status else {
        return Err(Failure::of_status(response.status(), b"without a gRPC status", None));
    };
    if *name == "OK" {
        return Ok(unframe(response.body()).unwrap_or_default());
    }
    let words = headers.get("grpc-message").map(|words| percent_decode(words.as_bytes()).decode_utf8_lossy());
    let (why, delay) = (format!("it answered {name}{}", quote(&words.unwrap_or_default())), retry_delay(headers));
    Err(match *name {
        // A server that is overloaded says when to come back. One that got too long a message does not.
        "RESOURCE_EXHAUSTED" if delay.is_none() => Failure::TooLarge(why),
        "CANCELLED" | "DEADLINE_EXCEEDED" if delay.is_none() => Failure::unanswered(why),
        _ if *is_retryable || *name == "RESOURCE_EXHAUSTED" => Failure::Unavailable(why, delay),
        "INVALID_ARGUMENT" => Failure::Invalid(why),
        _ => Failure::Refused(why),
    })
}

fn unframe(body: &[u8]) -> Option<Vec<u8>> {
    let ([is_packed, _, _, _, _], message) = body.split_first_chunk()?;
    if *is_packed == 0 {
        return Some(message.to_vec());
    }
    let mut plain = Vec::new();
    GzDecoder::new(message).take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// The parts of google.rpc.Status that lead to a RetryInfo's delay.
#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

fn retry_delay(headers: &HeaderMap) -> Option<Duration> {
    let status = STANDARD_NO_PAD.decode(headers.get("grpc-status-details-bin")?.to_str().ok()?.trim_end_matches('='));
    let details = Status::decode(&*status.ok()?).ok()?.details;
    let detail = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(&*detail.value).ok()?.delay.unwrap_or_default();
    Duration::try_from_secs_f64(delay.seconds as f64 + f64::from(delay.nanos) / 1e9).ok()
}
