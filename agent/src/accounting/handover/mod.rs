//! The handover file: what an agent must know to carry on where the last one stopped, or was killed.
//!
//! Its first line is its version. Each [`Section`] follows as one line of JSON, and belongs to one part of the agent.
//! An agent rewrites the file whenever it exports, and keeps a copy in its data folder, since the socket's folder is
//! often removed with the service. Saving fills a buffer, which allocates nothing in the steady state. Threads write
//! the files, so a file system that hangs stops nothing.

mod writer;

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::warn;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;
use warpmeter_proto::text::fnv1a;

use crate::os::lock::lock;
use crate::os::paths;

const FIRST_LINE: &[u8] = b"2\n";
/// How long the last agent is waited for. It releases its socket first, and then makes its last attempts to export.
const LAST_AGENT_TIMEOUT: Duration = Duration::from_secs(15);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long to wait for the file, where that holds up no client.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

/// In the order of the file's lines.
#[derive(Clone, Copy, Debug)]
pub enum Section {
    Processes,
    Scrapes,
    /// What the OTLP exporter has queued of each process.
    OtlpCollector,
    /// The points that the OTLP receiver has not accepted yet.
    OtlpBacklog,
    /// Those that still count in a GPU's verdict.
    Xids,
    /// The requests of `run`s that the OTLP receiver has not accepted yet.
    OtlpRelay,
}

const SECTIONS: usize = Section::OtlpRelay as usize + 1;

#[derive(Debug, Default)]
struct State {
    /// A section that this agent does not use keeps what the last agent wrote.
    sections: [Vec<u8>; SECTIONS],
    /// Counts the edits.
    revision: u64,
    /// The revision that each writer has finished with.
    written: Vec<u64>,
    is_closed: bool,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// Ends the writers and releases the lock, when the last handle is dropped.
#[derive(Debug)]
struct Owner {
    shared: Arc<Shared>,
    version_1: Mutex<Option<Vec<u8>>>,
    _lock: Option<File>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.changed.notify_all();
    }
}

/// A handle that the parts of an agent share.
#[derive(Clone, Debug)]
pub struct Handover(Arc<Owner>);

impl Handover {
    /// Reads what the last agent on `socket` has left.
    pub fn open(socket: &Path) -> Result<Self> {
        let beside_socket = socket.with_extension("handover");
        let lock = wait_for_last_agent(&socket.with_extension("handover.lock"));
        let files = Vec::from_iter([beside_socket].into_iter().chain(copy_path(socket)));
        let mut state = State { written: vec![0; files.len()], ..State::default() };
        let mut version_1 = None;
        if let Some(bytes) = files.iter().find_map(|file| fs::read(file).ok()) {
            match bytes.strip_prefix(FIRST_LINE) {
                Some(lines) => {
                    let lines = lines.split(|byte| *byte == b'\n');
                    state.sections.iter_mut().zip(lines).for_each(|(section, line)| *section = line.to_vec());
                }
                None => version_1 = Some(bytes),
            }
        }
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let owner = Owner { shared, version_1: Mutex::new(version_1), _lock: lock };
        for (index, file) in files.into_iter().enumerate() {
            writer::start(Arc::clone(&owner.shared), index, file).context("cannot start a thread")?;
        }
        Ok(Self(Arc::new(owner)))
    }

    /// The whole file, if it was not of the present version.
    pub fn take_version_1(&self) -> Option<Vec<u8>> {
        lock(&self.0.version_1).take()
    }

    /// `None` if the last agent left no such section.
    pub fn read<T: DeserializeOwned>(&self, section: Section) -> Option<T> {
        let state = lock(&self.0.shared.state);
        let line = Some(&state.sections[section as usize]).filter(|line| !line.is_empty())?;
        serde_json::from_slice(line).inspect_err(|error| warn!("part of the handover file is damaged: {error}")).ok()
    }

    /// The sections that are set in one edit reach the file together.
    pub fn edit(&self) -> Edit<'_> {
        Edit { state: lock(&self.0.shared.state), changed: &self.0.shared.changed, is_deferred: false }
    }

    /// Waits until the edits so far have been written, but no longer than `timeout`.
    pub fn wait_until_written(&self, timeout: Duration) {
        let Shared { state, changed } = &*self.0.shared;
        let state = lock(state);
        let revision = state.revision;
        let is_behind = |state: &mut State| state.written.iter().any(|written| *written < revision);
        drop(changed.wait_timeout_while(state, timeout, is_behind));
    }
}

#[derive(Debug)]
pub struct Edit<'a> {
    state: MutexGuard<'a, State>,
    changed: &'a Condvar,
    is_deferred: bool,
}

impl Edit<'_> {
    pub fn set(&mut self, section: Section, value: &impl Serialize) {
        let line = &mut self.state.sections[section as usize];
        line.clear();
        serde_json::to_writer(&mut *line, value).expect("a section is plain data");
        fit_capacity(line);
    }

    /// Ends the edit, and leaves it to be written with the next one.
    pub fn defer(mut self) {
        self.is_deferred = true;
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        if !self.is_deferred {
            self.state.revision += 1;
            self.changed.notify_all();
        }
    }
}

/// Leaves room for numbers to get longer, and gives back what a large backlog took.
fn fit_capacity(buffer: &mut Vec<u8>) {
    let length = buffer.len();
    if buffer.capacity() < length + length / 4 + 64 {
        buffer.reserve_exact(length / 2 + 1024);
    } else if buffer.capacity() > 4 * length + 8192 {
        buffer.shrink_to(length + length / 2 + 1024);
    }
}

/// Returns the lock that the next agent will wait for.
fn wait_for_last_agent(path: &Path) -> Option<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path).ok()?;
    let deadline = Instant::now() + LAST_AGENT_TIMEOUT;
    while flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) && Instant::now() < deadline
    {
        thread::sleep(LOCK_POLL_INTERVAL);
    }
    Some(file)
}

/// Hosts may share a home, and a user may run several agents.
fn copy_path(socket: &Path) -> Option<PathBuf> {
    let folder = paths::first_usable(paths::data_folders(), |folder| paths::trusted_folder(folder, paths::READABLE));
    let socket = fnv1a(socket.as_os_str().as_bytes().iter().copied());
    Some(folder.ok()?.join(format!("{}-{socket:016x}.handover", paths::host_name())))
}
