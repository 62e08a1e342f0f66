//! The socket between a process and an aggregator: a Unix stream of text lines.
//!
//! The process sends one [`Offer`] with its region's file attached, and keeps the connection open
//! for as long as it lives. The aggregator may then send [`Settings`](crate::settings::Settings), a line at
//! a time, each replacing its last. A first line that is no offer comes from another kind of
//! client, such as `warpmeter snapshot`.
//!
//! Until an offer is read, Linux counts its file against the sender's user, and a program whose user has more files in
//! flight than its `ulimit -n` cannot pass another. So that a stopped aggregator cannot bring that about, its socket
//! has a short queue. A burst of jobs can keep a live one off the processors for longer than that queue lasts, so there
//! is an overflow socket with a longer one, for processes whose limit has room for it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::{Resource, getrlimit};

use crate::job::Job;

/// The longest line in either direction, in bytes.
pub const MAX_LINE: usize = 4096;

/// The lengths of the two sockets' queues. Those of two stopped aggregators stay under the usual `ulimit -n`.
pub const BACKLOG: usize = 16;
pub const OVERFLOW_BACKLOG: usize = 448;
/// The least `ulimit -n` with which a process uses the overflow socket.
const MIN_FILES_FOR_OVERFLOW: u64 = 1024;

/// The overflow socket that goes with an aggregator's socket.
pub fn overflow_socket(socket: &Path) -> PathBuf {
    let mut path = socket.as_os_str().to_owned();
    path.push(".overflow");
    path.into()
}

/// Fails with `WouldBlock` if there is no room in time. The connection does not block.
fn connect(socket: &Path, timeout: Duration) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let connection = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let attempt = |path: &Path| net::connect(&connection, &SocketAddrUnix::new(path)?);
    match attempt(socket) {
        Err(Errno::AGAIN) => {}
        connected => return Ok(connected.map(|()| connection)?),
    }
    let may_overflow = getrlimit(Resource::Nofile).current.is_none_or(|limit| limit >= MIN_FILES_FOR_OVERFLOW);
    if may_overflow && attempt(&overflow_socket(socket)).is_ok() {
        return Ok(connection);
    }
    if timeout.is_zero() {
        return Err(Errno::AGAIN.into());
    }
    // Only a blocking `connect` can wait for room: `poll` knows nothing of the queue.
    sockopt::set_socket_timeout(&connection, Timeout::Send, Some(timeout))?;
    ioctl_fionbio(&connection, false)?;
    let connected = attempt(socket);
    ioctl_fionbio(&connection, true)?;
    match connected {
        Err(Errno::AGAIN) if may_overflow && attempt(&overflow_socket(socket)).is_ok() => Ok(connection),
        connected => Ok(connected.map(|()| connection)?),
    }
}

/// A process's first line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// Another aggregator exports this process, so the receiver may show it but not export it.
    pub exported_elsewhere: bool,
    /// An aggregator of another user cannot read this from the process's environment.
    pub job: Job,
}

impl Offer {
    /// `None` if the line is not an offer. Words of a later version are passed over.
    pub fn from_line(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let Some("region") = words.next() else { return None };
        Some(Self { exported_elsewhere: words.any(|word| word == "exported=true"), job: Job::from_words(line) })
    }

    /// Connects and offers `region`, without ever waiting. The offer waits in the listener's
    /// queue, also after the process has ended.
    pub fn send(&self, socket: &Path, region: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        self.send_within(socket, region, Duration::ZERO)
    }

    /// The same, but it waits this long for room in the listener's queue before it fails with `WouldBlock`.
    pub fn send_within(&self, socket: &Path, region: BorrowedFd<'_>, timeout: Duration) -> io::Result<OwnedFd> {
        let connection = connect(socket, timeout)?;
        send(&connection, &format!("region exported={}{}\n", self.exported_elsewhere, self.job), region)?;
        Ok(connection)
    }
}

/// Sends a line with a file attached.
pub fn send(connection: impl AsFd, line: &str, file: BorrowedFd<'_>) -> io::Result<()> {
    let files = [file];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(connection, &[IoSlice::new(line.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Reads what has arrived, without waiting: the number of bytes, 0 at the end of the stream, and
/// the file that came with them, if any.
pub fn receive(connection: impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let message = net::recvmsg(connection, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((message.bytes, file))
}
