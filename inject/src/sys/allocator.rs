//! Large blocks, such as a decompressed image, come straight from the kernel.
//!
//! malloc would keep their memory, and would raise the size from which it maps the program's own blocks.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

use rustix::mm::{self, MapFlags, ProtFlags};

use super::reserve;

const LARGE: usize = 128 << 10;
const SMALLEST_PAGE: usize = 4096;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= SMALLEST_PAGE
}

/// A new mapping is all zeroes, and takes no memory until it is written.
fn map(bytes: usize) -> *mut u8 {
    // SAFETY: a new mapping touches no memory that is in use.
    let block =
        unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) };
    block.unwrap_or(ptr::null_mut()).cast()
}

// SAFETY: a block is freed in the way that it was made, which its address and its layout decide.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's.
        let block = if is_mapped(layout) { map(layout.size()) } else { unsafe { System.alloc(layout) } };
        if block.is_null() { reserve::allocate(layout) } else { block }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let block = if is_mapped(layout) { map(layout.size()) } else { unsafe { System.alloc_zeroed(layout) } };
        if block.is_null() { reserve::allocate(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if reserve::holds(block) {
            return;
        }
        // SAFETY: `alloc` gave the block for this layout.
        unsafe {
            if is_mapped(layout) { _ = mm::munmap(block.cast(), layout.size()) } else { System.dealloc(block, layout) }
        }
    }
}
