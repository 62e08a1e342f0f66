//! OTLP over HTTP, with protobuf.

use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use ureq::http::{HeaderValue, header};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, SendBody};

use super::body::Body;
use super::config::Endpoint;
use super::transport::{self, Failure, MAX_RESPONSE_BYTES, TOO_SLOW, USER_AGENT};
use crate::net::tls;
use crate::os::small_file;

/// A request goes out in parts of this size. The longest header must fit in one.
const BUFFER_BYTES: usize = 32 << 10;

pub struct Client(Agent);

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let mut secure = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        if endpoint.is_secure() {
            // ureq would find a bad file only at the first request.
            transport::tls_config(endpoint)?;
            if let Some(path) = &endpoint.certificate {
                secure = secure.root_certs(certificates(path)?.into());
            }
            if let Some((chain, key)) = &endpoint.identity {
                let key = PrivateKey::from_pem(small_file::read(key)?.as_bytes())?;
                secure = secure.client_cert(Some(ClientCert::new_with_certs(&certificates(chain)?, key)));
            }
        }
        let agent = Agent::config_builder()
            .tls_config(secure.unversioned_rustls_crypto_provider(tls::provider()).build())
            .timeout_global(Some(endpoint.timeout))
            .output_buffer_size(BUFFER_BYTES)
            .http_status_as_error(false)
            // The headers hold credentials, which are for this receiver alone.
            .max_redirects(0)
            .user_agent(USER_AGENT);
        Ok(Self(agent.build().into()))
    }

    pub fn post(&self, endpoint: &Endpoint, mut body: Body<'_>) -> Result<Vec<u8>, Failure> {
        let mut request = self.0.post(&endpoint.url).content_type("application/x-protobuf");
        request = request.header(header::CONTENT_LENGTH, body.length());
        if endpoint.gzip {
            request = request.header(header::CONTENT_ENCODING, "gzip");
        }
        for (name, value) in &endpoint.headers {
            request = request.header(name, value);
        }
        let mut response = request.send(SendBody::from_reader(&mut body)).map_err(|error| match error {
            ureq::Error::Io(error) => Failure::unavailable(error),
            ureq::Error::Timeout(_) => Failure::unavailable(TOO_SLOW),
            error => Failure::unavailable(error),
        })?;
        let (status, mut answer) = (response.status(), Vec::new());
        // The status alone says whether the request arrived.
        let _ = response.body_mut().as_reader().take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut answer);
        if status.is_success() {
            return Ok(answer);
        }
        Err(Failure::of_status(status, &answer, response.headers().get(header::RETRY_AFTER).and_then(retry_after)))
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    Ok(tls::certificates(path)?.iter().map(|der| Certificate::from_der(der).to_owned()).collect())
}

/// Reads a number of seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
