//! A process's connection after its offer. Settings go out on it, and a process that does not read them blocks nothing.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{SendFlags, send};
use warpmeter_proto::Settings;

#[derive(Debug)]
pub struct Connection {
    stream: UnixStream,
    /// What is left of a line that has begun to go out.
    rest: Vec<u8>,
    /// The line after that. Each replaces the last, so only the newest is kept.
    next: Option<Vec<u8>>,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, rest: Vec::new(), next: None }
    }

    pub fn send_settings(&mut self, settings: &Settings) {
        self.next = Some(format!("{settings}\n").into_bytes());
        self.flush();
    }

    /// Sends as much as the process has room for.
    pub fn flush(&mut self) {
        while let Some(line) = if self.rest.is_empty() { self.next.as_ref() } else { Some(&self.rest) } {
            let Ok(sent @ 1..) = send(&self.stream, line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) else { return };
            let rest = line[sent..].to_vec();
            if self.rest.is_empty() {
                self.next = None;
            }
            self.rest = rest;
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
