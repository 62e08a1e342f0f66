//! Large blocks, such as an unpacked image, come straight from the kernel.
//!
//! malloc would keep their memory, and would raise the size from which it maps the program's own blocks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};

const LARGE: usize = 128 << 10;
const SMALLEST_PAGE: usize = 4096;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= SMALLEST_PAGE
}

// SAFETY: a block is freed in the way that it was made, which its layout decides.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping touches no memory that is in use, and the layout is the caller's.
        unsafe {
            if !is_mapped(layout) {
                return System.alloc(layout);
            }
            mm::mmap_anonymous(ptr::null_mut(), layout.size(), access, MapFlags::PRIVATE)
                .unwrap_or(ptr::null_mut())
                .cast()
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above. A new mapping is all zeroes, and takes no memory until it is written.
        unsafe { if is_mapped(layout) { self.alloc(layout) } else { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` gave the block for this layout.
        unsafe {
            if is_mapped(layout) { _ = mm::munmap(block.cast(), layout.size()) } else { System.dealloc(block, layout) }
        }
    }
}
