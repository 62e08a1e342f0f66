//! The mapping of a region: this crate's only `unsafe`.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::layout::Layout;

#[derive(Debug)]
pub struct Mapping(NonNull<[AtomicU64]>);

// SAFETY: the memory is reached only as atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a file that is large enough for `layout` and cannot shrink. A forked child does not inherit it.
    pub fn new(file: BorrowedFd<'_>, layout: Layout, protection: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let at = unsafe { mm::mmap(ptr::null_mut(), layout.bytes(), protection, MapFlags::SHARED, file, 0) }?;
        let start = NonNull::new(at.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        let mapping = Self(NonNull::slice_from_raw_parts(start, layout.words()));
        // SAFETY: the range is the mapping just made, and the advice changes none of its bytes.
        unsafe { mm::madvise(at, layout.bytes(), Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    /// On a read-only mapping, only relaxed loads are allowed.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, has the slice's length, and lives as long as `self`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: no borrow of the words outlives `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len() * size_of::<u64>()) };
    }
}

/// The writer's mapping. Its length is a constant, which keeps a load off the launch path.
#[derive(Debug)]
pub struct WritableMapping(Mapping);

impl WritableMapping {
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        Mapping::new(file, Layout::CURRENT, ProtFlags::READ | ProtFlags::WRITE).map(Self)
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64; Layout::CURRENT.words()] {
        // SAFETY: as for `Mapping::words`, and `new` mapped this many words.
        unsafe { self.0.0.cast().as_ref() }
    }
}
