//! The socket between a process and an aggregator: a Unix stream of text lines.
//!
//! The process sends one [`Offer`] with its region's file attached, and keeps the connection open
//! for as long as it lives. The aggregator may then send [`Settings`](crate::Settings), a line at
//! a time, each replacing its last. A first line that is no offer comes from another kind of
//! client, such as `warpmeter snapshot`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::Job;

/// The longest line in either direction, in bytes.
pub const MAX_LINE: usize = 4096;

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
        (words.next() == Some("region"))
            .then(|| Self { exported_elsewhere: words.any(|word| word == "exported=true"), job: Job::from_words(line) })
    }

    /// Connects and offers `region`, without ever waiting. The offer waits in the listener's
    /// queue, also after the process has ended.
    pub fn send(&self, socket: &Path, region: BorrowedFd<'_>) -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let connection = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        net::connect(&connection, &SocketAddrUnix::new(socket)?)?;

        let line = format!("region exported={}{}\n", self.exported_elsewhere, self.job);
        let files = [region];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        net::sendmsg(&connection, &[IoSlice::new(line.as_bytes())], &mut control, SendFlags::NOSIGNAL)?;
        Ok(connection)
    }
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
