//! Closes abandoned incidents, and removes old ones. It touches only what warpmeter wrote.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::incident::{Closed, DRAFT, Incident, LOG, PACKED_LOG, SUMMARY, Summary};

/// A small file, or a folder, takes a whole block of the disk.
const BLOCK: u64 = 4096;

fn incidents(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let children = fs::read_dir(parent).into_iter().flatten().flatten();
    let folders = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|folder| folder.path()).filter(|folder| Summary::read(folder).is_some())
}

pub fn close_abandoned(parent: &Path) {
    for incident in incidents(parent).filter_map(|folder| Incident::abandoned(&folder)) {
        // If it fails, the plain log stays.
        let _ = incident.close(Closed::Interrupted);
    }
}

/// Removes the incidents that are too old, and then the oldest until the others fit. One that is being written stays.
pub fn prune(parent: &Path, max_bytes: u64, max_age: Duration) {
    let is_over = |folder: &PathBuf| !folder.join(LOG).exists() || Incident::abandoned(folder).is_some();
    let dated = |folder: PathBuf| Some((folder.join(SUMMARY).metadata().ok()?.modified().ok()?, folder));
    let mut past: Vec<_> = incidents(parent).filter(is_over).filter_map(dated).map(Reverse).collect();
    past.sort();

    let mut bytes = 0;
    for Reverse((ended, folder)) in past {
        let files = [LOG, PACKED_LOG, DRAFT, SUMMARY].map(|name| folder.join(name));
        let sizes = files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len().next_multiple_of(BLOCK));
        bytes += BLOCK + sizes.sum::<u64>();
        if bytes > max_bytes || ended.elapsed().is_ok_and(|age| age > max_age) {
            files.iter().for_each(|file| _ = fs::remove_file(file));
            // This fails, as it should, if a user has put files of their own there.
            let _ = fs::remove_dir(folder);
        }
    }
}
