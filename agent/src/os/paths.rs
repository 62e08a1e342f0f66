//! Where the library and the sockets go: folders that no other user can change or replace.

use std::env;
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::Mode;
use rustix::net::SocketAddrUnix;
use rustix::process::{getegid, geteuid};
use tempfile::TempDir;
use warpmeter_proto::text::file_safe_host_name;

use super::users;

/// Only the owner may enter.
pub const PRIVATE: u32 = 0o700;
/// Anyone may read.
pub const READABLE: u32 = 0o755;
/// The start of the name of a `run`'s folder, and its socket there.
const RUN_FOLDER: &str = "warpmeter-";
const RUN_SOCKET: &str = "run.sock";

/// Makes `path` and its parents as needed, and returns it without symbolic links. It fails unless
/// only root and this user can change the folder, and everything on the way to it.
pub fn trusted_folder(path: &Path, mode: u32) -> Result<PathBuf> {
    let folder = trusted_parent(path, mode)?;
    ensure!(!others_can_write(&fs::metadata(&folder)?), "other users can write to {}", folder.display());
    Ok(folder)
}

/// As [`trusted_folder`], but the folder may be a shared one like /tmp, whose sticky bit keeps
/// users from replacing each other's entries.
fn trusted_parent(path: &Path, mode: u32) -> Result<PathBuf> {
    let mut walked = PathBuf::new();
    for part in &path::absolute(path)? {
        walked.push(part);
        if !walked.is_symlink() && !walked.exists() {
            make_folder(&walked, mode).with_context(|| format!("cannot make {}", walked.display()))?;
        }
        check_step(&walked)?;
        if walked.is_symlink() {
            walked = walked.canonicalize().with_context(|| format!("cannot follow {}", walked.display()))?;
            walked.ancestors().try_for_each(check_step)?;
        }
    }
    ensure!(walked.is_dir(), "{} is not a folder", walked.display());
    Ok(walked)
}

fn make_folder(path: &Path, mode: u32) -> std::io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        // The umask must not close a folder that others need to read.
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(mode)),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

fn check_step(path: &Path) -> Result<()> {
    let found = path.symlink_metadata().with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(has_trusted_owner(&found), "{} belongs to another user", path.display());
    let sticky = Mode::from_raw_mode(found.mode()).contains(Mode::SVTX);
    ensure!(found.is_symlink() || sticky || !others_can_write(&found), "other users can write to {}", path.display());
    Ok(())
}

pub(crate) fn has_trusted_owner(found: &Metadata) -> bool {
    [0, geteuid().as_raw()].contains(&found.uid())
}

pub(crate) fn others_can_write(found: &Metadata) -> bool {
    let mode = Mode::from_raw_mode(found.mode());
    // Many systems give each user a group of their own, with the same number, and a umask of 002.
    let own_group = found.gid() == getegid().as_raw() && found.gid() == geteuid().as_raw();
    mode.contains(Mode::WOTH) || (mode.contains(Mode::WGRP) && !own_group)
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute() && path.is_dir())
}

/// The user's own folders for warpmeter's files, best first.
pub(crate) fn data_folders() -> impl Iterator<Item = PathBuf> {
    let home = folder_in("HOME").map(|home| home.join(".local/share"));
    [folder_in("XDG_DATA_HOME"), home].into_iter().flatten().map(|base| base.join("warpmeter"))
}

/// Folders for temporary files, best first.
fn temporary_folders() -> impl Iterator<Item = PathBuf> {
    let shared = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
    folder_in("TMPDIR").into_iter().chain(shared.into_iter().filter(|folder| folder.is_dir()))
}

/// This user's folder in each of the [`temporary_folders`].
pub(crate) fn shared_folders() -> impl Iterator<Item = PathBuf> {
    temporary_folders().map(|base| base.join(format!("warpmeter-{}", geteuid().as_raw())))
}

/// The result for the first folder that works, or what is wrong with each.
pub fn first_usable<T>(
    folders: impl Iterator<Item = PathBuf>,
    mut attempt: impl FnMut(&Path) -> Result<T>,
) -> Result<T> {
    let mut faults = Vec::new();
    for folder in folders {
        match attempt(&folder) {
            Ok(found) => return Ok(found),
            Err(fault) => faults.push(format!("{fault:#}")),
        }
    }
    Err(if faults.is_empty() { anyhow!("HOME names no folder") } else { anyhow!(faults.join("; ")) })
}

/// Tilde expansion, as a shell does it: a leading `~` or `~USER` is a home folder, and an unknown user stays as it is.
/// A leading `$HOME` is the same as `~`.
pub fn expand_home(path: PathBuf) -> PathBuf {
    let mut parts = path.iter();
    let home = match parts.next().and_then(|first| first.to_str()) {
        Some("~" | "$HOME" | "${HOME}") => env::home_dir(),
        Some(first) => first.strip_prefix('~').and_then(users::home_of),
        None => None,
    };
    match home {
        Some(home) => home.join(parts.as_path()),
        None => path,
    }
}

/// Fails for a path that does not fit in a socket's address.
pub fn socket_path(path: &Path) -> Result<PathBuf> {
    let path = path::absolute(path)?;
    SocketAddrUnix::new(&path).map_err(|_| anyhow!("{} is too long for a socket's path", path.display()))?;
    Ok(path)
}

/// A socket's path in a new private folder, which is removed when dropped.
pub fn run_socket() -> Result<(TempDir, PathBuf)> {
    first_usable(temporary_folders().chain(data_folders()), |base| {
        let folder = tempfile::Builder::new()
            .prefix(RUN_FOLDER)
            .permissions(Permissions::from_mode(PRIVATE))
            .tempdir_in(trusted_parent(base, READABLE)?)?;
        let socket = socket_path(&folder.path().join(RUN_SOCKET))?;
        Ok((folder, socket))
    })
    .context("no place for a private socket; set TMPDIR to a folder of yours")
}

/// The sockets of this user's `run`s that had the same TMPDIR. One that was killed leaves its own behind.
pub fn run_sockets() -> Vec<PathBuf> {
    let Ok((own, _)) = run_socket() else { return Vec::new() };
    let is_private = |found: Metadata| found.is_dir() && found.uid() == geteuid().as_raw() && !others_can_write(&found);
    let is_of_a_run = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(RUN_FOLDER.as_bytes())
            && entry.metadata().is_ok_and(is_private)
    };
    let entries = own.path().parent().and_then(|base| fs::read_dir(base).ok()).into_iter().flatten().flatten();
    let sockets = entries.filter(is_of_a_run).map(|entry| entry.path().join(RUN_SOCKET));
    let mut sockets = Vec::from_iter(sockets.filter(|socket| socket.exists()));
    sockets.sort();
    sockets
}

/// Where this user's commands listen when no agent runs.
pub fn user_socket() -> Result<PathBuf> {
    if let Some(chosen) = env::var_os(warpmeter_proto::env::USER_SOCKET).filter(|chosen| !chosen.is_empty()) {
        return socket_path(chosen.as_ref());
    }
    // A home folder may be shared between hosts.
    let host: String = host_name().chars().take(24).collect();
    let runtime = folder_in("XDG_RUNTIME_DIR").map(|base| base.join("warpmeter"));
    first_usable(runtime.into_iter().chain(data_folders()), |base| {
        let folder = trusted_folder(&trusted_folder(base, READABLE)?.join("sockets"), PRIVATE)?;
        socket_path(&folder.join(format!("{host}.sock")))
    })
    .context("no place for this user's socket; set XDG_RUNTIME_DIR to a folder of yours")
}

/// This host's name, as part of a file's name.
pub fn host_name() -> String {
    file_safe_host_name(&rustix::system::uname().nodename().to_string_lossy())
}
