//! File descriptors in a process that may close them, and reuse their numbers, without asking.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// Shells and daemons assign low numbers by hand.
const LOWEST: RawFd = 200;

/// A descriptor that is used, and closed, only while it still names the file that it was made for.
#[derive(Debug)]
pub struct Descriptor {
    number: RawFd,
    file: (u64, u64),
}

fn identity(number: RawFd) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` fills the buffer when it succeeds, and accepts any number.
    let status =
        unsafe { if libc::fstat(number, status.as_mut_ptr()) == 0 { status.assume_init() } else { return None } };
    Some((status.st_dev, status.st_ino))
}

impl Descriptor {
    pub fn new(file: OwnedFd) -> Option<Self> {
        let copy_from = |lowest: RawFd| {
            // SAFETY: `file` is open, and the call touches no memory.
            Some(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) }).filter(|number| *number >= 0)
        };
        let number = copy_from(LOWEST).or_else(|| copy_from(libc::STDERR_FILENO + 1))?;
        Some(Self { number, file: identity(number)? })
    }

    pub fn get(&self) -> Option<BorrowedFd<'_>> {
        if identity(self.number) != Some(self.file) {
            return None;
        }
        // SAFETY: the number was just seen to name our file.
        Some(unsafe { BorrowedFd::borrow_raw(self.number) })
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: the number still names our file, and nothing else of ours uses it.
            unsafe { libc::close(self.number) };
        }
    }
}
