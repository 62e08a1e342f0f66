//! A thread that keeps one copy of the handover file up to date.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};
use std::thread;

use log::warn;

use super::{FIRST_LINE, Shared, fit_capacity};
use crate::os::lock::lock;
use crate::os::signals;

/// `index` is its place in the list of written revisions.
pub(super) fn start(shared: Arc<Shared>, index: usize, path: PathBuf) -> io::Result<()> {
    let thread = thread::Builder::new().name("handover".into());
    signals::with_all_blocked(|| thread.spawn(move || run(&shared, index, &path))).map(drop)
}

fn run(shared: &Shared, index: usize, path: &Path) {
    let (draft, mut bytes, mut was_failing) = (path.with_extension("handover.new"), Vec::new(), false);
    let mut state = lock(&shared.state);
    while !state.is_closed {
        let revision = state.revision;
        if state.written[index] == revision {
            state = shared.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            continue;
        }
        bytes.clear();
        bytes.extend(FIRST_LINE);
        for section in &state.sections {
            bytes.extend(section);
            bytes.push(b'\n');
        }
        drop(state);

        fit_capacity(&mut bytes);
        let result = replace(path, &draft, &bytes);
        if let Err(error) = &result {
            // An old file would make the next agent send again what has been sent since.
            let _ = (fs::remove_file(path), fs::remove_file(&draft));
            if !was_failing {
                warn!("cannot write {}: {error}", path.display());
            }
        }
        was_failing = result.is_err();

        state = lock(&shared.state);
        state.written[index] = revision;
        shared.changed.notify_all();
    }
}

/// It names every user's processes, so only the agent's user may read it.
fn replace(path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?.write_all(bytes)?;
    fs::rename(draft, path)
}
