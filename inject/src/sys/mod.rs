//! What the library needs of libc and the dynamic loader.

mod allocator;
pub mod arithmetic;
pub mod barrier;
pub mod cancellation;
pub mod clock;
mod constructor;
pub mod cpython;
pub mod descriptor;
pub mod errno;
pub mod exit;
pub mod fork;
pub mod hash;
pub mod headroom;
pub mod hint;
pub mod loader;
pub mod memory;
mod old_glibc;
pub mod process;
pub mod reserve;
mod sanitizer;
pub mod stack;
pub mod stopwatch;
pub mod thread;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning. A panic turns the library off, so what a poisoned lock guards is only ever tidied up.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An identifier as a C string.
macro_rules! c_name {
    ($name:ident) => {
        const {
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => panic!("an identifier has no zero byte"),
            }
        }
    };
}

pub(crate) use c_name;
