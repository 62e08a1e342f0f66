//! Takes connections out of the kernel's queues as they come, whatever the aggregator is doing.
//!
//! Those queues are short, for the reason that [`handshake`] gives. A thread empties them into a longer queue of our
//! own, where an offer's descriptor is no longer in flight.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Resource, getrlimit};
use warpmeter_proto::handshake::{self, BACKLOG, MAX_LINE, OVERFLOW_BACKLOG};

use super::files::OwnFile;
use crate::os::lock::lock;
use crate::os::poll::PollSet;
use crate::os::signals;

/// The length of our queue. Each connection in it holds two descriptors, and a low `ulimit -n` shortens it.
const MAX_ARRIVALS: usize = 4096;
/// How often the thread looks again while it cannot accept, or while a connection has sent nothing.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// A connection, with what it has sent so far.
#[derive(Debug)]
pub struct Arrival {
    pub stream: UnixStream,
    pub line: Vec<u8>,
    pub file: Option<OwnedFd>,
    is_silent: bool,
}

impl Arrival {
    /// An error or a hang-up is left for the aggregator's own read to find.
    fn receive(&mut self) {
        let mut buffer = [0; MAX_LINE];
        match handshake::receive(&self.stream, &mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(_) => {}
            Ok((count, file)) => (self.line, self.file) = (buffer[..count].to_vec(), file),
        }
        self.is_silent = false;
    }
}

/// A listening socket, whose file goes with it.
#[derive(Debug)]
struct Socket {
    listener: UnixListener,
    file: OwnFile,
}

impl Socket {
    /// It replaces a socket that was left behind, and no other kind of file.
    fn bind(path: PathBuf, mode: u32, backlog: usize) -> io::Result<Self> {
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
            let _ = fs::remove_file(&path);
        }
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let file = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        net::bind(&file, &SocketAddrUnix::new(&path)?)?;
        let socket = Self { listener: file.into(), file: OwnFile::at(path)? };
        fs::set_permissions(&socket.file.path, Permissions::from_mode(mode))?;
        net::listen(&socket.listener, backlog as i32)?;
        Ok(socket)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.file.is_in_place() {
            let _ = fs::remove_file(&self.file.path);
        }
    }
}

#[derive(Debug)]
struct Shared {
    sockets: Vec<Socket>,
    arrivals: Mutex<Vec<Arrival>>,
    /// Readable while there are arrivals.
    arrived: OwnedFd,
    /// Readable once the thread is to end.
    closing: OwnedFd,
}

impl Shared {
    /// Accepts until the kernel's queues are empty, which gives `true`, or until ours is full. A connection that is
    /// still silent may yet put a descriptor in flight, so only `max_silent` of those are kept.
    fn accept(&self, arrivals: &mut Vec<Arrival>, max_silent: usize) -> io::Result<bool> {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let mut silent = arrivals.iter().filter(|arrival| arrival.is_silent).count();
        while arrivals.len() < MAX_ARRIVALS.min(descriptors / 8).max(1) && silent < max_silent {
            let Some(stream) = self.next_connection()? else { return Ok(true) };
            let mut arrival = Arrival { stream, line: Vec::new(), file: None, is_silent: true };
            arrival.receive();
            silent += usize::from(arrival.is_silent);
            arrivals.push(arrival);
        }
        Ok(false)
    }

    fn next_connection(&self) -> io::Result<Option<UnixStream>> {
        for socket in &self.sockets {
            match socket.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                accepted => return Ok(Some(accepted?.0)),
            }
        }
        Ok(None)
    }

    fn watch_sockets(&self, poll_set: &mut PollSet) {
        self.sockets.iter().for_each(|socket| poll_set.readable(&socket.listener));
    }

    fn run(&self) {
        let mut poll_set = PollSet::default();
        while !poll_set.has(&self.closing) {
            let mut arrivals = lock(&self.arrivals);
            arrivals.iter_mut().filter(|arrival| arrival.is_silent).for_each(Arrival::receive);
            // The aggregator meets any error too, and reports it.
            let has_room = self.accept(&mut arrivals, BACKLOG).unwrap_or(false);
            let must_retry = !has_room || arrivals.iter().any(|arrival| arrival.is_silent);
            if !has_room || !arrivals.is_empty() {
                notify(&self.arrived);
            }
            drop(arrivals);

            poll_set.clear();
            poll_set.readable(&self.closing);
            if has_room {
                self.watch_sockets(&mut poll_set);
            }
            poll_set.wait(if must_retry { RETRY_INTERVAL } else { IDLE_TIMEOUT });
        }
    }
}

fn notify(event: &OwnedFd) {
    let _ = rustix::io::write(event, &1_u64.to_ne_bytes());
}

#[derive(Debug)]
pub struct Acceptor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub fn bind(path: &Path, mode: u32) -> io::Result<Self> {
        let mut sockets = vec![Socket::bind(path.to_owned(), mode, BACKLOG)?];
        // Processes do without the overflow socket if it cannot be made, as when its path is too long.
        if let Ok(overflow) = Socket::bind(handshake::overflow_socket(path), mode, OVERFLOW_BACKLOG) {
            sockets.push(overflow);
        }
        let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let shared = Shared { sockets, arrivals: Mutex::default(), arrived: event()?, closing: event()? };
        let shared = Arc::new(shared);
        let theirs = Arc::clone(&shared);
        // A command may bind its socket before it blocks the signals that it means to read.
        let thread =
            signals::with_all_blocked(|| thread::Builder::new().name("acceptor".into()).spawn(move || theirs.run()))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn has_files(&self) -> bool {
        self.shared.sockets.iter().all(|socket| socket.file.is_in_place())
    }

    pub fn watch(&self, poll_set: &mut PollSet) {
        poll_set.readable(&self.shared.arrived);
        self.shared.watch_sockets(poll_set);
    }

    /// The connections that were made before `ready` was waited for, in order, and any error in accepting them.
    pub fn take(&self, ready: &PollSet) -> (Vec<Arrival>, io::Result<()>) {
        let mut arrivals = lock(&self.shared.arrivals);
        let mut result = Ok(());
        if self.shared.sockets.iter().any(|socket| ready.has(&socket.listener)) {
            result = self.shared.accept(&mut arrivals, usize::MAX).map(drop);
        }
        if !arrivals.is_empty() || ready.has(&self.shared.arrived) {
            let _ = rustix::io::read(&self.shared.arrived, &mut [0; 8]);
        }
        (std::mem::take(&mut arrivals), result)
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        notify(&self.shared.closing);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
