//! Joins the flags, the standard variables and the configuration file. The first of them wins.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::settings::{Compression, Protocol, Settings, Temporality};
use super::variables::{Variable, says, variable};
use crate::os::paths;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Metrics,
    Logs,
}

impl Signal {
    fn own_variable(self, suffix: &str) -> Option<Variable> {
        variable(&format!("OTEL_EXPORTER_OTLP_{}_{suffix}", ["METRICS", "LOGS"][self as usize]))
    }

    fn variable(self, suffix: &str) -> Option<Variable> {
        self.own_variable(suffix).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
    }

    fn path(self) -> &'static str {
        ["/v1/metrics", "/v1/logs"][self as usize]
    }

    fn grpc_method(self) -> &'static str {
        match self {
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
            Self::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub(super) metrics: Option<Endpoint>,
    pub(super) logs: Option<Endpoint>,
    pub(super) interval: Duration,
    pub(super) temporality: Temporality,
    pub(super) pids: bool,
    pub(super) resource: BTreeMap<String, String>,
}

impl Config {
    /// `None` if the standard variables switch off all that would be sent.
    pub fn new(flags: &Settings, file: &Settings) -> Result<Option<Self>> {
        let (flags, file) = (flags.expanded(), file.expanded());
        let is_on = |exporter| !says("OTEL_SDK_DISABLED", "true") && !says(exporter, "none");
        let endpoint =
            |signal, wanted: bool| if wanted { Endpoint::new(signal, &flags, &file).map(Some) } else { Ok(None) };
        let metrics = endpoint(Signal::Metrics, is_on("OTEL_METRICS_EXPORTER"))?;
        let logs = endpoint(Signal::Logs, is_on("OTEL_LOGS_EXPORTER") && flags.events.or(file.events) == Some(true))?;
        if metrics.is_none() && logs.is_none() {
            return Ok(None);
        }

        let mut resource = BTreeMap::from([
            ("host.name".to_owned(), paths::host_name()),
            ("service.name".to_owned(), "warpmeter".to_owned()),
        ]);
        resource.extend(file.resource);
        resource.extend(variable("OTEL_RESOURCE_ATTRIBUTES").map_or(Ok(Vec::new()), Variable::pairs)?);
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name.value)));
        // Receivers refuse an empty value.
        resource.retain(|_, value| !value.is_empty());

        let interval = first(flags.interval, variable("OTEL_METRIC_EXPORT_INTERVAL"), Variable::milliseconds)?;
        let interval = interval.or(file.interval).unwrap_or(Duration::from_secs(60));
        ensure!(!interval.is_zero(), "the time between OTLP exports cannot be 0");
        let preference = Signal::Metrics.own_variable("TEMPORALITY_PREFERENCE");
        let temporality = first(flags.temporality, preference, Variable::choice)?.or(file.temporality);
        let (temporality, pids) =
            (temporality.unwrap_or(Temporality::Cumulative), flags.pids.or(file.pids) != Some(false));
        Ok(Some(Self { metrics, logs, interval, temporality, pids, resource }))
    }
}

/// A variable that a flag overrules is not read, so it cannot be wrong.
fn first<T>(flag: Option<T>, variable: Option<Variable>, read: fn(Variable) -> Result<T>) -> Result<Option<T>> {
    flag.map(Ok).or_else(|| variable.map(read)).transpose()
}

/// Where one signal goes, and how.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub signal: Signal,
    /// With gRPC's method as its path.
    pub url: Uri,
    pub protocol: Protocol,
    pub gzip: bool,
    pub headers: HeaderMap,
    pub timeout: Duration,
    /// What to trust in place of the system's certificates.
    pub certificate: Option<PathBuf>,
    /// Our certificate chain and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Endpoint {
    fn new(signal: Signal, flags: &Settings, file: &Settings) -> Result<Self> {
        let protocol = first(flags.protocol, signal.variable("PROTOCOL"), Variable::choice)?;
        let protocol = protocol.or(file.protocol).unwrap_or(Protocol::Http);
        let compression =
            first(flags.compression, signal.variable("COMPRESSION"), Variable::choice)?.or(file.compression);
        let limits = [
            signal.variable("TIMEOUT"),
            if signal == Signal::Metrics { variable("OTEL_METRIC_EXPORT_TIMEOUT") } else { None },
        ];
        let limits: Vec<_> = limits.into_iter().flatten().map(Variable::milliseconds).collect::<Result<_>>()?;
        let timeout = limits.into_iter().min().or(file.timeout).unwrap_or(Duration::from_secs(10));
        ensure!(!timeout.is_zero(), "the timeout of OTLP cannot be 0");

        let mut headers = HeaderMap::new();
        let given = signal.variable("HEADERS").map_or(Ok(Vec::new()), Variable::pairs)?;
        for (key, value) in file.headers.clone().into_iter().chain(given) {
            // The value may be a secret, so no message shows it.
            let header = HeaderName::try_from(&key).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.with_context(|| format!("{key:?} cannot be sent as an HTTP header"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }

        let path =
            |suffix, file: &Option<PathBuf>| signal.variable(suffix).map(|path| path.value.into()).or(file.clone());
        let identity = match (
            path("CLIENT_CERTIFICATE", &file.client_certificate),
            path("CLIENT_KEY", &file.client_key),
        ) {
            (Some(_), None) | (None, Some(_)) => bail!(
                "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY, or client_certificate and \
                 client_key, go together"
            ),
            (chain, key) => chain.zip(key),
        };
        Ok(Self {
            signal,
            url: url(signal, protocol, flags, file)?,
            protocol,
            gzip: compression == Some(Compression::Gzip),
            headers,
            timeout,
            certificate: path("CERTIFICATE", &file.certificate),
            identity,
        })
    }

    pub fn is_secure(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// The receiver without its password or query, which may be secret.
    pub fn name(&self) -> String {
        let path = if self.protocol == Protocol::Http { self.url.path() } else { "" };
        origin(&self.url) + path
    }
}

fn origin(url: &Uri) -> String {
    let port = url.port().map_or(String::new(), |port| format!(":{port}"));
    format!("{}://{}{port}", url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default())
}

fn url(signal: Signal, protocol: Protocol, flags: &Settings, file: &Settings) -> Result<Uri> {
    // The flag's URL is for metrics first of all, so a variable can still send the logs elsewhere.
    let whole = if flags.url.is_none() || signal == Signal::Logs { signal.own_variable("ENDPOINT") } else { None };
    let base = flags.url.clone().or(variable("OTEL_EXPORTER_OTLP_ENDPOINT").map(|base| base.value));
    let base = base.or(file.url.clone()).or(Signal::Metrics.own_variable("ENDPOINT").map(|whole| whole.value));
    let text = whole.as_ref().map(|whole| &whole.value).or(base.as_ref());
    let text = text.context("--otlp needs a URL, or OTEL_EXPORTER_OTLP_ENDPOINT")?.trim();
    match protocol {
        Protocol::Http => {
            let url = parse(&if whole.is_some() { text.to_owned() } else { with_path(text, signal) });
            url.context("the OTLP receiver's URL should be like http://localhost:4318")
        }
        Protocol::Grpc => {
            let is_plain = signal.variable("INSECURE").is_some_and(|flag| flag.value.eq_ignore_ascii_case("true"));
            let scheme = if text.contains("://") { "" } else { ["https://", "http://"][usize::from(is_plain)] };
            let url = parse(&format!("{scheme}{text}")).and_then(|url| parse(&(origin(&url) + signal.grpc_method())));
            url.context("the OTLP receiver's URL should be like http://localhost:4317")
        }
    }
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
