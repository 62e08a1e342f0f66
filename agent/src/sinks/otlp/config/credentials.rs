//! Headers and certificates. Each is used only for the receiver that it was set for.
//!
//! One in a variable is for the endpoint that the variables name, and one in the file for the file's URL. Where its
//! source names no endpoint, it is for the receiver that was chosen.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::{Signal, url};
use crate::sinks::otlp::settings::Settings;
use crate::sinks::otlp::variables::{Variable, variable, warn_ignored};

#[derive(Default)]
pub struct Credentials {
    pub headers: HeaderMap,
    pub certificate: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

impl Credentials {
    /// Those for `url`. A variable wins over the file, whose own are for `file_url`.
    pub fn new(signal: Signal, url: &Uri, file: &Settings, file_url: &str) -> Result<Self> {
        let mut credentials = Self::of_file(file)?;
        if !credentials.is_empty() && !url::is_same_origin(file_url, url, signal) {
            let origin = url::origin(url);
            warn_ignored(&format!("for {origin}, each header and certificate in the file"), "it is for another URL");
            credentials = Self::default();
        }

        let variables = |suffix| signal.variables(suffix).filter_map(|variable| if_set_for(url, signal, variable));
        credentials.headers.extend(variables("HEADERS").find_map(headers).unwrap_or_default());
        if let Some(certificate) = variables("CERTIFICATE").next() {
            credentials.certificate = Some(certificate.value.into());
        }
        let (chain, key) = (variables("CLIENT_CERTIFICATE").next(), variables("CLIENT_KEY").next());
        let has_chain = chain.is_some() || credentials.client_certificate.is_some();
        let has_key = key.is_some() || credentials.client_key.is_some();
        if has_chain == has_key {
            credentials.client_certificate = chain.map(|chain| chain.value.into()).or(credentials.client_certificate);
            credentials.client_key = key.map(|key| key.value.into()).or(credentials.client_key);
        } else if let Some(alone) = chain.or(key) {
            warn_ignored(&alone.name, "a client's certificate and its key go together");
        } else {
            bail!("client_certificate and client_key go together");
        }
        Ok(credentials)
    }

    fn of_file(file: &Settings) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (key, value) in &file.headers {
            // The value may be a secret, so no message shows it.
            headers.extend([header(key, value).with_context(|| format!("{key:?} cannot be sent as an HTTP header"))?]);
        }
        let Settings { certificate, client_certificate, client_key, .. } = file.clone();
        Ok(Self { headers, certificate, client_certificate, client_key })
    }

    fn is_empty(&self) -> bool {
        self.headers.is_empty() && [&self.certificate, &self.client_certificate, &self.client_key] == [&None; 3]
    }
}

/// The variable, unless it was set for another endpoint than `url`.
fn if_set_for(url: &Uri, signal: Signal, credential: Variable) -> Option<Variable> {
    let endpoints = if credential.name.starts_with(signal.prefix()) {
        Vec::from_iter(signal.variables("ENDPOINT").take(1))
    } else {
        // It is for every signal of a program's SDK, traces included.
        let names = ["", "METRICS_", "LOGS_", "TRACES_"].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}ENDPOINT"));
        Vec::from_iter(names.iter().filter_map(|name| variable(name)))
    };
    let is_ours = endpoints.iter().any(|endpoint| url::is_same_origin(&endpoint.value, url, signal));
    match endpoints.first() {
        Some(other) if !is_ours => {
            credential.ignore(format!("it is for {}, and not for {}", other.name, url::origin(url)))
        }
        _ => Some(credential),
    }
}

fn headers(variable: Variable) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (key, value) in variable.pairs()? {
        // In a list that is written wrongly, a secret may be part of a key.
        let (name, value) = header(&key, &value).or_else(|| variable.ignore("it cannot be sent as HTTP headers"))?;
        headers.insert(name, value);
    }
    Some(headers)
}

fn header(key: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some((HeaderName::try_from(key).ok()?, value))
}
