//! Which GPUs have passed the self-test, without which some architectures get no twins.

use std::fmt;
use std::path::PathBuf;

use crate::text::fnv1a;

/// The file of NVIDIA's driver that a process has loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriverFile {
    pub path: PathBuf,
    /// Tells versions apart where the name has none, as on a Jetson.
    pub bytes: u64,
}

impl DriverFile {
    pub fn of_this_process() -> Option<Self> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let path = paths.find(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with("libcuda.so")))?;
        Some(Self { bytes: std::fs::metadata(path).ok()?.len(), path: path.into() })
    }
}

/// What a verdict is about: one model of GPU under one driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject(u64);

impl Subject {
    /// Only the driver's file name and size count, since a container has the same driver in another folder.
    pub fn new(gpu: &str, capability: u32, driver: &DriverFile) -> Self {
        let file = driver.path.file_name().unwrap_or_default().display();
        let text = format!("{}/{capability}/{file}/{}", Self::model(gpu), driver.bytes);
        Self(fnv1a(text.bytes()))
    }

    /// A GPU's name, without the profile of a MIG instance.
    pub fn model(gpu: &str) -> &str {
        gpu.split_once(" MIG ").map_or(gpu, |(model, _)| model)
    }
}

/// Subjects, each with whether it passed. The first verdict on a subject holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdicts(Vec<(Subject, bool)>);

impl Verdicts {
    /// This many fit in a line of settings, beside the longest other values.
    const MAX_ENTRIES: usize = 16;

    /// Reads what `to_string` wrote, and passes over anything else.
    pub fn from_word(word: &str) -> Self {
        let parse = |item: &str| {
            let (subject, verdict) = item.split_once(':').filter(|(_, it)| ["passed", "failed"].contains(it))?;
            Some((Subject(u64::from_str_radix(subject, 16).ok()?), verdict == "passed"))
        };
        word.split(',').filter_map(parse).collect()
    }

    /// Those that `run` gave this process at its start.
    pub fn inherited() -> Self {
        Self::from_word(&std::env::var(crate::env::VERDICTS).unwrap_or_default())
    }

    /// `None` if it has not been tested.
    pub fn passed(&self, subject: Subject) -> Option<bool> {
        self.0.iter().find(|(known, _)| *known == subject).map(|(_, passed)| *passed)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[must_use]
    pub fn over(&self, weaker: &Self) -> Self {
        self.0.iter().chain(&weaker.0).copied().collect()
    }
}

impl FromIterator<(Subject, bool)> for Verdicts {
    fn from_iter<I: IntoIterator<Item = (Subject, bool)>>(all: I) -> Self {
        let mut kept = Self::default();
        for (subject, passed) in all {
            if kept.0.len() < Self::MAX_ENTRIES && kept.passed(subject).is_none() {
                kept.0.push((subject, passed));
            }
        }
        kept
    }
}

impl fmt::Display for Verdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item =
            |(Subject(hash), passed): &(_, bool)| format!("{hash:x}:{}", if *passed { "passed" } else { "failed" });
        f.write_str(&Vec::from_iter(self.0.iter().map(item)).join(","))
    }
}
