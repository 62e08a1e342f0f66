//! The process that the library lives in: its exit, its signals and its stderr.

use std::mem::MaybeUninit;
use std::ptr;
use std::time::{Duration, Instant};

use rustix::thread::{Timespec, nanosleep};

use super::fork::CriticalSection;

/// Polls until `is_done`, and says whether that came in time. It takes no lock, and is no cancellation point.
pub fn wait_until(timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000 };
    let mut started = None;
    while !is_done() {
        if started.get_or_insert_with(Instant::now).elapsed() >= timeout {
            return false;
        }
        let _ = nanosleep(&POLL_INTERVAL);
    }
    true
}

pub fn at_exit(handler: extern "C" fn()) {
    let _section = CriticalSection::enter();
    // SAFETY: the library is never unloaded, so the handler stays callable.
    unsafe { libc::atexit(handler) };
}

/// The signals that this thread blocks.
pub(super) fn signal_mask() -> libc::sigset_t {
    // SAFETY: zeroes are the empty set, and with no new set the call only fills the old one.
    unsafe {
        let mut mask = MaybeUninit::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), mask.as_mut_ptr());
        mask.assume_init()
    }
}

pub(super) fn set_signal_mask(mask: &libc::sigset_t) {
    // SAFETY: the set is valid, and the old one is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}

fn with_signal_mask<T>(change: impl FnOnce(&mut libc::sigset_t), work: impl FnOnce() -> T) -> T {
    let before = signal_mask();
    let mut mask = before;
    change(&mut mask);
    set_signal_mask(&mask);
    let result = work();
    set_signal_mask(&before);
    result
}

/// Runs `work` with every signal blocked. A thread that it starts keeps them blocked.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the set is valid.
    with_signal_mask(|mask| _ = unsafe { libc::sigfillset(mask) }, work)
}

/// Runs `work` with this signal unblocked.
pub(super) fn with_signal<T>(signal: libc::c_int, work: impl FnOnce() -> T) -> T {
    // SAFETY: the set is valid.
    with_signal_mask(|mask| _ = unsafe { libc::sigdelset(mask, signal) }, work)
}

/// Writes one line to stderr, unless that would wait or raise SIGPIPE.
pub fn say(message: std::fmt::Arguments<'_>) {
    let line: String = message.to_string().chars().map(|c| if c.is_control() { '?' } else { c }).collect();
    let line = format!("warpmeter: {line}\n");
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: both calls get live buffers of the lengths given.
    unsafe {
        if libc::poll(&raw mut stderr, 1, 100) == 1 && stderr.revents == libc::POLLOUT {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
    }
}

pub fn page_size() -> usize {
    // SAFETY: it takes no pointer, and every libc knows this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
