//! Keeps the host's agent told of what `warpmeter run --otlp` has delivered, so that it can take over.
//!
//! The receipt is a file in memory, which the agent can still read after `run` was killed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use warpmeter_proto::handshake;

use super::protocol::RECEIPT_LINE;
use crate::model::receipt::Receipt;
use crate::model::snapshot::Snapshot;
use crate::os::lock::lock;

#[derive(Debug)]
struct ReceiptFile {
    file: File,
    receipt: Receipt,
}

impl ReceiptFile {
    /// If this fails, the agent exports again what the last receipt does not cover.
    fn write(&self) {
        let _ = self.file.write_all_at(&serde_json::to_vec(&self.receipt).expect("a receipt is plain data"), 0);
    }
}

#[derive(Debug)]
pub struct Receipts {
    socket: PathBuf,
    connection: Option<OwnedFd>,
    shared: Arc<Mutex<ReceiptFile>>,
}

impl Receipts {
    pub fn new(agent_socket: PathBuf) -> io::Result<Self> {
        let file = memfd_create("warpmeter-receipt", MemfdFlags::CLOEXEC)?.into();
        let shared = Arc::new(Mutex::new(ReceiptFile { file, receipt: Receipt::default() }));
        Ok(Self { socket: agent_socket, connection: None, shared })
    }

    /// Lists the processes that `run` follows, and connects to the agent if that is new. It never waits.
    pub fn update(&mut self, instances: impl ExactSizeIterator<Item = u64>) {
        let mut shared = lock(&self.shared);
        if shared.receipt.followed.len() != instances.len() {
            shared.receipt.followed = instances.collect();
            shared.write();
        }
        let is_open = |connection: &OwnedFd| net::recv(connection, &mut [0], RecvFlags::DONTWAIT) == Err(Errno::AGAIN);
        if !self.connection.as_ref().is_some_and(is_open) {
            self.connection = connect(&self.socket, &shared.file).ok();
        }
    }

    /// Returns what to call once the receiver has accepted this snapshot.
    pub fn acknowledgement(&self, snapshot: &Snapshot) -> Box<dyn FnOnce() + Send> {
        let finished = snapshot.processes.iter().filter(|it| !it.running).map(|it| it.instance).collect();
        let sent = snapshot.counters.iter().filter(|it| it.running).cloned().collect();
        let shared = Arc::clone(&self.shared);
        Box::new(move || {
            let mut shared = lock(&shared);
            (shared.receipt.finished, shared.receipt.sent) = (finished, sent);
            shared.write();
        })
    }
}

fn connect(socket: &Path, receipt: &File) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let connection = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&connection, &SocketAddrUnix::new(socket)?)?;
    handshake::send(&connection, &format!("{RECEIPT_LINE}\n"), receipt.as_fd())?;
    Ok(connection)
}
