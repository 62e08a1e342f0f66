//! The URL to which a signal goes.

use anyhow::{Context, Result};
use ureq::http::Uri;

use super::Signal;
use crate::sinks::otlp::settings::{Protocol, Settings};
use crate::sinks::otlp::variables::{Variable, variable};

/// With gRPC's method as its path.
pub fn choose(signal: Signal, protocol: Protocol, flags: &Settings, file: &Settings) -> Result<Uri> {
    let example = if protocol == Protocol::Http { "http://localhost:4318" } else { "http://localhost:4317" };
    let of_base = |text: &str| match protocol {
        Protocol::Http => parse(&with_path(text.trim(), signal)),
        Protocol::Grpc => grpc_url(text.trim(), signal),
    };
    let of_whole = |text: &str| if protocol == Protocol::Http { parse(text) } else { grpc_url(text, signal) };
    let from_variable = |variable: Option<Variable>, read: &dyn Fn(&str) -> Option<Uri>| {
        let variable = variable?;
        read(&variable.value).or_else(|| variable.ignore(format!("it should be like {example}")))
    };
    let from_setting =
        |text: &str| of_base(text).with_context(|| format!("the OTLP receiver's URL should be like {example}"));

    // The flag's URL is for metrics first of all, so a variable can still send the logs elsewhere.
    if (flags.url.is_none() || signal == Signal::Logs)
        && let Some(url) = from_variable(signal.own_variable("ENDPOINT"), &of_whole)
    {
        return Ok(url);
    }
    if let Some(text) = &flags.url {
        return from_setting(text);
    }
    if let Some(url) = from_variable(variable("OTEL_EXPORTER_OTLP_ENDPOINT"), &of_base) {
        return Ok(url);
    }
    if let Some(text) = &file.url {
        return from_setting(text);
    }
    from_variable(Signal::Metrics.own_variable("ENDPOINT"), &of_base)
        .context("--otlp needs a URL, or OTEL_EXPORTER_OTLP_ENDPOINT")
}

/// The scheme, host and port.
pub fn origin(url: &Uri) -> String {
    let port = url.port().map_or(String::new(), |port| format!(":{port}"));
    format!("{}://{}{port}", url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default())
}

/// Whether `text`, a URL or a gRPC address, has the scheme, host and port of `url`.
pub fn is_same_origin(text: &str, url: &Uri, signal: Signal) -> bool {
    let parts = |url: &Uri| {
        let is_secure = url.scheme_str() == Some("https");
        (is_secure, url.host().map(str::to_ascii_lowercase), url.port_u16().unwrap_or(if is_secure { 443 } else { 80 }))
    };
    parse(&with_scheme(text.trim(), signal)).is_some_and(|other| parts(&other) == parts(url))
}

fn grpc_url(text: &str, signal: Signal) -> Option<Uri> {
    parse(&(origin(&parse(&with_scheme(text, signal))?) + signal.grpc_method()))
}

/// A gRPC address needs no scheme.
fn with_scheme(text: &str, signal: Signal) -> String {
    let is_plain = signal.variables("INSECURE").next().is_some_and(|flag| flag.value.eq_ignore_ascii_case("true"));
    let scheme = if is_plain { "http" } else { "https" };
    if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") }
}

fn with_path(text: &str, signal: Signal) -> String {
    let (address, query) = text.split_at(text.find('?').unwrap_or(text.len()));
    let address = address.trim_end_matches('/');
    format!("{}{}{query}", address.strip_suffix(Signal::Metrics.path()).unwrap_or(address), signal.path())
}

fn parse(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let (authority, host) = (url.authority()?.as_str(), url.host()?);
    // A port that is no number would be passed over.
    let has_sound_port = url.port().is_some() || authority.ends_with(host);
    (matches!(url.scheme_str()?, "http" | "https") && !host.is_empty() && has_sound_port).then_some(url)
}
