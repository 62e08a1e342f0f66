//! Recordings of whole snapshots, for `top --replay`.
//!
//! A file is a signature, a version and [`frame`]s. Each frame is written in one piece and can be
//! checked, so a recording that was cut off is good up to the cut. Most frames hold only a [`patch`]
//! of the snapshot before.

mod frame;
mod patch;

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::Deserialize;
use serde_json::Value;

use self::frame::Frame;
use super::rotation::has_left;
use super::spool::{FileSink, Spool};
use super::{Context, Opened, Sink, SinkConfig};
use crate::model::cumulative::ProcessCounters;
use crate::model::snapshot::Snapshot;

const SIGNATURE: &[u8] = b"warpmeter recording\n";
/// Of the file's layout. Snapshots may gain fields without changing it.
const VERSION: u32 = 1;
const FIRST_FRAME: u64 = (SIGNATURE.len() + size_of::<u32>()) as u64;
/// One frame in this many is whole, which bounds the work of a seek and the loss from damage.
const WHOLE_EVERY: usize = 60;

pub(super) fn open(config: &mut SinkConfig) -> Opened {
    let Some(path) = config.record.take() else { return Ok(None) };
    let spool = Spool::start(format!("cannot record to {}", path.display()), move || Writer::open(&path))?;
    Ok(Some(Box::new(Recorder { spool })))
}

/// A [`Writer`] on a thread of its own.
#[derive(Debug)]
struct Recorder {
    spool: Spool<Snapshot>,
}

impl Sink for Recorder {
    fn on_interval(&mut self, context: &mut Context<'_>) {
        self.spool.send(|snapshot| *snapshot = context.snapshots.snapshot());
    }

    fn step(&mut self, context: &mut Context<'_>) {
        context.report_file(&self.spool);
    }

    fn flush(&mut self, context: &mut Context<'_>) {
        self.on_interval(context);
    }

    fn close(mut self: Box<Self>, context: &mut Context<'_>) -> Option<Box<dyn FnOnce()>> {
        self.spool.finish();
        context.report_file(&self.spool);
        None
    }
}

#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
    end: u64,
    /// The snapshot written last, and how many patches led to it.
    previous: Option<(Value, usize)>,
}

impl FileSink for Writer {
    const NAME: &str = "record";
    /// A snapshot has every kernel of every process.
    const QUEUE_CAPACITY: usize = 4;
    type Item = Snapshot;

    fn write(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        Self::write(self, &std::mem::take(snapshot))
    }
}

impl Writer {
    /// Starts a recording, or carries one on. Any other file is left as it is.
    pub fn open(path: &Path) -> Result<Self> {
        // It holds every user's processes.
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o640).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        let lock = flock(&file, FlockOperation::NonBlockingLockExclusive);
        ensure!(lock != Err(Errno::WOULDBLOCK), "another warpmeter is recording there");
        if file.metadata()?.len() == 0 {
            file.write_all_at(&[SIGNATURE, &VERSION.to_le_bytes()].concat(), 0)?;
        }
        let end = index(&file)?.last().map_or(FIRST_FRAME, Frame::end);
        file.set_len(end)?;
        Ok(Self { path: path.to_owned(), file, end, previous: None })
    }

    /// After a failure the file is as it was, and a later snapshot may succeed.
    pub fn write(&mut self, snapshot: &Snapshot) -> Result<()> {
        if has_left(&self.file, &self.path) || self.file.metadata()?.len() < self.end {
            // One that was only emptied is the same file, and would be refused for our own lock.
            let _ = flock(&self.file, FlockOperation::Unlock);
            *self = Self::open(&self.path)?;
        }
        let value = serde_json::to_value((snapshot, &snapshot.counters))?;
        let (bytes, patches) = match self.previous.take().filter(|(_, patches)| patches + 1 < WHOLE_EVERY) {
            Some((previous, patches)) => {
                (frame::encode(snapshot.unix_nanos, false, &patch::between(&previous, &value))?, patches + 1)
            }
            None => (frame::encode(snapshot.unix_nanos, true, &value)?, 0),
        };
        self.file.write_all_at(&bytes, self.end).inspect_err(|_| _ = self.file.set_len(self.end))?;
        self.end += bytes.len() as u64;
        self.previous = Some((value, patches));
        Ok(())
    }
}

/// The snapshots that a recording had when it was opened.
#[derive(Debug)]
pub struct Reader {
    file: File,
    frames: Vec<Frame>,
    /// The snapshot read last, from which the next is one patch away.
    current: Option<(usize, Value)>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let file = File::open(path)?;
            Ok(Self { frames: index(&file)?, file, current: None })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// When a snapshot was taken. Panics unless `index` is below [`Self::len`].
    pub fn unix_nanos(&self, index: usize) -> u64 {
        self.frames[index].unix_nanos
    }

    /// The last snapshot taken at or before a time, or else the first.
    pub fn index_at(&self, unix_nanos: u64) -> usize {
        self.frames.iter().rposition(|frame| frame.unix_nanos <= unix_nanos).unwrap_or(0)
    }

    /// Damage spoils a snapshot and those up to the next whole one. The others can still be read.
    pub fn read(&mut self, index: usize) -> Result<Snapshot> {
        ensure!(index < self.len(), "the recording has {} snapshots", self.len());
        self.rebuild(index).with_context(|| format!("snapshot {} of the recording is damaged", index + 1))
    }

    fn rebuild(&mut self, index: usize) -> Result<Snapshot> {
        let whole = self.frames[..=index].iter().rposition(|frame| frame.whole).context("its start is missing")?;
        let (start, mut value) = match self.current.take().filter(|(at, _)| (whole..=index).contains(at)) {
            Some(current) => current,
            None => (whole, self.frames[whole].content(&self.file)?),
        };
        for frame in &self.frames[start + 1..=index] {
            patch::apply(&mut value, frame.content(&self.file)?).context("it does not fit the one before")?;
        }
        let (snapshot, counters) = <(Snapshot, Vec<ProcessCounters>)>::deserialize(&value)?;
        self.current = Some((index, value));
        Ok(Snapshot { counters, ..snapshot })
    }
}

fn index(file: &File) -> Result<Vec<Frame>> {
    let mut head = [0; FIRST_FRAME as usize];
    let version = file.read_exact_at(&mut head, 0).ok().and_then(|()| head.strip_prefix(SIGNATURE)?.try_into().ok());
    match version.map(u32::from_le_bytes) {
        Some(VERSION) => Ok(frame::scan(file, FIRST_FRAME)?),
        Some(version) => bail!("it is a recording of version {version}, and this warpmeter knows only {VERSION}"),
        None => bail!("it is not a warpmeter recording"),
    }
}
