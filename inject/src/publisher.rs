//! The library's one thread. It offers the region to aggregators, takes their settings, and makes
//! twins in between.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use warpmeter_proto::handshake::{self, MAX_LINE, Offer};
use warpmeter_proto::{Job, Settings, env};

use crate::monitor::{Monitor, is_set};
use crate::system::descriptor::Descriptor;
use crate::system::{exit, thread};

/// How often absent aggregators are tried again, and settings are read.
const PERIOD: Duration = Duration::from_millis(250);
/// The first periods are shorter, so that settings that were waiting for the process hold soon.
const FIRST_PERIOD: Duration = Duration::from_millis(4);
/// One change of settings tends to be followed by another, so for this long they are read at the `BRISK` period.
const ALERT: Duration = Duration::from_millis(500);
const BRISK: Duration = Duration::from_millis(2);
/// The most reads of one connection in a period. They empty a full socket.
const MOST_READS: usize = 64;

/// An aggregator that may or may not be listening.
struct Peer {
    socket: PathBuf,
    offer: Offer,
    connection: Option<Descriptor>,
    /// What has come of a line that is not yet whole.
    received: Vec<u8>,
    settings: Settings,
}

impl Peer {
    fn new(socket: impl Into<PathBuf>, exported_elsewhere: bool) -> Self {
        let job = Job::from_variables(|name| std::env::var_os(name).map(OsStringExt::into_vec));
        let offer = Offer { exported_elsewhere, job };
        Self { socket: socket.into(), offer, connection: None, received: Vec::new(), settings: Settings::default() }
    }

    /// Never waits.
    fn serve(&mut self, region: &Descriptor) {
        if !self.read_settings() {
            (self.settings, self.received) = Default::default();
            self.connection = None;
            self.connection =
                region.get().and_then(|file| self.offer.send(&self.socket, file).ok()).and_then(Descriptor::new);
        }
    }

    /// Whether the connection is still open.
    fn read_settings(&mut self) -> bool {
        let Some(connection) = self.connection.as_ref().and_then(Descriptor::get) else { return false };
        let mut buffer = [0; MAX_LINE];
        for _ in 0..MOST_READS {
            match handshake::receive(connection, &mut buffer) {
                Ok((0, _)) => return false,
                Ok((length, _)) => self.received.extend(&buffer[..length]),
                Err(error) => return matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
            }
            while let Some(end) = self.received.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.received.drain(..=end).collect();
                self.settings = Settings::from_line(&String::from_utf8_lossy(&line));
            }
            if self.received.len() > MAX_LINE {
                return false;
            }
        }
        true
    }
}

/// The aggregators, those whose settings win first.
fn peers() -> Vec<Peer> {
    let socket = |variable| std::env::var_os(variable).filter(|path| !path.is_empty());
    let run_exports = is_set(env::RUN_EXPORTS);
    let mut peers = Vec::from_iter(socket(env::RUN_SOCKET).map(|path| Peer::new(path, false)));
    peers.push(Peer::new(socket(env::SOCKET).unwrap_or(env::DEFAULT_SOCKET.into()), run_exports));
    peers.extend(socket(env::USER_SOCKET).map(|path| Peer::new(path, run_exports)));
    peers
}

/// Makes the first offers before it returns, so that a process that ends at once is still seen.
pub fn start(monitor: &'static Monitor, region: OwnedFd) {
    let Some(region) = Descriptor::new(region) else { return };
    let mut peers = peers();
    let mut serve = move || {
        peers.iter_mut().for_each(|peer| peer.serve(&region));
        monitor.budget.apply(&peers.iter().fold(Settings::default(), |stronger, peer| stronger.over(&peer.settings)))
    };
    serve();
    exit::come_first();

    let work = move || {
        crate::hooks::bypass();
        let (mut period, mut changed) = (FIRST_PERIOD, None::<Instant>);
        while monitor.is_active() && !thread::must_end() {
            let next = Instant::now() + if changed.is_some_and(|it| it.elapsed() < ALERT) { BRISK } else { period };
            if period < PERIOD && period * 4 >= PERIOD {
                // It takes a while, so the first settings and twins come before it.
                monitor.gate.speed_up();
            }
            period = PERIOD.min(period * 4);
            monitor.workshop.work_until(monitor, next);
            changed = serve().then(Instant::now).or(changed);
            if monitor.exact.is_none() {
                monitor.counters.follow_settings(monitor);
            }
        }
    };
    let guarded = move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        monitor.stop();
    };
    // Without the thread, launches are still counted for those who were listening.
    let _ = thread::spawn(guarded);
}
