//! A name that one process at a time can hold, whoever its user is: a Unix socket in the abstract namespace.
//!
//! It needs no folder, and is released however its holder ends. Each network namespace has names of its own.

use std::io;
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

#[derive(Debug)]
pub struct Lease {
    _socket: UnixDatagram,
}

impl Lease {
    /// Fails with `AddrInUse` while another has it.
    pub fn take(name: &str) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        socket.shutdown(Shutdown::Read)?;
        Ok(Self { _socket: socket })
    }

    pub fn is_held(name: &str) -> bool {
        let connect = || UnixDatagram::unbound()?.connect_addr(&SocketAddr::from_abstract_name(name)?);
        connect().is_ok()
    }
}
