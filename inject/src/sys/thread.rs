//! The library's own threads, which take none of the program's signals and do not keep its process alive.
//!
//! A process whose main thread has called `pthread_exit` lives until its last thread ends, and glibc then calls
//! `exit(0)`. Ours never end. So from the main thread's end, a watcher counts the process's threads, and makes that call
//! once only ours are left.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::{fork, loader, process};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const STACK_BYTES: usize = 2 << 20;

/// Our threads so far. Each counts as started only once it runs, and as ended before it has, so that the difference is
/// never more than there are.
static STARTED: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);
static HAS_SPAWNED: AtomicBool = AtomicBool::new(false);
static MAIN_HAS_ENDED: AtomicBool = AtomicBool::new(false);
static HAS_WATCHER: AtomicBool = AtomicBool::new(false);
static MUST_END: AtomicBool = AtomicBool::new(false);
/// Only the main thread registers it, so it runs when that thread calls `pthread_exit`.
static AT_END_OF_MAIN: EndHandler = EndHandler::new(at_end_of_main);

/// A function that runs when a thread which has registered it ends, unless the whole process exits.
///
/// It is the destructor of a POSIX key. That of a `thread_local!` is registered under the loader's lock.
pub struct EndHandler {
    function: unsafe extern "C" fn(*mut c_void),
    key: OnceLock<Option<libc::pthread_key_t>>,
}

impl EndHandler {
    pub const fn new(function: extern "C" fn(*mut c_void)) -> Self {
        Self { function, key: OnceLock::new() }
    }

    /// It does nothing if the process has no key left.
    pub fn register(&self) {
        let create = || {
            let mut key = 0;
            // SAFETY: the library is never unloaded, so the destructor stays callable.
            (unsafe { libc::pthread_key_create(&raw mut key, Some(self.function)) } == 0).then_some(key)
        };
        if let Some(key) = fork::get_or_init(&self.key, create) {
            // SAFETY: the key is ours, and its value is never read.
            unsafe { libc::pthread_setspecific(*key, ptr::dangling()) };
        }
    }
}

/// A number for the calling thread, the program's or ours, which no other has had.
#[inline]
pub fn number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, SeqCst));
    }
    NUMBER.get()
}

/// The kernel's id of the calling thread.
pub fn id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Whether a thread of this process runs, or only waits for a processor.
pub fn is_runnable(thread: i32) -> bool {
    let stat = std::fs::read(format!("/proc/self/task/{thread}/stat")).unwrap_or_default();
    // Its state follows its name, which is in parentheses.
    stat.rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
}

/// Starts a thread of the library's, if it can. `work` must not panic, and should return soon after [`must_end`].
pub fn spawn(work: impl FnOnce() + Send + 'static) {
    let counted = || {
        STARTED.fetch_add(1, SeqCst);
        let _ = rustix::thread::set_name(c"warpmeter");
        work();
        ENDED.fetch_add(1, SeqCst);
    };
    // glibc takes a thread's own variables out of its stack.
    if start_detached(Some(STACK_BYTES + loader::thread_local_bytes()), counted) {
        HAS_SPAWNED.store(true, SeqCst);
        watch_if_needed();
    }
}

/// Starts a thread that has all signals blocked. The standard library would wait for the loader's lock to do that.
fn start_detached<F: FnOnce() + Send + 'static>(stack_bytes: Option<usize>, work: F) -> bool {
    extern "C" fn run<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: the box was made for this thread.
        let work = unsafe { Box::from_raw(work.cast::<F>()) };
        work();
        ptr::null_mut()
    }

    let (work, mut thread, mut attributes) =
        (Box::into_raw(Box::new(work)), MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the attributes are initialised before their use, and the box is the new thread's if there is one.
    process::without_signals(|| unsafe {
        let attributes = attributes.as_mut_ptr();
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        if let Some(bytes) = stack_bytes {
            libc::pthread_attr_setstacksize(attributes, bytes);
        }
        let is_started = libc::pthread_create(thread.as_mut_ptr(), attributes, run::<F>, work.cast()) == 0;
        libc::pthread_attr_destroy(attributes);
        if !is_started {
            drop(Box::from_raw(work));
        }
        is_started
    })
}

/// Whether the main thread has ended and there is no way to watch the others, as without /proc.
pub fn must_end() -> bool {
    MUST_END.load(SeqCst)
}

/// Call it on the main thread.
pub(super) fn notice_end_of_main() {
    AT_END_OF_MAIN.register();
}

extern "C" fn at_end_of_main(_: *mut c_void) {
    MAIN_HAS_ENDED.store(true, SeqCst);
    watch_if_needed();
}

/// A forked child has none of our threads, and its main thread is the one that forked.
pub(super) fn in_forked_child() {
    for count in [&STARTED, &ENDED] {
        count.store(0, SeqCst);
    }
    for flag in [&HAS_SPAWNED, &MAIN_HAS_ENDED, &HAS_WATCHER, &MUST_END] {
        flag.store(false, SeqCst);
    }
    notice_end_of_main();
}

/// The watcher runs the exit handlers, so it has the stack of an ordinary thread.
fn watch_if_needed() {
    if !(MAIN_HAS_ENDED.load(SeqCst) && HAS_SPAWNED.load(SeqCst)) || HAS_WATCHER.swap(true, SeqCst) {
        return;
    }
    let mask = process::signal_mask();
    if !start_detached(None, move || watch(&mask)) {
        MUST_END.store(true, SeqCst);
    }
}

fn watch(mask: &libc::sigset_t) {
    STARTED.fetch_add(1, SeqCst);
    loop {
        match are_only_ours_left() {
            Some(true) => {
                process::set_signal_mask(mask);
                // SAFETY: none of the program's threads is left to be running, or to be exiting as well.
                unsafe { libc::exit(0) }
            }
            Some(false) => std::thread::sleep(POLL_INTERVAL),
            None => {
                MUST_END.store(true, SeqCst);
                return;
            }
        }
    }
}

fn are_only_ours_left() -> Option<bool> {
    /// The places of two fields of /proc/self/stat, after the process's name.
    const STATE: usize = 0;
    const THREADS: usize = 17;
    // In this order, every thread that is counted as ours was alive all through the reading.
    let started = STARTED.load(SeqCst);
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let ours = started.saturating_sub(ENDED.load(SeqCst));

    let after_name = std::str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let field = |place| after_name.split_whitespace().nth(place);
    // A main thread that has ended stays in the count, as a zombie.
    Some(field(STATE)? == "Z" && field(THREADS)?.parse::<u64>().ok()? == ours + 1)
}
