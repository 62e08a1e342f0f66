//! Replaces a file's content in one step, so that a full disk or a crash leaves the old content whole.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, PROC_SUPER_MAGIC, fallocate, statfs};
use rustix::io::Errno;

/// Linux's limit for one path.
const MAX_LINKS: usize = 40;

/// As `fs::write`, but by renaming a finished draft over the file. Links, owner and permissions stay as they were.
///
/// A pipe or a device is written in place. So is a file that cannot be replaced by its like, such as one that is
/// mounted by itself or is in another user's folder, once the space has been reserved.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return rename_over(&follow_links(path).ok_or(error)?, None, content);
        }
        opened => opened?,
    };
    let old = file.metadata()?;
    if !old.is_file() {
        return file.write_all(content);
    }
    if old.nlink() == 1
        && let Some(target) = follow_links(path)
    {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
        match rename_over(&target, Some(&old), content) {
            // An owner from outside our user namespace is invalid input.
            Err(error)
                if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy | InvalidInput) => {}
            renamed => return renamed,
        }
    }
    overwrite(file, content)
}

/// The name that `path` leads to, which need not exist. `None` for a link such as /dev/fd/3, which leads to an open
/// file and not to a name.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = std::path::absolute(path).ok()?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Some(path) };
        let folder = path.parent()?;
        if statfs(folder).is_ok_and(|found| found.f_type == PROC_SUPER_MAGIC) {
            return None;
        }
        path = folder.join(target);
    }
    None
}

fn rename_over(path: &Path, old: Option<&Metadata>, content: &[u8]) -> io::Result<()> {
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let folder = path.parent().unwrap_or(path);
    let draft = tempfile::Builder::new().prefix(".warpmeter-").permissions(mode).tempfile_in(folder);
    // tempfile's own errors name the draft, of which the user knows nothing.
    let draft = draft.map_err(|error| io::Error::from(error.kind()))?;
    let mut file = draft.as_file();
    if let Some(old) = old {
        fchown(file, Some(old.uid()), Some(old.gid()))?;
        file.set_permissions(old.permissions())?;
    }
    file.write_all(content)?;
    // A network file system reports a full disk only now.
    file.sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn overwrite(mut file: File, content: &[u8]) -> io::Result<()> {
    let length = content.len() as u64;
    // Some file systems cannot reserve space.
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) =
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, length)
    {
        return Err(full.into());
    }
    file.write_all(content)?;
    file.set_len(length)
}
