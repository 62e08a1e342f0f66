//! Adds snapshots to a recording, and rotates it at its limit.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::encoder::{self, Base, Parts};
use super::frame::{self, Frame};
use super::{DEFAULT_MAX_SIZE, FIRST_FRAME, SIGNATURE, VERSION, check_header, index};
use crate::model::snapshot::Snapshot;
use crate::sinks::rotation::{has_left, replace_older_half, with_suffix};

/// One frame in this many is whole, which bounds the work of a seek and the loss from damage.
const WHOLE_EVERY: usize = 60;

#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: File,
    end: u64,
    /// Of this file and the one before it together.
    max_size: u64,
    /// The snapshot written last, and how many patches led to it.
    previous: Option<(Base, usize)>,
}

impl Writer {
    /// Starts a recording, or carries one on. Any other file is left as it is.
    pub fn open(path: &Path) -> Result<Self> {
        // It holds every user's processes.
        let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o640).open(path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        lock(&file)?;
        if file.metadata()?.len() == 0 {
            file.write_all_at(&[SIGNATURE, &VERSION.to_le_bytes()].concat(), 0)?;
        }
        let end = index(&file)?.last().map_or(FIRST_FRAME, Frame::end);
        file.set_len(end)?;
        Ok(Self { path: path.to_owned(), file, end, max_size: DEFAULT_MAX_SIZE, previous: None })
    }

    #[must_use]
    pub fn with_max_size(self, max_size: u64) -> Self {
        Self { max_size, ..self }
    }

    /// After a failure the file is as it was, and a later snapshot may succeed.
    pub fn write(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.write_owned(snapshot.clone())
    }

    /// As [`Self::write`], without a copy.
    pub(super) fn write_owned(&mut self, snapshot: Snapshot) -> Result<()> {
        if has_left(&self.file, &self.path) || self.file.metadata()?.len() < self.end {
            self.reopen()?;
        }
        let (unix_nanos, parts) = (snapshot.unix_nanos, Parts::of(snapshot)?);
        let whole = || frame::encode(unix_nanos, true, |json| encoder::whole(json, &parts));
        let (mut bytes, mut patches) = match self.previous.take().filter(|(_, patches)| patches + 1 < WHOLE_EVERY) {
            Some((base, patches)) => {
                (frame::encode(unix_nanos, false, |json| encoder::patch(json, &base, &parts))?, patches + 1)
            }
            None => (whole()?, 0),
        };
        if self.end > FIRST_FRAME && self.end + bytes.len() as u64 > self.max_size / 2 {
            self.rotate()?;
            (bytes, patches) = (whole()?, 0);
        }
        self.file.write_all_at(&bytes, self.end).inspect_err(|_| _ = self.file.set_len(self.end))?;
        self.end += bytes.len() as u64;
        self.previous = Some((Base::pack(parts)?, patches));
        Ok(())
    }

    /// Renames the file to FILE.1, and begins a new one.
    fn rotate(&mut self) -> Result<()> {
        // A link goes on leading to the newest.
        let path = self.path.canonicalize()?;
        let older = with_suffix(&path, "1");
        replace_older_half(&path, &older, |found| {
            ensure!(found.is_file(), "that is not a regular file");
            let file = File::open(&older)?;
            check_header(&file)?;
            lock(&file)?;
            Ok(())
        })?;
        self.reopen()
    }

    fn reopen(&mut self) -> Result<()> {
        // One that was only emptied is the same file, and would be refused for our own lock.
        let _ = flock(&self.file, FlockOperation::Unlock);
        *self = Self::open(&self.path)?.with_max_size(self.max_size);
        Ok(())
    }
}

fn lock(file: &File) -> Result<()> {
    let locked = flock(file, FlockOperation::NonBlockingLockExclusive);
    ensure!(locked != Err(Errno::WOULDBLOCK), "another warpmeter is recording there");
    Ok(())
}
