//! Keeps the resident memory of a long-running agent small.

use std::ptr;

/// Unmaps the program's own code and constants. What is still used comes back from the page cache, and what only
/// the start needed, such as the parser of flags, no longer counts as ours.
pub fn release_start_up_pages() {
    unsafe extern "C" fn release(program: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        // SAFETY: the loader describes an object that it has mapped. Pages of a file that were never written
        // are the same when they come back, and only those that a segment has to itself are released.
        unsafe {
            let (program, page) = (&*program, libc::sysconf(libc::_SC_PAGESIZE) as u64);
            let segments = std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into());
            for segment in segments.iter().filter(|s| s.p_type == libc::PT_LOAD && s.p_flags & libc::PF_W == 0) {
                let start = program.dlpi_addr + segment.p_vaddr;
                let (start, end) = (start.next_multiple_of(page), (start + segment.p_memsz) / page * page);
                libc::madvise(start as *mut _, end.saturating_sub(start) as usize, libc::MADV_DONTNEED);
            }
        }
        // The program comes first, and its libraries are left alone.
        1
    }
    // SAFETY: the callback takes no data.
    unsafe { libc::dl_iterate_phdr(Some(release), ptr::null_mut()) };
}

/// Fixes glibc's `M_MMAP_THRESHOLD`, so that large blocks go back to the kernel when they are freed. Left alone, glibc
/// raises it after the first few.
pub fn keep_heap_small() {
    const USUAL_THRESHOLD: i32 = 128 << 10;
    // SAFETY: it only sets a number, under the allocator's lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, USUAL_THRESHOLD) };
}

/// Gives back the free pages between the heap's blocks.
pub fn release_free_pages() {
    // SAFETY: it touches no block that is in use.
    unsafe { libc::malloc_trim(0) };
}
