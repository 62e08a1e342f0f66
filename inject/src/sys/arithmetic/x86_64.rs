//! The floating-point state of x86-64.

use std::arch::asm;

/// MXCSR, which holds both the settings and the flags.
pub type State = u32;

/// All exceptions masked, and rounding to nearest.
pub const STANDARD: State = 0x1F80;

/// Gives the state before.
#[inline]
pub fn exchange(state: State) -> State {
    let mut before = 0;
    // SAFETY: both words are live. The state is either the one that compiled code assumes, or the
    // program's own, under which none of our arithmetic runs.
    unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut before, in(reg) &state, options(nostack)) };
    before
}
