//! `poll(2)` on a set of descriptors that is rebuilt for each wait, without allocating.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;
use std::{io, ptr};

#[derive(Debug, Default)]
pub struct PollSet {
    files: Vec<libc::pollfd>,
    /// Those on which something has happened, in order.
    ready: Vec<RawFd>,
}

impl PollSet {
    pub fn clear(&mut self) {
        self.files.clear();
    }

    pub fn readable(&mut self, file: impl AsFd) {
        self.add(file, libc::POLLIN);
    }

    pub fn writable(&mut self, file: impl AsFd) {
        self.add(file, libc::POLLOUT);
    }

    pub fn hung_up(&mut self, file: impl AsFd) {
        self.add(file, libc::POLLRDHUP);
    }

    fn add(&mut self, file: impl AsFd, events: i16) {
        self.files.push(libc::pollfd { fd: file.as_fd().as_raw_fd(), events, revents: 0 });
    }

    pub fn wait(&mut self, timeout: Duration) {
        if poll(&mut self.files, timeout).is_err_and(|error| error.kind() != io::ErrorKind::Interrupted) {
            // Whatever is wrong must not make the caller spin.
            std::thread::sleep(timeout.min(Duration::from_millis(5)));
        }
        self.ready.clear();
        self.ready.reserve(self.files.len());
        self.ready.extend(self.files.iter().filter(|file| file.revents != 0).map(|file| file.fd));
        self.ready.sort_unstable();
    }

    pub fn has(&self, file: impl AsFd) -> bool {
        self.ready.binary_search(&file.as_fd().as_raw_fd()).is_ok()
    }
}

/// Whether a file can be read now.
pub fn is_readable(file: impl AsFd) -> bool {
    let mut files = [libc::pollfd { fd: file.as_fd().as_raw_fd(), events: libc::POLLIN, revents: 0 }];
    poll(&mut files, Duration::ZERO).is_ok() && files[0].revents != 0
}

/// Waits for an event on any of `files`. Unlike rustix's, this list borrows nothing, and so can be kept.
fn poll(files: &mut [libc::pollfd], timeout: Duration) -> io::Result<()> {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the pointers are to live memory of the length given. A closed descriptor only gives an event.
    let result = unsafe { libc::ppoll(files.as_mut_ptr(), files.len() as _, &timeout, ptr::null()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
