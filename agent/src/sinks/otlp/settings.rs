//! What the flags, or the configuration file, say about OTLP.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::Deserialize;

use crate::format::units::{self, choice};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    #[value(name = "http/protobuf", alias = "http")]
    Http,
    Grpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Temporality {
    // OpenTelemetry's `lowmemory` leaves counters that are read, as ours are, cumulative.
    #[value(alias = "lowmemory")]
    Cumulative,
    Delta,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Compression {
    None,
    Gzip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Preset {
    /// Delta counters, HTTP, gzip, and no PIDs
    Dynatrace,
}

/// `None` leaves the choice to weaker settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [otlp] with a url below it")]
pub struct Settings {
    /// A receiver's base, or its whole metrics URL.
    pub url: Option<String>,
    #[serde(deserialize_with = "choice")]
    pub preset: Option<Preset>,
    #[serde(deserialize_with = "choice")]
    pub protocol: Option<Protocol>,
    #[serde(deserialize_with = "choice")]
    pub temporality: Option<Temporality>,
    #[serde(deserialize_with = "choice")]
    pub compression: Option<Compression>,
    /// Whether each process has series of its own.
    pub pids: Option<bool>,
    /// Whether health events are sent, as logs.
    pub events: Option<bool>,
    #[serde(deserialize_with = "units::time")]
    pub interval: Option<Duration>,
    #[serde(deserialize_with = "units::time")]
    pub timeout: Option<Duration>,
    pub certificate: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub headers: BTreeMap<String, String>,
    pub resource: BTreeMap<String, String>,
}

impl Settings {
    /// Its preset fills in what it does not say itself.
    pub(super) fn expanded(&self) -> Self {
        let mut settings = self.clone();
        if let Some(Preset::Dynatrace) = self.preset {
            settings.protocol.get_or_insert(Protocol::Http);
            settings.temporality.get_or_insert(Temporality::Delta);
            settings.compression.get_or_insert(Compression::Gzip);
            settings.pids.get_or_insert(false);
        }
        settings
    }
}

/// The URL and the headers may hold secrets.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}
