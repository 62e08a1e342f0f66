//! The `--json`, `--html` and `--pprof` flags of `run` and `report`, and the files that they write.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use warpmeter::analysis::report::Report;
use warpmeter::format::json;
use warpmeter::os::atomic_file;
use warpmeter::sinks::{html, pprof};

#[derive(Debug, Args)]
pub struct Outputs {
    /// Also write the report, with every kernel, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write the report as one web page, with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write GPU time, idle time and FLOPs by call stack, for `go tool pprof`
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
}

/// A file that was asked for.
struct Output<'a> {
    /// Its flag's name, which is also its usual suffix.
    format: &'static str,
    path: &'a Path,
    render: fn(&Report) -> Vec<u8>,
}

impl Outputs {
    fn all(&self) -> Vec<Output<'_>> {
        let output = |format, path, render| Some(Output { format, path: Option::as_deref(path)?, render });
        let all = [
            output("json", &self.json, |report| json::render(report).into_bytes()),
            output("html", &self.html, |report| html::render(report).into_bytes()),
            output("pprof", &self.pprof, pprof::render),
        ];
        all.into_iter().flatten().collect()
    }

    /// Finds a bad path before anything is measured, and leaves an earlier report as it is.
    pub fn check(&self) -> Result<()> {
        let all = self.all();
        for (index, output) in all.iter().enumerate() {
            for earlier in &all[..index] {
                let is_same =
                    resolved(earlier.path) == resolved(output.path) || would_replace(output.path, earlier.path);
                ensure!(!is_same, "--{} and --{} name the same file", earlier.format, output.format);
            }
        }
        all.iter().try_for_each(|output| check_writable(output.path))
    }

    /// The files that are not JSON, each with its flag's name.
    pub fn other_than_json(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        self.all().into_iter().filter(|output| output.format != "json").map(|output| (output.format, output.path))
    }

    /// Whether one of them is this file, under any name.
    pub fn replaces(&self, file: &Path) -> bool {
        self.all().iter().any(|output| would_replace(output.path, file))
    }

    pub fn uses_stdout(&self) -> bool {
        self.all().iter().any(|output| output.path == Path::new("/dev/stdout"))
    }

    /// Returns a message for each file that could not be written.
    pub fn save(&self, report: &Report) -> Vec<String> {
        let failure = |Output { format, path, render }| save(path, &format!(".{format}"), &render(report)).err();
        self.all().into_iter().filter_map(failure).collect()
    }
}

/// Whether writing to `output` would replace a `file` that exists, under any name.
pub fn would_replace(output: &Path, file: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    file.is_file() && identity(output) == identity(file)
}

/// With its folder's true name. The file itself need not exist.
fn resolved(path: &Path) -> PathBuf {
    let in_folder = || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    in_folder().unwrap_or_else(|| path.to_owned())
}

pub fn check_writable(path: &Path) -> Result<()> {
    let checked = match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        // Opening a named pipe and closing it would end its reader.
        Ok(_) => rustix::fs::access(path, rustix::fs::Access::WRITE_OK).map_err(io::Error::from),
        // Another run that was given the same file may remove it first.
        Err(_) => File::create(path).map(|_| _ = path.canonicalize().and_then(fs::remove_file)),
    };
    checked.with_context(|| format!("cannot write {}", path.display()))
}

/// The run may have taken days, so a report that cannot go to `path` goes to a temporary file.
fn save(path: &Path, suffix: &str, content: &[u8]) -> Result<(), String> {
    let Err(error) = write(path, content) else { return Ok(()) };
    let rescue = tempfile::Builder::new().prefix("warpmeter-").suffix(suffix).tempfile().and_then(|mut file| {
        file.write_all(content)?;
        Ok(file.keep()?.1)
    });
    let instead = rescue.map_or(String::new(), |rescue| format!("; the report is in {}", rescue.display()));
    Err(format!("cannot write {}: {error}{instead}", path.display()))
}

pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    // Opening /dev/stdout afresh would erase what the program wrote to a redirected stdout.
    match path.to_str() {
        Some("/dev/stdout") => io::stdout().write_all(content).and_then(|()| io::stdout().flush()),
        Some("/dev/stderr") => io::stderr().write_all(content),
        _ => atomic_file::write(path, content),
    }
}
