//! The files of a socket, which someone may delete or replace while an aggregator listens.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::Result;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

/// Another aggregator has the socket.
#[derive(Debug)]
pub struct InUse(PathBuf);

impl fmt::Display for InUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another warpmeter is listening on {}", self.0.display())
    }
}

impl std::error::Error for InUse {}

/// A file that we have made and hold open, so that no other can get its inode.
#[derive(Debug)]
pub(super) struct OwnFile {
    pub path: PathBuf,
    inode: u64,
}

impl OwnFile {
    pub fn at(path: PathBuf) -> io::Result<Self> {
        Ok(Self { inode: path.symlink_metadata()?.ino(), path })
    }

    pub fn is_in_place(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode)
    }
}

/// Its `flock` tells a socket in use from one that a killed aggregator left behind.
#[derive(Debug)]
pub(super) struct SocketLock {
    file: OwnFile,
    _held: File,
}

impl SocketLock {
    /// Fails with [`InUse`] if another aggregator holds it.
    pub fn take(socket: &Path) -> Result<Self> {
        let mut path = socket.as_os_str().to_owned();
        path.push(".lock");
        let held = File::options().append(true).create(true).mode(0o600).open(&path)?;
        match flock(&held, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => return Err(InUse(socket.to_owned()).into()),
            locked => locked?,
        }
        Ok(Self { file: OwnFile::at(path.into())?, _held: held })
    }

    pub fn has_file(&self) -> bool {
        self.file.is_in_place()
    }
}
