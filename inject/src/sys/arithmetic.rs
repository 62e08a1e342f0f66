//! A program may have floating-point exceptions trap, or round another way, or read the flags.

#[cfg_attr(target_arch = "aarch64", path = "arithmetic/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arithmetic/x86_64.rs")]
mod registers;

use std::cell::Cell;

use registers::{State, make_standard, restore};

/// While it lives, this thread computes as Rust expects. The program then gets its own state back.
pub struct Standard(Cell<State>);

impl Standard {
    #[inline]
    pub fn new() -> Self {
        Self(make_standard().into())
    }

    /// Runs the program's own call in its own state, which the driver's threads may inherit.
    pub fn in_programs_state<T>(&self, call: impl FnOnce() -> T) -> T {
        restore(self.0.get());
        let result = call();
        self.0.set(make_standard());
        result
    }
}

impl Drop for Standard {
    #[inline]
    fn drop(&mut self) {
        restore(self.0.get());
    }
}
