//! Whether hardware counters can be had. They are optional, so this check never fails.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use rustix::process::geteuid;
use warpmeter::self_test::child;
use warpmeter::self_test::probe::Probe;
use warpmeter_proto::env;

use super::Check;

const NAME: &str = "counters";
const LIBRARY: &str = "libcupti.so.13";
/// CUDA 13's, as `cuptiGetVersion` gives them.
const VERSIONS: std::ops::Range<u32> = 130_000..140_000;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const ALLOW: &str = "Run the job as root or with CAP_PERFMON or CAP_SYS_ADMIN, or load the nvidia module with \
    NVreg_RestrictProfilingToAdminUsers=0.";
const PAUSE: &str = "Before you start a profiler, pause them with `warpmeter set hardware_counters=false`.";

pub fn check(procfs: &Path, has_gpus: bool) -> Check {
    if !has_gpus {
        return Check::skipped(NAME, "There is no GPU.");
    }
    let permission = match field(&procfs.join("driver/nvidia/params"), "RmProfilingAdminOnly").as_deref() {
        Some("0") => "The driver lets every user read hardware counters.",
        _ if is_administrator(procfs) => "This user may read hardware counters.",
        Some(_) => {
            let why = "The driver keeps hardware counters for administrators, so --hardware-counters gives nothing.";
            let is_wanted = std::env::var(env::HARDWARE_COUNTERS).is_ok_and(|it| env::parse_switch(&it) == Ok(true));
            return if is_wanted {
                Check::warning(NAME, why, ALLOW)
            } else {
                Check::skipped(NAME, format!("{why} {ALLOW}"))
            };
        }
        None => "The driver does not say who may read hardware counters. By default only administrators may.",
    };
    match child::ourselves().and_then(|mut command| child::output(command.args(Probe::Cupti.arguments()))) {
        Ok(_) => Check::ok(NAME, format!("{permission} {} loads. {PAUSE}", library().display())),
        Err(error) if named().is_some() => Check::warning(
            NAME,
            format!("{permission} But {error:#}."),
            format!("Set {} to the path of CUDA 13's {LIBRARY}, or unset it.", env::CUPTI),
        ),
        Err(_) => Check::ok(
            NAME,
            format!(
                "{permission} --hardware-counters also needs CUDA 13's {LIBRARY}, which is not on the loader's path: \
                PyTorch brings its own, and {} names one for other programs. {PAUSE}",
                env::CUPTI
            ),
        ),
    }
}

/// The value in a file's line `name: value`.
fn field(file: &Path, name: &str) -> Option<String> {
    let text = String::from_utf8_lossy(&fs::read(file).ok()?).into_owned();
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

/// Root in a container is none, unless it has kept one of the capabilities.
fn is_administrator(procfs: &Path) -> bool {
    let held = field(&procfs.join("self/status"), "CapEff").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    held.map_or(geteuid().is_root(), |held| held & (CAP_SYS_ADMIN | CAP_PERFMON) != 0)
}

fn named() -> Option<OsString> {
    std::env::var_os(env::CUPTI).filter(|path| !path.is_empty())
}

fn library() -> OsString {
    named().unwrap_or(LIBRARY.into())
}

/// Fails unless the library loads, and is CUDA 13's.
pub fn load() -> Result<()> {
    let (path, mut version) = (library(), 0);
    // SAFETY: this is a child that does nothing else, and the signature is the one that every version has.
    unsafe {
        let library = Library::new(&path).with_context(|| format!("{} does not load", path.display()))?;
        let get = library.get::<unsafe extern "C" fn(*mut u32) -> u32>(b"cuptiGetVersion");
        get.ok().with_context(|| format!("{} is not libcupti", path.display()))?(&raw mut version);
    }
    ensure!(VERSIONS.contains(&version), "{} has version {version}, which is not CUDA 13's", path.display());
    Ok(())
}
