//! The calling thread's `errno`, which belongs to the program.

use std::ffi::c_int;

#[inline]
pub fn get() -> c_int {
    // SAFETY: the address is that of this thread's own variable.
    unsafe { libc::__errno_location().read() }
}

#[inline]
pub fn set(value: c_int) {
    // SAFETY: as above.
    unsafe { libc::__errno_location().write(value) }
}
