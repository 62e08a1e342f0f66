//! The user's list of kernels whose twins may have faulted on this host: a symbol a line, oldest first.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::geteuid;
use warpmeter_proto::text::file_safe_host_name;

use crate::sys::process::wait_until;

/// The oldest lines make room for new ones.
const MAX_BYTES: usize = 128 << 10;
/// A longer symbol is known by its start.
const MAX_SYMBOL: usize = 2048;
/// How long to wait for another writer, which may have been stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct FaultFile(PathBuf);

impl FaultFile {
    pub fn of_this_user() -> Option<Self> {
        let folder_in = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let state = folder_in("XDG_STATE_HOME").or_else(|| Some(folder_in("HOME")?.join(".local/state")))?;
        // A home folder may be shared between hosts.
        let host = file_safe_host_name(&fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default());
        Some(Self(state.join(format!("warpmeter/faults-{host}.txt"))))
    }

    pub fn has(&self, symbol: &str) -> bool {
        let wanted = line_for(symbol);
        lines(&self.read().unwrap_or_default()).any(|line| line == wanted)
    }

    /// The file is replaced in one step, so readers need no lock.
    pub fn add(&self, symbols: &[&str]) -> io::Result<()> {
        make_folder(self.0.parent().ok_or(ErrorKind::NotFound)?)?;
        let turn = open_private(&self.0.with_extension("lock"))?;
        // Where the file system has no locks, a rare lost line is better than none written.
        wait_until(LOCK_TIMEOUT, || flock(&turn, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK));

        let (old, new) = (self.read().unwrap_or_default(), Vec::from_iter(symbols.iter().map(|it| line_for(it))));
        let kept = lines(&old).filter(|line| !new.iter().any(|symbol| symbol == line));
        let text: String = kept.chain(new.iter().map(String::as_str)).flat_map(|line| [line, "\n"]).collect();
        let draft = self.0.with_extension(format!("{}.new", std::process::id()));
        let written = open_private(&draft).and_then(|mut file| file.write_all(last_lines(text.as_bytes())));
        written.and_then(|()| fs::rename(&draft, &self.0)).inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn read(&self) -> io::Result<String> {
        // Opening a named pipe must not wait, and seeking in one fails.
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.0)?;
        let (mut bytes, most) = (Vec::new(), MAX_BYTES as u64 + 1);
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
        file.take(most).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(last_lines(&bytes)).into_owned())
    }
}

impl fmt::Display for FaultFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty())
}

fn line_for(symbol: &str) -> String {
    symbol.chars().take(MAX_SYMBOL).map(|c| if c.is_ascii_graphic() { c } else { '?' }).collect()
}

/// As many whole lines from the end as the file may hold.
fn last_lines(text: &[u8]) -> &[u8] {
    let Some(start) = text.len().checked_sub(MAX_BYTES + 1) else { return text };
    text[start..].splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default()
}

/// Makes nothing in another user's folder, such as the HOME that `sudo` has kept.
fn make_folder(folder: &Path) -> io::Result<()> {
    let nearest = folder.ancestors().find_map(|path| path.metadata().ok());
    if nearest.is_none_or(|found| found.uid() != geteuid().as_raw()) {
        return Err(io::Error::other("its folder is another user's"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn open_private(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().write(true).create(true).truncate(true).mode(0o600).custom_flags(flags).open(path)
}
