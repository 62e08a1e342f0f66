//! The agent's configuration file. Its keys are named as the flags are.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Deserializer};
use warpmeter::format::units;
use warpmeter::ipc::server;
use warpmeter::model::job_labels::LabelKey;
use warpmeter::model::metric::Group;
use warpmeter::model::thresholds::Thresholds;
use warpmeter::os::{paths, small_file};
use warpmeter::sinks::compat::Compat;
use warpmeter::sinks::http::Address;
use warpmeter::sinks::{anomaly, otlp};

use super::options::{List, parse_interval, parse_max_size};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    #[serde(deserialize_with = "interval")]
    pub interval: Option<Duration>,
    #[serde(deserialize_with = "units::time")]
    pub keep_ended: Option<Duration>,
    #[serde(deserialize_with = "group")]
    pub group: Option<u32>,
    #[serde(deserialize_with = "address")]
    pub listen: Option<Address>,
    pub token_file: Option<PathBuf>,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    #[serde(deserialize_with = "names")]
    pub compat: Vec<Compat>,
    #[serde(deserialize_with = "names")]
    pub without: Vec<Group>,
    #[serde(deserialize_with = "names")]
    pub label_keys: Vec<LabelKey>,
    pub csv: Option<PathBuf>,
    #[serde(deserialize_with = "max_size")]
    pub csv_max_size: Option<u64>,
    pub record: Option<PathBuf>,
    #[serde(deserialize_with = "max_size")]
    pub record_max_size: Option<u64>,
    pub anomaly_dir: Option<PathBuf>,
    pub socket: Option<PathBuf>,
    pub procfs: Option<PathBuf>,
    pub sysfs: Option<PathBuf>,
    pub nvml: Option<PathBuf>,
    pub container_logs: Option<PathBuf>,
    pub kubelet_socket: Option<PathBuf>,
    pub node_name: Option<String>,
    pub isolated: bool,
    pub hardware_counters: bool,
    pub otlp: otlp::Settings,
    pub anomalies: anomaly::Limits,
    pub thresholds: Thresholds,
}

fn interval<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    units::as_flag(from, parse_interval).map(Some)
}

fn max_size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    units::as_flag(from, parse_max_size).map(Some)
}

fn group<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    units::as_flag(from, server::parse_group).map(Some)
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Address>, D::Error> {
    units::as_flag(from, str::parse).map(Some)
}

fn names<'de, D: Deserializer<'de>, T: FromStr<Err: ToString>>(from: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "it should be a name or a list of names, in quotes")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    let text = match Names::deserialize(from)? {
        Names::One(text) => text,
        Names::Many(names) => names.join(","),
    };
    text.parse().map(|List(all)| all).map_err(serde::de::Error::custom)
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = small_file::read(path)?;
        let mut file = Self::parse(&text).with_context(|| path.display().to_string())?;
        file.anchor(path.parent().unwrap_or(path));
        Ok(file)
    }

    fn parse(text: &str) -> Result<Self> {
        // The parser's own message quotes the line, which may hold a secret.
        let file: Self = toml::from_str(text).map_err(|error| {
            let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
                return anyhow!("{}", error.message());
            };
            let (number, line) = before.split('\n').enumerate().last().unwrap_or_default();
            let key = line.split_once('=').map_or(String::new(), |(key, _)| format!(", {}", key.trim()));
            anyhow!("line {}{key}: {}", number + 1, error.message())
        })?;
        file.thresholds.check()?;
        Ok(file)
    }

    /// Expands `~`. A relative path starts at the file's folder, so that it means the same to a service as in a shell.
    fn anchor(&mut self, folder: &Path) {
        let Self { token_file, tls_certificate, tls_key, csv, record, anomaly_dir, otlp, .. } = self;
        let own = [token_file, tls_certificate, tls_key, csv, record, anomaly_dir];
        let of_host =
            [&mut self.socket, &mut self.procfs, &mut self.sysfs, &mut self.container_logs, &mut self.kubelet_socket];
        let of_otlp = [&mut otlp.certificate, &mut otlp.client_certificate, &mut otlp.client_key];
        // A bare name of a library is for the loader to find.
        let nvml = self.nvml.as_mut().filter(|nvml| nvml.components().count() > 1);
        own.into_iter()
            .chain(of_host)
            .chain(of_otlp)
            .flatten()
            .chain(nvml)
            .for_each(|path| *path = folder.join(paths::expand_home(path.clone())));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_of_the_first_version_is_read_whole() {
        let text = include_str!("../../../../../tests/agent/stored/v1/agent.toml");
        let (file, stored) = (ConfigFile::parse(text).unwrap(), toml::from_str::<serde_json::Value>(text).unwrap());
        let (otlp, limits) = (&file.otlp, file.anomalies);

        let same_as_written = json!({
            "group": file.group, "hardware_counters": file.hardware_counters, "token_file": file.token_file,
            "tls_certificate": file.tls_certificate, "tls_key": file.tls_key, "csv": file.csv, "record": file.record,
            "anomaly_dir": file.anomaly_dir, "socket": file.socket, "procfs": file.procfs, "sysfs": file.sysfs,
            "nvml": file.nvml, "container_logs": file.container_logs, "kubelet_socket": file.kubelet_socket,
            "node_name": file.node_name, "isolated": file.isolated, "otlp/url": otlp.url, "otlp/pids": otlp.pids,
            "otlp/events": otlp.events, "otlp/certificate": otlp.certificate, "otlp/client_key": otlp.client_key,
            "otlp/client_certificate": otlp.client_certificate, "otlp/headers": otlp.headers,
            "otlp/resource": otlp.resource,
        });
        for (key, value) in same_as_written.as_object().unwrap() {
            assert_eq!(stored.pointer(&format!("/{key}")), Some(value), "{key}");
        }
        let numbers = |value: &serde_json::Value| match value.as_array() {
            Some(values) => values.iter().map(serde_json::Value::as_f64).collect(),
            None => vec![value.as_f64()],
        };
        for (key, value) in stored["thresholds"].as_object().unwrap() {
            assert_eq!(numbers(&json!(file.thresholds)[key]), numbers(value), "{key}");
        }

        let times = [file.interval, file.keep_ended, otlp.interval, otlp.timeout].map(|it| it.unwrap().as_secs_f64());
        assert_eq!(times, [0.25, 120.0, 1800.0, 2.0]);
        assert_eq!((limits.max_size, limits.max_age.as_secs(), limits.close_after.as_secs()), (64_000_000, 604_800, 3));
        assert_eq!(file.without, ["core", "disk"].map(|name| name.parse().unwrap()));
        assert_eq!(file.compat, ["nv-monitor", "dcgm"].map(|name| name.parse().unwrap()));
        assert_eq!(format!("{:?}", file.listen.unwrap()), format!("{:?}", "127.0.0.1:0".parse::<Address>().unwrap()));
        assert_eq!((otlp.preset, otlp.protocol), (Some(otlp::Preset::Dynatrace), Some(otlp::Protocol::Grpc)));
        assert_eq!(format!("{:?}", (otlp.temporality, otlp.compression)), "(Some(Cumulative), Some(None))");
    }

    #[test]
    fn the_example_is_sound_and_damage_to_it_gives_a_line() {
        let example = include_str!("../../../../../examples/agent.toml");
        // It shows every threshold at its default.
        let settings = example.replace("\n#  ", "\n").replace("group = \"gpu\"", "group = 0");
        assert_eq!(ConfigFile::parse(&settings).unwrap().thresholds, Thresholds::default());
        for key in serde_json::to_value(Thresholds::default()).unwrap().as_object().unwrap().keys() {
            assert!(settings.contains(&format!("\n{key} = ")), "examples/agent.toml lacks {key}");
        }

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut damaged = Vec::from_iter(settings.chars());
            for _ in 0..3 {
                let at = random.usize(..damaged.len());
                damaged[at] = random.choice(['\n', '"', '=', '[', '9', '-', 'é', '.']).unwrap();
            }
            if let Err(error) = ConfigFile::parse(&String::from_iter(damaged)) {
                assert!(
                    ["line ", "the threshold "].iter().any(|start| error.to_string().starts_with(start)),
                    "{error}"
                );
            }
        }
    }
}
