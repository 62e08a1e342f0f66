//! Keeps a forked child from inheriting a lock that the library holds.
//!
//! A child has only the thread that forked, so a lock that another thread held stays locked for good. The loader's list
//! of objects and the list of exit handlers have such locks. The library takes them only inside a [`CriticalSection`],
//! which is the read side of a reader-writer lock whose writer is `fork`.
//!
//! Both sides give up after a while. A section may be waiting for the very thread that forks, as when that thread runs
//! a library's constructor, and it then holds nothing yet that the child could inherit.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

use super::process::wait_until;

/// How long a fork waits for the sections of other threads. Most take microseconds, and loading a library milliseconds.
const SECTION_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a new section waits for a fork, which copies the page tables of the whole process.
const FORK_TIMEOUT: Duration = Duration::from_secs(1);

/// The numbers of threads that are in a section, and in `fork`.
static SECTIONS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
static CHILD_HANDLER: OnceLock<fn()> = OnceLock::new();

thread_local! {
    /// Whether this thread is counted in `SECTIONS`, and in `FORKS`.
    static IN_SECTION: Cell<bool> = const { Cell::new(false) };
    static IN_FORK: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, other threads do not fork. Sections may nest. Keep them short.
pub struct CriticalSection {
    is_outermost: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl CriticalSection {
    pub fn enter() -> Self {
        // Another library's constructor may get here before ours has run.
        register_handlers();
        let is_outermost = !IN_FORK.get() && !IN_SECTION.replace(true);
        if is_outermost && !wait_until(FORK_TIMEOUT, try_enter) {
            SECTIONS.fetch_add(1, SeqCst);
        }
        Self { is_outermost, _stays_on_its_thread: PhantomData }
    }
}

fn try_enter() -> bool {
    SECTIONS.fetch_add(1, SeqCst);
    let is_free = FORKS.load(SeqCst) == 0;
    if !is_free {
        SECTIONS.fetch_sub(1, SeqCst);
    }
    is_free
}

impl Drop for CriticalSection {
    fn drop(&mut self) {
        if self.is_outermost {
            SECTIONS.fetch_sub(1, SeqCst);
            IN_SECTION.set(false);
        }
    }
}

/// The earlier this is called, the later `before_fork` runs among the program's handlers, and the less it holds up.
pub(super) fn register_handlers() {
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if REGISTERED.load(Acquire) || REGISTERED.swap(true, AcqRel) {
        return;
    }
    if super::loader::missing_import().is_none() {
        // SAFETY: the library is never unloaded, so the handlers stay callable.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

extern "C" fn before_fork() {
    IN_FORK.set(true);
    FORKS.fetch_add(1, SeqCst);
    wait_until(SECTION_TIMEOUT, || SECTIONS.load(SeqCst) <= usize::from(IN_SECTION.get()));
}

extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
    IN_FORK.set(false);
}

extern "C" fn in_child() {
    SECTIONS.store(IN_SECTION.get().into(), SeqCst);
    FORKS.store(0, SeqCst);
    IN_FORK.set(false);
    super::thread::in_forked_child();
    if let Some(handler) = CHILD_HANDLER.get() {
        handler();
    }
}

/// A flag that starts out set, and is clear in every forked child, even one made by a raw `clone`.
/// `in_child` runs after the forks that glibc makes, and must clear it where the kernel cannot.
pub fn flag_cleared_by_fork(in_child: fn()) -> Option<&'static AtomicBool> {
    get_or_init(&CHILD_HANDLER, || in_child);
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is new, is never unmapped, and is used as one atomic alone.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), 1, protection, flags, -1, 0);
        if page == libc::MAP_FAILED {
            return None;
        }
        libc::madvise(page, 1, libc::MADV_WIPEONFORK);
        page.cast::<AtomicBool>().write(AtomicBool::new(true));
        Some(&*page.cast())
    }
}

/// As [`OnceLock::get_or_init`], but no child finds the cell half initialised, which would block it for good.
#[inline]
pub fn get_or_init<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    #[cold]
    fn initialize<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
        let _section = CriticalSection::enter();
        cell.get_or_init(make)
    }
    cell.get().unwrap_or_else(|| initialize(cell, make))
}

/// A `OnceLock` for a static, which a forked child can empty to start afresh, whatever locks the old value has.
pub struct ResettableOnce<T>(AtomicPtr<OnceLock<T>>);

impl<T: Send + Sync> ResettableOnce<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&'static self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or that of a cell which is never freed.
        unsafe { self.0.load(Acquire).as_ref() }?.get()
    }

    #[inline]
    pub fn get_or_init(&'static self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| get_or_init(self.cell(), make))
    }

    #[cold]
    fn cell(&'static self) -> &'static OnceLock<T> {
        let new = Box::into_raw(Box::new(OnceLock::new()));
        // SAFETY: a cell that was published is never freed, and one that was not is ours alone.
        unsafe {
            match self.0.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire) {
                Ok(_) => &*new,
                Err(existing) => {
                    drop(Box::from_raw(new));
                    &*existing
                }
            }
        }
    }

    /// The old value is leaked, so references to it stay valid.
    pub fn reset(&self) {
        self.0.store(ptr::null_mut(), Release);
    }
}
