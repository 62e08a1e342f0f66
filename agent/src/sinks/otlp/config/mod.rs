//! Joins the flags, the standard variables and the configuration file. The first of them wins.

mod credentials;
mod url;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use uuid::{Uuid, uuid};

use self::credentials::Credentials;
use super::settings::{Compression, Protocol, Settings, Temporality};
use super::variables::{Variable, says, variable};
use crate::model::receipt::Destination;
use crate::net::proxy;
use crate::os::paths;

/// The semantic conventions' namespace for a `service.instance.id` that is derived from a name.
const INSTANCE_NAMESPACE: Uuid = uuid!("4d63009a-8d0f-11ee-aad7-4c796ed8e320");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Metrics,
    Logs,
}

impl Signal {
    /// How the names of its own variables begin.
    fn prefix(self) -> &'static str {
        match self {
            Self::Metrics => "OTEL_EXPORTER_OTLP_METRICS_",
            Self::Logs => "OTEL_EXPORTER_OTLP_LOGS_",
        }
    }

    fn own_variable(self, suffix: &str) -> Option<Variable> {
        variable(&format!("{}{suffix}", self.prefix()))
    }

    /// Its own variable, and then the one for all signals.
    fn variables(self, suffix: &str) -> impl Iterator<Item = Variable> + use<> {
        [self.own_variable(suffix), variable(&format!("OTEL_EXPORTER_OTLP_{suffix}"))].into_iter().flatten()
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
    /// `None` if the standard variables switch off all that would be sent. Only an agent gives `agent_socket`.
    pub fn new(flags: &Settings, file: &Settings, agent_socket: Option<&Path>) -> Result<Option<Self>> {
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
        resource.extend(variable("OTEL_RESOURCE_ATTRIBUTES").and_then(|list| list.pairs()).unwrap_or_default());
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name.value)));
        // Receivers refuse an empty value.
        resource.retain(|_, value| !value.is_empty());
        let instance = instance_id(resource.get("host.name").map_or("", String::as_str), agent_socket);
        resource.entry("service.instance.id".to_owned()).or_insert(instance.to_string());

        let interval = flags.interval.or_else(|| variable("OTEL_METRIC_EXPORT_INTERVAL")?.milliseconds());
        let interval = interval.or(file.interval).unwrap_or(Duration::from_secs(60));
        ensure!(!interval.is_zero(), "the time between OTLP exports cannot be 0");
        let preference = || Signal::Metrics.own_variable("TEMPORALITY_PREFERENCE")?.choice();
        let temporality = flags.temporality.or_else(preference).or(file.temporality);
        let (temporality, pids) =
            (temporality.unwrap_or(Temporality::Cumulative), flags.pids.or(file.pids) != Some(false));
        Ok(Some(Self { metrics, logs, interval, temporality, pids, resource }))
    }

    /// The scheme, host and port to which metrics go.
    pub fn metrics_origin(&self) -> Option<String> {
        self.metrics.as_ref().map(Endpoint::origin)
    }
}

/// No two writers may send the same series. An agent carries on those of the one before it, and any other writer's
/// are new.
fn instance_id(host_name: &str, agent_socket: Option<&Path>) -> Uuid {
    let Some(socket) = agent_socket else { return Uuid::new_v4() };
    Uuid::new_v5(&INSTANCE_NAMESPACE, &[host_name.as_bytes(), b"\0", socket.as_os_str().as_bytes()].concat())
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
        let protocol = flags.protocol.or_else(|| signal.variables("PROTOCOL").find_map(Variable::choice));
        let protocol = protocol.or(file.protocol).unwrap_or(Protocol::Http);
        let compression = flags.compression.or_else(|| signal.variables("COMPRESSION").find_map(Variable::choice));
        let of_export = if signal == Signal::Metrics { variable("OTEL_METRIC_EXPORT_TIMEOUT") } else { None };
        let limits =
            [signal.variables("TIMEOUT").find_map(Variable::milliseconds), of_export.and_then(Variable::milliseconds)];
        let timeout = limits.into_iter().flatten().min().or(file.timeout).unwrap_or(Duration::from_secs(10));
        ensure!(!timeout.is_zero(), "the timeout of OTLP cannot be 0");

        let url = url::choose(signal, protocol, flags, file)?;
        // A file without a URL is for the receiver of the metrics, or else for the only one.
        let file_url = file.url.clone().unwrap_or_else(|| {
            url::origin(url::choose(Signal::Metrics, protocol, flags, file).as_ref().unwrap_or(&url))
        });
        let Credentials { headers, certificate, client_certificate, client_key } =
            Credentials::new(signal, &url, file, &file_url)?;
        let (gzip, identity) =
            (compression.or(file.compression) == Some(Compression::Gzip), client_certificate.zip(client_key));
        Ok(Self { signal, url, protocol, gzip, headers, timeout, certificate, identity })
    }

    pub fn is_secure(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    /// The receiver's scheme, host and port.
    pub fn origin(&self) -> String {
        url::origin(&self.url)
    }

    /// `None` if the client's key cannot be read.
    pub fn destination(&self) -> Option<Destination> {
        let header = |(name, value): (&HeaderName, &HeaderValue)| [name.as_ref(), value.as_bytes()].join(&b':');
        let mut headers = Vec::from_iter(self.headers.iter().map(header));
        headers.sort();
        let key = self.identity.as_ref().map_or(Some(Vec::new()), |(_, key)| std::fs::read(key).ok())?;
        let proxy = if self.protocol == Protocol::Http { proxy::for_url(&self.url).unwrap_or_default() } else { None };
        let proxy = proxy.map_or(String::new(), |proxy| proxy.server.uri().to_string());
        Some(Destination::new(&[self.url.to_string().as_bytes(), &headers.join(&b'\n'), &key, proxy.as_bytes()]))
    }

    /// The receiver without its password or query, which may be secret.
    pub fn name(&self) -> String {
        let path = if self.protocol == Protocol::Http { self.url.path() } else { "" };
        self.origin() + path
    }
}
