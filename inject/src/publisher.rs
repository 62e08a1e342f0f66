//! The library's one thread. It offers the region to aggregators, takes their settings, and makes
//! twins in between.

mod peer;

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use warpmeter_proto::{Settings, env};

use self::peer::Peer;
use crate::lock;
use crate::monitor::{Monitor, is_set};
use crate::system::descriptor::Descriptor;
use crate::system::{exit, process, thread};

/// How often absent aggregators are tried again, and settings are read.
const PERIOD: Duration = Duration::from_millis(250);
/// The first periods are shorter, so that settings that were waiting for the process hold soon.
const FIRST_PERIOD: Duration = Duration::from_millis(4);
/// One change of settings tends to be followed by another, so for this long they are read at the `BRISK` period.
const ALERT: Duration = Duration::from_millis(500);
const BRISK: Duration = Duration::from_millis(2);
/// An aggregator's queue is short. The first launch waits this long for room in each, and the exit this long in all.
const FIRST_OFFER_TIMEOUT: Duration = Duration::from_millis(4);
const LAST_OFFER_TIMEOUT: Duration = Duration::from_millis(50);

/// The region's file and the aggregators, until the library is turned off.
static CONNECTIONS: Mutex<Option<(Descriptor, Vec<Peer>)>> = Mutex::new(None);

/// The aggregators, those whose settings win first.
fn peers() -> Vec<Peer> {
    let socket = |variable| std::env::var_os(variable).filter(|path| !path.is_empty());
    let run_exports = is_set(env::RUN_EXPORTS);
    let mut peers = Vec::from_iter(socket(env::RUN_SOCKET).map(|path| Peer::new(path, false)));
    peers.push(Peer::new(socket(env::SOCKET).unwrap_or(env::DEFAULT_SOCKET.into()), run_exports));
    peers.extend(socket(env::USER_SOCKET).map(|path| Peer::new(path, run_exports)));
    peers
}

/// Says whether the settings have changed.
fn serve(monitor: &Monitor, timeout: Duration) -> bool {
    let mut settings = Settings::default();
    if let Some((region, peers)) = &mut *lock(&CONNECTIONS) {
        for peer in peers {
            peer.serve(region, timeout);
            settings = settings.over(&peer.settings);
        }
    }
    monitor.budget.apply(&settings)
}

/// Tries once more those aggregators that have had no room.
extern "C" fn offer_at_exit() {
    // A forked child has no monitor, and may have inherited the lock.
    if Monitor::started().is_none() {
        return;
    }
    let _ = std::panic::catch_unwind(|| {
        let Some((region, peers)) = &mut *lock(&CONNECTIONS) else { return };
        let full = peers.iter().filter(|peer| peer.was_full).count() as u32;
        for peer in peers.iter_mut().filter(|peer| peer.was_full) {
            peer.serve(region, LAST_OFFER_TIMEOUT / full);
        }
    });
}

/// Makes the first offers before it returns, so that a process that ends at once is still seen.
pub fn start(monitor: &'static Monitor, region: OwnedFd) {
    let Some(region) = Descriptor::new(region) else { return };
    *lock(&CONNECTIONS) = Some((region, peers()));
    serve(monitor, FIRST_OFFER_TIMEOUT);
    process::at_exit(offer_at_exit);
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
            if serve(monitor, Duration::ZERO) {
                changed = Some(Instant::now());
            }
            if monitor.exact.is_none() {
                monitor.counters.follow_settings(monitor);
            }
        }
    };
    let guarded = move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        monitor.stop();
        *lock(&CONNECTIONS) = None;
    };
    // Without the thread, launches are still counted for those who were listening.
    let _ = thread::spawn(guarded);
}
