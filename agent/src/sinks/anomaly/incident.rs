//! One incident's folder. After each entry its files are whole and on the disk, since a freeze may follow.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, OrDash, shown};
use super::{FOLDER_MODE, apart};
use crate::model::snapshot::Text;
use crate::os::local_time::LocalTime;

pub const LOG: &str = "anomaly.log";
pub const PACKED_LOG: &str = "anomaly.log.gz";
pub const SUMMARY: &str = "summary.json";
/// A file on its way to one of those names.
pub const DRAFT: &str = "draft";
const MAX_TRIGGERS: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closed {
    Cleared,
    /// Its log was full, and it carries on in the next folder.
    Continued,
    /// warpmeter was asked to end.
    Stopped,
    /// warpmeter was killed, or the host went down.
    Interrupted,
}

/// sparkview's keys, in its order, and then ours. Peaks are those of the incident.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    trigger: String,
    started: String,
    /// The time of the last entry.
    ended: String,
    duration_seconds: u64,
    /// Entries, without those before the incident.
    snapshots: u64,
    peak_gpu_temp_c: Option<f64>,
    peak_cpu_temp_c: Option<f64>,
    peak_gpu_w: Option<f64>,
    driver: Option<Text>,
    cuda: Option<Text>,
    kernel: Option<Text>,
    /// Each that was seen, in order.
    triggers: Vec<String>,
    closed: Option<Closed>,
    started_unix_nanos: u64,
}

impl Summary {
    /// `None` unless warpmeter wrote the folder.
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(File::open(folder.join(SUMMARY)).ok()?)).ok()
    }
}

#[derive(Debug)]
pub struct Incident {
    pub folder: PathBuf,
    /// Locked, which tells an incident that is being written from one that was abandoned.
    log: File,
    summary: Summary,
}

impl Incident {
    /// `first` has a trigger. It is yet to be added.
    pub fn open(parent: &Path, first: &Entry) -> Result<Self> {
        let started = LocalTime::of(first.unix_nanos);
        let summary = Summary {
            trigger: first.triggers[0].clone(),
            started: started.to_string(),
            ended: started.to_string(),
            duration_seconds: 0,
            snapshots: 0,
            peak_gpu_temp_c: None,
            peak_cpu_temp_c: None,
            peak_gpu_w: None,
            driver: first.driver.clone(),
            cuda: first.cuda.clone(),
            kernel: first.kernel.clone(),
            triggers: Vec::new(),
            closed: None,
            started_unix_nanos: first.unix_nanos,
        };
        let [driver, cuda, kernel] = [&first.driver, &first.cuda, &first.kernel].map(|text| shown(text.as_deref()));
        let heading = format!(
            "=== warpmeter anomaly log ===\nStarted: {started}\nTrigger: {}\n\
             Driver: {driver} | CUDA: {cuda} | Kernel: {kernel} | Uptime: {:.0}s\n\n",
            summary.trigger,
            OrDash(first.uptime_seconds),
        );
        let folder = new_folder(parent, started)?;
        let begin = || -> Result<Self> {
            let mut log = File::options().read(true).append(true).create(true).open(folder.join(LOG))?;
            let _ = flock(&log, FlockOperation::NonBlockingLockExclusive);
            log.write_all(heading.as_bytes())?;
            let incident = Self { folder: folder.clone(), log, summary };
            incident.save_summary().map(|()| incident)
        };
        // A full disk must not leave an empty folder every two seconds.
        begin().inspect_err(|_| _ = fs::remove_dir_all(&folder))
    }

    /// `None` unless the folder's incident is open, and nobody writes it.
    pub fn abandoned(folder: &Path) -> Option<Self> {
        let log = File::options().read(true).append(true).open(folder.join(LOG)).ok()?;
        let is_free = flock(&log, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK);
        if !is_free {
            return None;
        }
        Some(Self { folder: folder.to_owned(), log, summary: Summary::read(folder)? })
    }

    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let summary = &mut self.summary;
        summary.ended = LocalTime::of(entry.unix_nanos).to_string();
        summary.duration_seconds = apart(entry.unix_nanos, summary.started_unix_nanos).as_secs();
        summary.snapshots += 1;
        let peaks = [&mut summary.peak_gpu_temp_c, &mut summary.peak_cpu_temp_c, &mut summary.peak_gpu_w];
        for (peak, now) in peaks.into_iter().zip([entry.gpu_celsius, entry.cpu_celsius, entry.gpu_watts]) {
            *peak = now.map(|now| (now * 10.0).round() / 10.0).into_iter().chain(*peak).reduce(f64::max);
        }
        for trigger in &entry.triggers {
            if summary.triggers.len() < MAX_TRIGGERS && !summary.triggers.contains(trigger) {
                summary.triggers.push(trigger.clone());
            }
        }
        self.log.write_all(entry.texts.concat().as_bytes())?;
        self.log.sync_data()?;
        self.save_summary()
    }

    pub fn bytes(&self) -> u64 {
        self.log.metadata().map_or(0, |file| file.len())
    }

    /// The plain log goes last, so that whoever is interrupted here leaves it to be closed again.
    pub fn close(mut self, why: Closed) -> Result<()> {
        self.log.rewind()?;
        self.replace(PACKED_LOG, |file| {
            let mut packer = GzEncoder::new(file, Compression::default());
            io::copy(&mut &self.log, &mut packer)?;
            writeln!(packer, "=== log closed {} ===", self.summary.ended)?;
            packer.try_finish()
        })?;
        self.summary.closed.get_or_insert(why);
        self.save_summary()?;
        Ok(fs::remove_file(self.folder.join(LOG))?)
    }

    fn save_summary(&self) -> Result<()> {
        let json = serde_json::to_string_pretty(&self.summary)? + "\n";
        Ok(self.replace(SUMMARY, |mut file| file.write_all(json.as_bytes()))?)
    }

    fn replace(&self, name: &str, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let draft = self.folder.join(DRAFT);
        let file = File::create(&draft)?;
        write(&file)?;
        file.sync_data()?;
        fs::rename(draft, self.folder.join(name))
    }
}

/// `YYYYMMDD_HHMMSS`, with a number after it if that is taken.
fn new_folder(parent: &Path, started: LocalTime) -> io::Result<PathBuf> {
    let name = started.to_string().replace(['-', ':'], "").replace(' ', "_");
    let (mut folder, mut number) = (parent.join(&name), 1);
    loop {
        match DirBuilder::new().mode(FOLDER_MODE).create(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => return made.map(|()| folder),
        }
        folder = parent.join(format!("{name}_{number}"));
    }
}
