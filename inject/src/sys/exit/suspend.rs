//! Suspends a thread in the middle of another library's function, at a safe point: one where it holds no lock of libc's.
//!
//! A timer sends that thread a signal, again and again. The handler looks at where the thread was, and never returns
//! if that is in the library's own instructions or in a system call that was blocked. Anywhere else, as in `malloc`,
//! it lets the thread go on until the next signal. Neither the handler nor the timer exists before the exit.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::time::Duration;
use std::{mem, ptr};

use rustix::fs::{Mode, OFlags};

use crate::sys::process;
use crate::sys::thread::id as this_thread;

/// Linux never sends it and programs have no use for it, so a thread that unblocks it takes nothing of the program's.
const SIGNAL: c_int = libc::SIGSTKFLT;
const SIGNAL_INTERVAL: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };

/// The thread that may be suspended, or 0, and the bounds of the instructions in which it may be.
static THREAD: AtomicI32 = AtomicI32::new(0);
static CODE_START: AtomicUsize = AtomicUsize::new(0);
static CODE_END: AtomicUsize = AtomicUsize::new(0);
static IS_SUSPENDED: AtomicBool = AtomicBool::new(false);
static EXITING_THREAD: AtomicI32 = AtomicI32::new(0);

/// Runs `call` on this thread, which may be suspended meanwhile. Threads take turns.
pub fn allow<T>(code: Range<usize>, call: impl FnOnce() -> T) -> T {
    struct Withdraw;
    impl Drop for Withdraw {
        fn drop(&mut self) {
            THREAD.store(0, SeqCst);
        }
    }

    static TURN: Mutex<()> = Mutex::new(());
    let _turn = crate::sys::lock(&TURN);
    CODE_START.store(code.start, SeqCst);
    CODE_END.store(code.end, SeqCst);
    THREAD.store(this_thread(), SeqCst);
    let _withdraw = Withdraw;
    process::with_signal(SIGNAL, call)
}

/// Whether no call is running.
pub fn is_quiet() -> bool {
    THREAD.load(SeqCst) == 0 || IS_SUSPENDED.load(SeqCst)
}

/// Starts the signals. Call it once, on the thread that exits.
pub fn request() {
    EXITING_THREAD.store(this_thread(), SeqCst);
    // SAFETY: zeroes are valid for both structures, and each pointer is to a live local or may be null.
    // These are the kernel's own calls, since glibc before 2.34 has its timers in another library.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        // Without SA_RESTART, so that a blocked system call shows by its EINTR.
        action.sa_flags = libc::SA_SIGINFO;
        let mut event: libc::sigevent = mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = SIGNAL;
        event.sigev_notify_thread_id = THREAD.load(SeqCst);
        let mut timer: c_int = 0;
        if libc::sigaction(SIGNAL, &raw const action, ptr::null_mut()) == 0
            && libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut timer) == 0
        {
            let times = libc::itimerspec { it_interval: SIGNAL_INTERVAL, it_value: SIGNAL_INTERVAL };
            libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const times, ptr::null_mut::<c_void>());
        }
    }
}

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
    let thread = this_thread();
    if thread != THREAD.load(SeqCst) || !is_safe_point(context) {
        return;
    }
    IS_SUSPENDED.store(true, SeqCst);
    let interrupted_errno = crate::sys::errno::get();
    // The thread may hold a mutex of the library's own, which its exit handlers then wait for. It goes on for as long
    // as they do, from one signal to the next.
    process::wait_until(Duration::MAX, || exit_waits_for(thread));
    crate::sys::errno::set(interrupted_errno);
}

fn is_safe_point(context: &libc::ucontext_t) -> bool {
    #[cfg(target_arch = "x86_64")]
    let (next, result, system_call) = {
        let registers = &context.uc_mcontext.gregs;
        (registers[libc::REG_RIP as usize] as usize, registers[libc::REG_RAX as usize], [0x0F_u8, 0x05])
    };
    #[cfg(target_arch = "aarch64")]
    let (next, result, system_call) =
        (context.uc_mcontext.pc as usize, context.uc_mcontext.regs[0] as i64, 0xD400_0001_u32.to_le_bytes());

    const SMALLEST_PAGE: usize = 4096;
    let was_blocked = result == -i64::from(libc::EINTR)
        && next % SMALLEST_PAGE >= system_call.len()
        // SAFETY: these bytes are in the same page as the next instruction.
        && unsafe { std::slice::from_raw_parts((next - system_call.len()) as *const u8, system_call.len()) } == system_call;
    was_blocked || (CODE_START.load(SeqCst)..CODE_END.load(SeqCst)).contains(&next)
}

/// Whether the exiting thread waits for a `pthread_mutex_t` that `thread` holds.
fn exit_waits_for(thread: i32) -> bool {
    /// Where glibc's mutex has its owner, after the word that is waited on.
    const OWNER_OFFSET: usize = 8;
    let Some(futex) = awaited_futex(EXITING_THREAD.load(SeqCst)) else { return false };
    let (owner, operation) = (futex + OWNER_OFFSET, libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: with no waiter to wake or move, this only compares the word, and fails if that is not mapped.
    unsafe { libc::syscall(libc::SYS_futex, owner, operation, 0, 0_usize, futex, thread) == 0 }
}

/// The address that a thread is blocked on. It allocates nothing.
fn awaited_futex(thread: i32) -> Option<usize> {
    let (mut path, mut line) = ([0; 48], [0; 48]);
    write!(&mut path[..], "/proc/self/task/{thread}/syscall").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let length = rustix::io::read(file, &mut line).ok()?;
    // The call's number, and then its arguments.
    let mut words = std::str::from_utf8(&line[..length]).ok()?.split(' ');
    if words.next()?.parse() != Ok(libc::SYS_futex) {
        return None;
    }
    usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()
}
