//! Files that grow without limit get moved or deleted while they are written.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether `path` no longer names `file`. In any doubt it still does.
pub fn has_left(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(ours), Ok(named)) => (ours.dev(), ours.ino()) != (named.dev(), named.ino()),
        (_, named) => named.is_err_and(|error| error.kind() == ErrorKind::NotFound),
    }
}
