//! One request to a receiver, by either protocol, and what its answer means.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::metrics::v1::{ExportMetricsPartialSuccess, ExportMetricsServiceResponse};
use prost::Message;
use rustls::ClientConfig;
use ureq::http::StatusCode;

use super::body::Body;
use super::config::Endpoint;
use super::settings::Protocol;
use super::{grpc, http};
use crate::format::names;
use crate::net::tls;
use crate::net::verifier::Verifier;

pub const USER_AGENT: &str = concat!("warpmeter/", env!("CARGO_PKG_VERSION"));
pub const MAX_RESPONSE_BYTES: usize = 1 << 16;
pub const TOO_SLOW: &str = "it did not answer in time";
const RETRYABLE: [StatusCode; 4] = [
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

pub enum Failure {
    /// The request must not be retried.
    Refused(String),
    /// The same, and the receiver blames its content.
    Invalid(String),
    /// It may take the same items in smaller requests.
    TooLarge(String),
    /// It may later, and may have said when.
    Unavailable(String, Option<Duration>),
    /// The same, but the whole request was sent, and the receiver may have stored it.
    Unanswered { why: String, may_be_too_large: bool },
}

impl Failure {
    pub fn unavailable(why: impl ToString) -> Self {
        Self::Unavailable(why.to_string(), None)
    }

    pub fn unanswered(why: impl ToString) -> Self {
        Self::Unanswered { why: why.to_string(), may_be_too_large: false }
    }

    pub fn of_status(status: StatusCode, explanation: &[u8], retry_after: Option<Duration>) -> Self {
        let why = format!("it answered {status}{}", quote(&String::from_utf8_lossy(explanation)));
        match status {
            StatusCode::PAYLOAD_TOO_LARGE => Self::TooLarge(why),
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Self::Invalid(why),
            StatusCode::GATEWAY_TIMEOUT if retry_after.is_none() => Self::unanswered(why),
            _ if RETRYABLE.contains(&status) => Self::Unavailable(why, retry_after),
            _ => Self::Refused(why),
        }
    }
}

/// A space and the words in a receiver's explanation, which may be text or a protobuf message.
pub fn quote(explanation: &str) -> String {
    let words = explanation.replace(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER, " ");
    if words.trim().is_empty() { String::new() } else { format!(" ({})", names::cut(words.trim(), 400)) }
}

pub enum Transport {
    Http(http::Client),
    Grpc(grpc::Client),
}

impl Transport {
    /// Reads the certificates.
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        Ok(match endpoint.protocol {
            Protocol::Http => Self::Http(http::Client::new(endpoint)?),
            Protocol::Grpc => Self::Grpc(grpc::Client::new(endpoint)?),
        })
    }

    /// Returns what the receiver says of the items that it did not take, or a warning.
    pub fn send(&self, endpoint: &Endpoint, body: Body<'_>) -> Result<ExportMetricsPartialSuccess, Failure> {
        let body = if endpoint.gzip { gzip(body).into() } else { body };
        let answer = match self {
            Self::Http(client) => client.post(endpoint, body)?,
            Self::Grpc(client) => client.call(endpoint, &body.into_bytes())?,
        };
        // The answer to logs has the same fields.
        Ok(ExportMetricsServiceResponse::decode(&*answer)
            .ok()
            .and_then(|answer| answer.partial_success)
            .unwrap_or_default())
    }
}

fn gzip(mut body: Body<'_>) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    io::copy(&mut body, &mut packer).and_then(|_| packer.finish()).expect("a vector takes any bytes")
}

pub fn tls_config(endpoint: &Endpoint) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let verifier = Verifier::new(endpoint.certificate.as_deref())?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((chain, key)) = &endpoint.identity else { return Ok(builder.with_no_client_auth()) };
    let config = builder.with_client_auth_cert(tls::certificates(chain)?, tls::key(key)?);
    config.with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))
}
