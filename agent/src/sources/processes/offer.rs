//! What the socket's server hands over when a process connects.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use warpmeter_proto::handshake::Offer;

/// Who is at the other end, according to `SO_PEERCRED`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Peer {
    /// `None` outside our PID namespace.
    pub pid: Option<u32>,
    pub uid: u32,
}

/// A process's offer of its region.
#[derive(Debug)]
pub(crate) struct Offered {
    pub peer: Peer,
    pub offer: Offer,
    pub region: OwnedFd,
    pub stream: UnixStream,
}
