//! The checks of whatever is configured to take the metrics, by the flags, variables and file that `agent` reads.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use warpmeter::model::snapshot::{Snapshot, SourceStatus};

use super::Check;
use crate::commands::config_file::ConfigFile;
use crate::commands::options::{FileOptions, OtlpOption};
use crate::commands::outputs::check_writable;
use crate::commands::server_options::ServerOptions;

const AS_THE_AGENT: &str = "Run this as the agent's user. If it still fails, make the folder, or give it to that user.";

#[derive(Debug, Args)]
#[group(id = "exporters")]
pub struct Options {
    #[command(flatten)]
    files: FileOptions,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    otlp: OtlpOption,
}

impl Options {
    /// A file that is wrong counts as empty.
    pub fn configuration(&self) -> (Option<Check>, ConfigFile) {
        const NAME: &str = "configuration";
        match self.files.config.as_deref().map(|path| (path, ConfigFile::read(path))) {
            None => (None, ConfigFile::default()),
            Some((path, Ok(file))) => (Some(Check::ok(NAME, format!("{} is sound.", path.display()))), file),
            Some((_, Err(error))) => {
                let fix = "Correct the file. examples/agent.toml shows every key.";
                (Some(Check::failed(NAME, format!("{error:#}"), fix)), ConfigFile::default())
            }
        }
    }
}

/// No file is made or changed.
pub fn check(options: &Options, file: &ConfigFile, snapshot: &Snapshot, has_agent: bool) -> Vec<Check> {
    let FileOptions { csv, record, anomaly_dir, .. } = options.files.or(file);
    let output = |name, path: Option<PathBuf>, check: fn(&Path) -> Result<()>| {
        let path = path?;
        Some(Check::of(name, check(&path).map(|()| format!("{} can be written.", path.display())), AS_THE_AGENT))
    };
    let checks = [
        otlp(&options.otlp, file, snapshot),
        prometheus(&options.server, file, has_agent),
        output("CSV", csv, check_writable),
        output("recording", record, check_writable),
        output("anomaly logs", anomaly_dir, check_folder),
    ];
    let checks: Vec<_> = checks.into_iter().flatten().collect();
    if checks.is_empty() { vec![Check::skipped("exporters", "None is configured.")] } else { checks }
}

fn otlp(option: &OtlpOption, file: &ConfigFile, snapshot: &Snapshot) -> Option<Check> {
    let sent = option.exporter(file, None).map(|(exporter, _)| exporter).transpose()?.and_then(|mut exporter| {
        // Only NVML's health is sent, so that no counter of a running agent gets a second writer's value.
        let sources = snapshot.source(SourceStatus::NVML).cloned().into_iter().collect();
        exporter.export(Snapshot { sources, unix_nanos: snapshot.unix_nanos, ..Snapshot::default() });
        exporter.finish().map_or(Ok("The receiver took a request.".to_owned()), |why| Err(anyhow!(why)))
    });
    let fix = "Check the URL, the token in the headers and the certificates. Port 4318 is usually HTTP, and 4317 \
        needs --otlp-protocol grpc.";
    Some(Check::of("OTLP", sent, fix))
}

fn prometheus(options: &ServerOptions, file: &ConfigFile, has_agent: bool) -> Option<Check> {
    let is_taken = |error: &anyhow::Error| error.downcast_ref() == Some(&Errno::ADDRINUSE);
    let bound = match options.bind(options.listen.as_ref().or(file.listen.as_ref())?, file) {
        Ok(server) => Ok(format!("It could serve {}.", Vec::from_iter(server.urls()).join(" and "))),
        Err(error) if has_agent && is_taken(&error) => Ok("Its port is taken, as it is while the agent runs.".into()),
        Err(error) => Err(error),
    };
    Some(Check::of("Prometheus", bound, "Choose a free address of this host, and check the token's and TLS files."))
}

/// The folder, or the nearest one above it from which it would be made.
fn check_folder(folder: &Path) -> Result<()> {
    let whole = std::path::absolute(folder)?;
    let nearest = whole.ancestors().find(|path| path.exists()).unwrap_or(&whole);
    let usable = access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK).map_err(io::Error::from);
    usable.with_context(|| format!("cannot write in {}", nearest.display()))
}
