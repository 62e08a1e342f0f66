//! Walks this thread's stack with the unwinder that is linked in. glibc's `backtrace` would load another.

use std::ffi::{c_int, c_void};

use super::objects::{Object, while_mapped};
use crate::sys::fork::CriticalSection;

const MAX_FRAMES: usize = 24;

/// Values of `_Unwind_Reason_Code`.
const CONTINUE: c_int = 0;
const STOP: c_int = 4;

unsafe extern "C" {
    fn _Unwind_Backtrace(each: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, argument: *mut c_void)
    -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// The objects whose code is on this thread's stack, the nearest first.
pub fn callers() -> impl Iterator<Item = Object> {
    unsafe extern "C" fn each(frame: *mut c_void, addresses: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a frame of its own, and our pointer.
        let (address, addresses) = unsafe { (_Unwind_GetIP(frame), &mut *addresses.cast::<Vec<usize>>()) };
        addresses.push(address);
        if addresses.len() < MAX_FRAMES { CONTINUE } else { STOP }
    }

    let mut addresses: Vec<usize> = Vec::with_capacity(MAX_FRAMES);
    // The unwinder asks the loader for each frame's tables.
    let _section = CriticalSection::enter();
    // SAFETY: `addresses` outlives the call, and `each` knows its type.
    unsafe { _Unwind_Backtrace(each, (&raw mut addresses).cast()) };
    addresses.into_iter().filter_map(Object::holding)
}

/// The start of glibc's `struct dl_find_object`.
#[repr(C)]
pub struct UnwindTables {
    flags: u64,
    start: usize,
    end: usize,
    link_map: usize,
    eh_frame_header: usize,
}

/// Does for the unwinder what glibc's `_dl_find_object` does, for panics as well as for [`callers`].
///
/// # Safety
/// `result` may be written.
pub unsafe extern "C" fn find_object(address: usize, result: *mut UnwindTables) -> c_int {
    let tables = while_mapped(address, |object| {
        let ((segment, _), (header, _)) =
            (object.segment_holding(address)?, object.segments(libc::PT_GNU_EH_FRAME).next()?);
        Some(UnwindTables {
            flags: 0,
            start: segment.start,
            end: segment.end,
            link_map: 0,
            eh_frame_header: header.start,
        })
    });
    let Some(tables) = tables else { return -1 };
    // SAFETY: the caller's promise.
    unsafe { result.write(tables) };
    0
}
