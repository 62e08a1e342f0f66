//! Signals, read from a `signalfd`, and the end of the process.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use anyhow::{Context, Result};
use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGPIPE, c_int, sigset_t};
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior, set_parent_process_death_signal};

/// Whether our parent left SIGPIPE ignored. Rust ignores it before `main`, so it is noted earlier.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// The binary calls this from `.init_array`. It ignores SIGPIPE, as Rust is about to.
pub extern "C" fn note_inherited_sigpipe() {
    PIPE_WAS_IGNORED.store(set_ignored(SIGPIPE, true), Relaxed);
}

/// Ignores a signal, or gives it its default action. Returns whether it was ignored before.
fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(signal, if ignored { SIG_IGN } else { SIG_DFL }) == SIG_IGN }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set, and `sigaddset` checks its number.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Changes this thread's mask, and returns the one before.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

/// Runs `work` with every signal blocked. A thread that it starts keeps them blocked.
pub fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = set_of([]);
    // SAFETY: the pointer is to a live local.
    unsafe { libc::sigfillset(&mut all) };
    let before = mask(libc::SIG_SETMASK, &all);
    let result = work();
    mask(libc::SIG_SETMASK, &before);
    result
}

/// The signals that a user or a scheduler sends to a job. Those that stop a job keep their effect on us.
pub fn forwarded() -> impl Iterator<Item = c_int> {
    use libc::{SIGABRT, SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGPROF, SIGPWR, SIGQUIT, SIGTERM};
    use libc::{SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU, SIGXFSZ};
    let common = [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGWINCH];
    let rare = [SIGURG, SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGPWR];
    common.into_iter().chain(rare).chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

/// The signals at which an agent delivers what it has, and ends. Under `nohup`, a hang-up is not one.
pub fn stopping() -> impl Iterator<Item = c_int> {
    let is_ignored = set_ignored(libc::SIGHUP, true);
    set_ignored(libc::SIGHUP, is_ignored);
    let hang_up = if is_ignored { None } else { Some(libc::SIGHUP) };
    [libc::SIGINT, libc::SIGTERM].into_iter().chain(hang_up)
}

/// Signals that wait in a queue instead of acting.
pub struct Signals {
    queue: OwnedFd,
    mask_before: sigset_t,
    child_was_ignored: bool,
}

impl Signals {
    /// Call it before any thread starts, so that all inherit the mask.
    pub fn take(signals: impl IntoIterator<Item = c_int>) -> Result<Self> {
        let set = set_of(signals);
        let mask_before = mask(libc::SIG_BLOCK, &set);
        // While SIGCHLD is ignored, the kernel discards a child's exit status.
        let child_was_ignored = set_ignored(SIGCHLD, false);
        // SAFETY: the set is initialised.
        let queue = match unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => return Err(io::Error::last_os_error()).context("cannot take signals"),
            // SAFETY: the descriptor is new, so nothing else owns it.
            queue => unsafe { OwnedFd::from_raw_fd(queue) },
        };
        Ok(Self { queue, mask_before, child_was_ignored })
    }

    /// Readable while a signal waits.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    pub fn next(&self) -> Option<Received> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.queue, &mut bytes).ok()?;
        // SAFETY: the structure holds only integers, and `bytes` has its size.
        Some(Received(unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) }))
    }

    /// Has the program start with the mask and the ignored signals that we started with.
    pub fn restore_in(&self, command: &mut Command) {
        let Self { mask_before, child_was_ignored, .. } = *self;
        let restore = move || {
            set_ignored(SIGPIPE, PIPE_WAS_IGNORED.load(Relaxed));
            set_ignored(SIGCHLD, child_was_ignored);
            mask(libc::SIG_SETMASK, &mask_before);
            Ok(())
        };
        // SAFETY: the closure calls only functions that are safe between fork and exec.
        unsafe { command.pre_exec(restore) };
    }
}

pub struct Received(libc::signalfd_siginfo);

impl Received {
    pub fn number(&self) -> c_int {
        self.0.ssi_signo as c_int
    }

    /// Passes the signal on, unless the child has it already or sent it.
    pub fn forward_to(&self, child: &Child) {
        let (signal, sender) = (self.0.ssi_signo as c_int, self.0.ssi_pid);
        let from_a_process = self.0.ssi_code <= 0 && sender != child.id() && sender != std::process::id();
        let from_the_kernel = self.0.ssi_code == libc::SI_KERNEL;
        if signal != SIGCHLD && (from_a_process || (from_the_kernel && misses(signal, child))) {
            // SAFETY: `kill` takes no pointer. The child has not been waited for, so the PID is still its own.
            unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        }
    }
}

/// Whether a terminal's signal reaches only us. It goes to our process group, which the child may have left, and a
/// hang-up only to the leader of the session.
fn misses(signal: c_int, child: &Child) -> bool {
    // SAFETY: none of these takes a pointer.
    unsafe {
        libc::getpgid(child.id() as libc::pid_t) != libc::getpgrp()
            || (signal == libc::SIGHUP && libc::getsid(0) == libc::getpid())
    }
}

/// Stops ignoring SIGCHLD, as our parent may have left it. The kernel would discard our children's exit statuses.
pub fn keep_statuses() {
    set_ignored(SIGCHLD, false);
}

/// A parent that reads its signals from a descriptor leaves them blocked in its children.
pub fn unblock_all() {
    mask(libc::SIG_SETMASK, &set_of([]));
}

/// Has the kernel kill the child if we end first, however that happens. Start it from the main thread.
pub fn end_with_us(command: &mut Command) {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// Lets a SIGTSTP that was taken have its effect, and returns at SIGCONT.
pub fn stop() {
    let set = set_of([libc::SIGTSTP]);
    mask(libc::SIG_UNBLOCK, &set);
    // SAFETY: `raise` takes no pointer.
    unsafe { libc::raise(libc::SIGTSTP) };
    mask(libc::SIG_BLOCK, &set);
}

/// Ends as the program did, but without a core file that would replace its own.
pub fn die_of(signal: c_int) -> ! {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    set_ignored(signal, false);
    mask(libc::SIG_UNBLOCK, &set_of([signal]));
    // SAFETY: `raise` takes no pointer.
    unsafe { libc::raise(signal) };
    // A container's first process survives that, and ends as a shell would.
    exit(128 + signal)
}

/// Ends without running NVML's destructors, which would wait for a thread that is stuck in the driver.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` takes no pointer, and all output has been flushed.
    unsafe { libc::_exit(status) }
}
