//! Asking a running aggregator for a snapshot or a change: one line there, one JSON document back.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::Snapshot;
use crate::control::{Answer, Change};
use crate::model::cumulative::ProcessCounters;
use crate::model::snapshot::{Detail, SCHEMA};

const REQUESTS: [(Detail, &str); 4] = [
    (Detail::Host, "snapshot host"),
    (Detail::Counters, "snapshot counters"),
    (Detail::Processes, "snapshot processes"),
    (Detail::Kernels, "snapshot"),
];
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY: u64 = 1 << 31;

/// What a line asks for, if it asks for a snapshot.
pub(crate) fn asks_for(line: &str) -> Option<Detail> {
    REQUESTS.into_iter().find(|(_, request)| *request == line.trim()).map(|(detail, _)| detail)
}

pub(crate) fn encode(snapshot: &Snapshot) -> Vec<u8> {
    serde_json::to_vec(&(snapshot, &snapshot.counters)).expect("a snapshot is plain data")
}

/// `None` if nobody listens there, or the listener left without answering.
pub fn ask(socket: &Path, detail: Detail) -> Result<Option<Snapshot>> {
    let snapshot = request(socket, REQUESTS[detail as usize].1)
        .and_then(|reply| reply.filter(|reply| !reply.is_empty()).map(|reply| decode(&reply)).transpose());
    snapshot.with_context(|| format!("cannot read from {}", socket.display()))
}

/// `None` if nobody listens there.
pub fn change(socket: &Path, change: &Change) -> Result<Option<Answer>> {
    let Some(reply) = request(socket, &change.to_string())? else { return Ok(None) };
    ensure!(!reply.is_empty(), "it hung up: it is stopping, busy, or an older warpmeter");
    serde_json::from_slice(&reply).map(Some).context("its answer is not of this version of warpmeter")
}

/// `None` if nobody listens there, and empty if the listener left without answering.
fn request(socket: &Path, line: &str) -> Result<Option<Vec<u8>>> {
    exchange(socket, line).map(Some).or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Ok(Some(Vec::new())),
        ErrorKind::WouldBlock => Err(anyhow!("it gave no answer in {} s", PATIENCE.as_secs())),
        _ => Err(error.into()),
    })
}

fn exchange(socket: &Path, line: &str) -> std::io::Result<Vec<u8>> {
    // The timeouts come first, because connecting waits too when the listener's queue is full.
    let stream = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let mut stream = UnixStream::from(stream);
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    net::connect(&stream, &SocketAddrUnix::new(socket)?)?;
    stream.write_all(format!("{line}\n").as_bytes())?;
    let mut reply = Vec::new();
    BufReader::new(stream).take(MAX_REPLY).read_to_end(&mut reply)?;
    Ok(reply)
}

fn decode(reply: &[u8]) -> Result<Snapshot> {
    let (snapshot, counters): (Snapshot, Vec<ProcessCounters>) =
        serde_json::from_slice(reply).context("its answer is not a snapshot of this version of warpmeter")?;
    ensure!(snapshot.schema == SCHEMA, "its snapshots have schema {}, and ours {SCHEMA}", snapshot.schema);
    Ok(Snapshot { counters, ..snapshot })
}
