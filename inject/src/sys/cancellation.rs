//! `pthread_cancel` ends a thread by unwinding its stack, which Rust cannot catch or clean up after.

use std::ffi::c_int;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// While it lives, a request to cancel this thread stays pending.
pub struct Deferred(c_int);

impl Deferred {
    pub fn new() -> Self {
        let mut previous = 0;
        // SAFETY: the pointer is to a live value.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut previous) };
        Self(previous)
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { pthread_setcancelstate(self.0, &raw mut self.0) };
    }
}
