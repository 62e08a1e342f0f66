//! Frees the space of other builds' libraries, which lie in folders beside this build's.
//!
//! Their paths must stay valid. A shell, a queued job, a unit file or a container's options may hold one, and no search
//! can find those. So a library that is no longer used becomes a hard link to this build's, and is not deleted.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::geteuid;

use crate::os::file_system;

/// A build that has been used within this time may still be installed, as in another virtual environment.
const MIN_UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);
/// The part of an ELF header that ends with the processor's type.
const ELF_PREFIX_BYTES: usize = 20;

/// Notes that `library`, which is `BASE/HASH/NAME`, is in use, and links to it those under other hashes that are not.
/// A failure only leaves a file as it was.
pub(super) fn reclaim(library: &Path) {
    let Some(base) = library.ancestors().nth(2) else { return };
    // On another host, a process that has mapped a file gets SIGBUS once that is replaced.
    if file_system::may_be_shared(base) {
        return;
    }
    let _ = mark_used(library);
    let unused = unused_beside(library, base).unwrap_or_default();
    if unused.is_empty() {
        return;
    }
    // A running job's later children should get the build that its aggregator knows.
    let mapped = mapped_inodes();
    for old in unused {
        let is_mapped = old.metadata().is_ok_and(|found| mapped.contains(&found.ino()));
        let _ = if is_mapped { mark_used(&old) } else { replace_with_link(&old, library) };
    }
}

/// The time of a build's last use is its folder's modification time, since linked files share theirs.
fn mark_used(library: &Path) -> io::Result<()> {
    File::open(library.with_file_name("."))?.set_modified(SystemTime::now())
}

/// This user's other libraries for the same processor that have gone unused for [`MIN_UNUSED`].
fn unused_beside(library: &Path, base: &Path) -> io::Result<Vec<PathBuf>> {
    let (inode, prefix, mut unused) = (library.metadata()?.ino(), elf_prefix(library)?, Vec::new());
    let is_stale_folder = |found: Metadata| {
        let age = found.modified().ok().and_then(|time| time.elapsed().ok());
        found.is_dir() && found.uid() == geteuid().as_raw() && age.is_some_and(|age| age >= MIN_UNUSED)
    };
    for entry in fs::read_dir(base)?.flatten() {
        let name = entry.file_name();
        let is_hash = name.len() == 16 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
        let old = entry.path().join(library.file_name().unwrap_or_default());
        if is_hash
            && entry.metadata().is_ok_and(is_stale_folder)
            && old.symlink_metadata().is_ok_and(|found| found.is_file() && found.ino() != inode)
            && elf_prefix(&old).is_ok_and(|found| found == prefix)
        {
            unused.push(old);
        }
    }
    Ok(unused)
}

fn elf_prefix(path: &Path) -> io::Result<[u8; ELF_PREFIX_BYTES]> {
    let mut prefix = [0; ELF_PREFIX_BYTES];
    File::open(path)?.read_exact(&mut prefix).map(|()| prefix)
}

/// Of the files that visible processes have mapped. A container has them under other paths.
fn mapped_inodes() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let maps = fs::read(process.path().join("maps")).unwrap_or_default();
        let inode = |line: &str| line.split_whitespace().nth(4)?.parse::<u64>().ok();
        inodes.extend(String::from_utf8_lossy(&maps).lines().filter_map(inode));
    }
    inodes
}

/// In one step, so that the path always names a library.
fn replace_with_link(old: &Path, library: &Path) -> io::Result<()> {
    let link = tempfile::Builder::new().make_in(old.with_file_name("."), |draft| fs::hard_link(library, draft))?;
    // Dropping the link removes its draft name, which stays if another process has just made `old` the same file.
    fs::rename(link.path(), old)
}
