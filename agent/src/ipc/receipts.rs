//! Keeps the host's agent told of what `warpmeter run --otlp` has delivered, so that it can take over.
//!
//! The receipt is a file in memory, which the agent can still read after `run` was killed.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use uuid::Uuid;
use warpmeter_proto::handshake;

use super::protocol::RECEIPT_LINE;
use crate::model::receipt::{Delivery, Destination, InDoubt, Receipt};
use crate::model::snapshot::Snapshot;
use crate::os::lease::Lease;
use crate::os::lock::lock;

#[derive(Debug)]
struct ReceiptFile {
    file: File,
    receipt: Receipt,
}

impl ReceiptFile {
    /// If this fails, the agent exports again what the last receipt does not cover.
    fn write(&self) {
        let bytes = serde_json::to_vec(&self.receipt).expect("a receipt is plain data");
        let _ = self.file.write_all_at(&bytes, 0).and_then(|()| self.file.set_len(bytes.len() as u64));
    }
}

#[derive(Debug)]
pub struct Receipts {
    socket: PathBuf,
    connection: Option<OwnedFd>,
    shared: Arc<Mutex<ReceiptFile>>,
    /// See [`Destination::lease_name`].
    _proof: Option<Lease>,
}

impl Receipts {
    pub fn new(agent_socket: PathBuf, destination: Option<Destination>) -> io::Result<Self> {
        let file = memfd_create("warpmeter-receipt", MemfdFlags::CLOEXEC)?.into();
        let nonce = Uuid::new_v4().to_string();
        let proof = destination.and_then(|destination| Lease::take(&destination.lease_name(&nonce)).ok());
        let shared = ReceiptFile { file, receipt: Receipt { nonce, ..Receipt::default() } };
        shared.write();
        Ok(Self { socket: agent_socket, connection: None, shared: Arc::new(shared.into()), _proof: proof })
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

    /// Returns what to call with news of the exports up to this snapshot's.
    pub fn observer(&self, snapshot: &Snapshot) -> Box<dyn Fn(Delivery) + Send> {
        let finished: HashSet<_> = snapshot.processes.iter().filter(|it| !it.running).map(|it| it.instance).collect();
        let sent: Vec<_> = snapshot.counters.iter().filter(|it| it.running).cloned().collect();
        let shared = Arc::clone(&self.shared);
        Box::new(move |delivery| {
            let (mut shared, finished, sent) = (lock(&shared), finished.clone(), sent.clone());
            let receipt = &mut shared.receipt;
            match delivery {
                Delivery::Complete => (receipt.finished, receipt.sent, receipt.in_doubt) = (finished, sent, None),
                Delivery::InDoubt(requests) => receipt.in_doubt = Some(InDoubt { requests, finished, sent }),
                Delivery::Failed => receipt.in_doubt = None,
            }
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
