//! Growing files get moved while they are written: by us when they are full, or by someone else.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Whether `path` no longer names `file`. In any doubt it still does.
pub fn has_left(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(ours), Ok(named)) => (ours.dev(), ours.ino()) != (named.dev(), named.ino()),
        (_, named) => named.is_err_and(|error| error.kind() == ErrorKind::NotFound),
    }
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.to_owned();
    name.as_mut_os_string().push(format!(".{suffix}"));
    name
}

/// Renames a full file to `older`. Whatever already has that name is replaced only if it passes the `check`.
pub fn replace_older_half(path: &Path, older: &Path, check: impl FnOnce(Metadata) -> Result<()>) -> Result<()> {
    let rename = || -> Result<()> {
        if let Ok(found) = older.symlink_metadata() {
            check(found)?;
        }
        Ok(fs::rename(path, older)?)
    };
    rename().with_context(|| format!("it is full, and cannot replace {}", older.display()))
}
