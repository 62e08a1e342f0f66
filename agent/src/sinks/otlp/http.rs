//! OTLP over HTTP, with protobuf.

use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use ureq::http::{HeaderValue, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, DefaultConnector, RustlsConnector, TcpConnector};
use ureq::{Agent, SendBody};

use super::body::Body;
use super::config::Endpoint;
use super::transport::{self, Failure, MAX_RESPONSE_BYTES, TOO_SLOW, USER_AGENT};
use super::variables::warn_ignored;
use crate::net::forward_connector::ForwardConnector;
use crate::net::tls_connector::TlsConnector;
use crate::net::write_errors::MarkWriteErrors;
use crate::net::{proxy, tls};

/// A request goes out in parts of this size. The longest header must fit in one.
const BUFFER_BYTES: usize = 32 << 10;
/// Every server is taken to accept a body of this size.
const SMALL_BODY_BYTES: u64 = 64 << 10;

pub struct Client {
    agent: Agent,
    /// Only for a proxy that forwards requests. Through a tunnel, the receiver would get it.
    proxy_authorization: Option<HeaderValue>,
}

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let proxy = proxy::for_url(&endpoint.url).unwrap_or_else(|variable| {
            warn_ignored(variable, "it should be like http://proxy:3128");
            None
        });
        let tls_to_proxy = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .proxy(proxy.as_ref().map(|proxy| proxy.server.clone()))
            .tls_config(tls_to_proxy.unversioned_rustls_crypto_provider(tls::provider()).build())
            .timeout_global(Some(endpoint.timeout))
            .output_buffer_size(BUFFER_BYTES)
            .http_status_as_error(false)
            // The headers hold credentials, which are for this receiver alone.
            .max_redirects(0)
            .user_agent(USER_AGENT);

        if endpoint.is_secure() {
            let tls = TlsConnector { server: endpoint.url.clone(), config: Arc::new(transport::tls_config(endpoint)?) };
            let tunnel_or_tcp = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
            let connector = tunnel_or_tcp.chain(tls).chain(RustlsConnector::default()).chain(MarkWriteErrors);
            let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());
            Ok(Self { agent, proxy_authorization: None })
        } else if let Some(proxy) = proxy {
            let connector = ForwardConnector { proxy: proxy.server.uri().clone(), origin: endpoint.origin() }
                .chain(MarkWriteErrors);
            let agent =
                Agent::with_parts(config.max_idle_connections(0).build(), connector, DefaultResolver::default());
            Ok(Self { agent, proxy_authorization: proxy.authorization })
        } else {
            let connector = DefaultConnector::new().chain(MarkWriteErrors);
            let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());
            Ok(Self { agent, proxy_authorization: None })
        }
    }

    pub fn post(&self, endpoint: &Endpoint, body: Body<'_>) -> Result<Vec<u8>, Failure> {
        let length = body.length() as u64;
        let mut request = self.agent.post(&endpoint.url).content_type("application/x-protobuf");
        request = request.header(header::CONTENT_LENGTH, length);
        if endpoint.gzip {
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        if let Some(authorization) = &self.proxy_authorization {
            request = request.header(header::PROXY_AUTHORIZATION, authorization);
        }
        for (name, value) in &endpoint.headers {
            request = request.header(name, value);
        }
        let mut body = body.take(length);
        let sent = request.send(SendBody::from_reader(&mut body));
        let mut response = sent.map_err(|error| failure(error, length, body.limit()))?;
        let (status, mut answer) = (response.status(), Vec::new());
        // The status alone says whether the request arrived.
        let _ = response.body_mut().as_reader().take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut answer);
        if status.is_success() {
            return Ok(answer);
        }
        Err(Failure::of_status(status, &answer, response.headers().get(header::RETRY_AFTER).and_then(retry_after)))
    }
}

/// What an error means that came when all but `unread` bytes of a body of `length` had been taken for writing.
fn failure(error: ureq::Error, length: u64, unread: u64) -> Failure {
    let (kind, why) = match error {
        ureq::Error::Io(error) => (Some(error.kind()), error.to_string()),
        ureq::Error::Timeout(_) => (None, TOO_SLOW.to_owned()),
        error => (None, error.to_string()),
    };
    let (has_write_failed, is_large) = (kind == Some(ErrorKind::BrokenPipe), length > SMALL_BODY_BYTES);
    if has_write_failed && is_large && unread < length {
        // A server such as nginx answers 413 and closes without reading the body, so its answer is never read.
        Failure::TooLarge(format!("it hung up on a request of {length} bytes: {why}"))
    } else if has_write_failed || unread > 0 {
        Failure::unavailable(why)
    } else {
        Failure::Unanswered { why, may_be_too_large: is_large && kind == Some(ErrorKind::ConnectionReset) }
    }
}

/// Reads a number of seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
