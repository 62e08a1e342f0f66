//! Offers the region to every aggregator that the environment names, and merges the settings that they send back.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::Duration;

use warpmeter_proto::{Settings, env};

use super::peer::Peer;
use crate::sys::descriptor::Descriptor;
use crate::sys::lock;

/// An aggregator's queue of connections is short. The exit waits this long in all for room in those that are full.
const LAST_OFFER_TIMEOUT: Duration = Duration::from_millis(50);

/// It is closed before the region is made, and after the library is turned off.
#[derive(Default)]
pub struct Link(Mutex<Option<Connections>>);

struct Connections {
    region: Descriptor,
    /// Those whose settings win come first.
    peers: Vec<Peer>,
}

impl Link {
    /// Takes the region's file. False if the process has no descriptor left for it.
    pub fn open(&self, region: OwnedFd) -> bool {
        let Some(region) = Descriptor::new(region) else { return false };
        let socket = |variable| std::env::var_os(variable).filter(|path| !path.is_empty());
        let run_exports = env::is_on(env::RUN_EXPORTS);
        let mut peers = Vec::new();
        if let Some(path) = socket(env::RUN_SOCKET) {
            peers.push(Peer::new(path, false));
        }
        peers.push(Peer::new(socket(env::SOCKET).unwrap_or(env::DEFAULT_SOCKET.into()), run_exports));
        if let Some(path) = socket(env::USER_SOCKET) {
            peers.push(Peer::new(path, run_exports));
        }
        *lock(&self.0) = Some(Connections { region, peers });
        true
    }

    pub fn close(&self) {
        *lock(&self.0) = None;
    }

    /// Offers the region to the aggregators that lack it, and gives the settings of all. It waits up to `timeout` for
    /// each one whose queue is full.
    pub fn serve(&self, timeout: Duration) -> Settings {
        let mut settings = Settings::default();
        if let Some(Connections { region, peers }) = &mut *lock(&self.0) {
            for peer in peers {
                peer.serve(region, timeout);
                settings = settings.over(&peer.settings);
            }
        }
        settings
    }

    /// The error of the latest offer to `warpmeter run`, if this process is to blame: it has changed its user, or has no
    /// descriptor left.
    pub fn why_run_is_unreachable(&self) -> Option<io::Error> {
        if !env::is_on(env::RUN_SOCKET) {
            return None;
        }
        let code = lock(&self.0).as_ref()?.peers.first()?.error_code?;
        let is_ours = [libc::EACCES, libc::EPERM, libc::EMFILE, libc::ENFILE].contains(&code);
        if is_ours { Some(io::Error::from_raw_os_error(code)) } else { None }
    }

    /// For the process's exit: tries once more those aggregators whose queues were full.
    pub fn offer_again(&self) {
        let Some(Connections { region, peers }) = &mut *lock(&self.0) else { return };
        let full = peers.iter().filter(|peer| peer.was_full).count() as u32;
        for peer in peers.iter_mut().filter(|peer| peer.was_full) {
            peer.serve(region, LAST_OFFER_TIMEOUT / full);
        }
    }
}
