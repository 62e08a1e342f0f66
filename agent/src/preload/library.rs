//! The library that the binary carries, and its copy on disk.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::elf::ELFMAG;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::NamedTempFile;

use super::old_builds;
use crate::os::paths;

/// Whether there is a library for this processor.
pub const EXISTS: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
pub const FILE_NAME: &str = "libwarpmeter.so";
const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libwarpmeter.so"));
/// Names this build of it.
pub(crate) const HASH: &str = env!("WARPMETER_LIBRARY_HASH");

/// Writes the library out, unless it is there, and returns its path. Each build has a folder of
/// its own, so an upgrade leaves the file of running jobs alone.
pub fn install() -> Result<PathBuf> {
    // The loader gives every program that copy, and a second one would count each launch again.
    let everywhere = fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
    if let Some(copy) =
        everywhere.split_whitespace().map(Path::new).find(|path| path.ends_with(FILE_NAME) && path.is_file())
    {
        return Ok(copy.to_owned());
    }
    check_carried()?;
    paths::first_usable(paths::data_folders().chain(paths::shared_folders()), install_in)
        .context("no place for the library; set XDG_DATA_HOME to a folder of yours, or pass --library")
}

fn check_carried() -> Result<()> {
    ensure!(
        !BYTES.is_empty(),
        "kernels can be measured only on x86-64 and aarch64; on {}, the other commands work",
        std::env::consts::ARCH
    );
    Ok(())
}

/// Writes the library into `folder`, with a list for the loader that names it under `seen_as`.
pub fn unpack(folder: &Path, seen_as: &Path) -> Result<()> {
    check_carried()?;
    let seen = path::absolute(seen_as.join(FILE_NAME))?;
    check_spelling(&seen)?;
    write(folder, &folder.join(FILE_NAME), BYTES)?;
    // The kubelet makes a folder of a file that a pod mounts before it is there.
    let list = folder.join("ld.so.preload");
    let _ = fs::remove_dir(&list);
    write(folder, &list, &[seen.as_os_str().as_bytes(), b"\n"].concat())
}

fn install_in(base: &Path) -> Result<PathBuf> {
    check_spelling(base)?;
    let folder = paths::trusted_folder(&base.join(HASH), paths::READABLE)?;
    check_loadable(&folder)?;
    let path = folder.join(FILE_NAME);
    if !is_intact(&path) {
        write(&folder, &path, BYTES).with_context(|| format!("cannot write {}", path.display()))?;
    }
    old_builds::reclaim(&path);
    Ok(path)
}

fn is_intact(path: &Path) -> bool {
    let safe =
        |found: fs::Metadata| found.is_file() && paths::has_trusted_owner(&found) && !paths::others_can_write(&found);
    path.symlink_metadata().is_ok_and(safe) && fs::read(path).is_ok_and(|bytes| bytes == BYTES)
}

/// Replaces the file in one step: a program never loads half of it.
fn write(folder: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(0o555))?;
    file.persist(path)?;
    Ok(())
}

/// Checks a copy that the user named, and returns its absolute path.
pub fn check_copy(path: &Path) -> Result<PathBuf> {
    let path = path::absolute(path)?;
    let mut magic = Vec::new();
    File::open(&path).and_then(|file| file.take(ELFMAG.len() as u64).read_to_end(&mut magic)).with_context(|| {
        format!("cannot read {}, which should be a copy of the library that `warpmeter env` names", path.display())
    })?;
    ensure!(magic == ELFMAG, "{} is not a shared library", path.display());
    check_loadable(&path)?;
    Ok(path)
}

fn check_loadable(path: &Path) -> Result<()> {
    check_spelling(path)?;
    let noexec = statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    ensure!(!noexec, "{} is on a file system mounted noexec", path.display());
    Ok(())
}

/// The loader splits LD_PRELOAD at spaces and colons, and expands names like `$LIB`.
fn check_spelling(path: &Path) -> Result<()> {
    let odd = path.as_os_str().as_bytes().iter().any(|byte| byte.is_ascii_whitespace() || b":$".contains(byte));
    ensure!(!odd, "LD_PRELOAD cannot hold the space, colon or dollar sign in {}", path.display());
    Ok(())
}
