//! Memory for the moment when the process has run out, since Rust aborts if an allocation fails.
//!
//! The first use of it turns the library off, so it has to last only until the calls under way have returned. It is a
//! bump allocator: nothing in it is ever freed, and so every block is new, and all zeroes.

use std::alloc::Layout;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{self, MapFlags, ProtFlags};

const BYTES: usize = 16 << 20;

struct Reserve {
    start: usize,
    used: AtomicUsize,
    on_first_use: fn(),
}

static RESERVE: OnceLock<Option<Reserve>> = OnceLock::new();

/// Maps the reserve, which takes addresses but no memory until it is used. `on_first_use` may allocate.
pub fn set_aside(on_first_use: fn()) {
    super::fork::get_or_init(&RESERVE, || {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: a new mapping touches no memory that is in use.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), BYTES, access, flags) }.ok()?;
        Some(Reserve { start: start as usize, used: AtomicUsize::new(0), on_first_use })
    });
}

/// Null if there is no reserve, or too little of it.
#[cold]
pub(super) fn allocate(layout: Layout) -> *mut u8 {
    let Some(Some(reserve)) = RESERVE.get() else { return ptr::null_mut() };
    let block = |used: usize| (reserve.start + used).next_multiple_of(layout.align());
    let take = |used| {
        let end = (block(used) - reserve.start).checked_add(layout.size())?;
        if end <= BYTES { Some(end) } else { None }
    };
    let Ok(used) = reserve.used.fetch_update(Relaxed, Relaxed, take) else { return ptr::null_mut() };
    if used == 0 {
        (reserve.on_first_use)();
    }
    block(used) as *mut u8
}

#[inline]
pub(super) fn holds(block: *mut u8) -> bool {
    matches!(RESERVE.get(), Some(Some(reserve)) if (reserve.start..reserve.start + BYTES).contains(&(block as usize)))
}
