//! The floating-point state of x86-64.

use std::arch::asm;

use crate::sys::hint::unlikely;

/// MXCSR, which holds both the settings and the flags.
pub type State = u32;

/// All exceptions masked, and rounding to nearest.
const STANDARD: State = 0x1F80;
/// The exceptions that have occurred. No computation depends on them.
const FLAGS: State = 0x3F;

/// Gives the state before. Writing the register stalls the processor, and most programs' state needs no change.
#[inline]
pub fn make_standard() -> State {
    let before = read();
    if unlikely(before & !FLAGS != STANDARD) {
        write(STANDARD);
    }
    before
}

#[inline]
pub fn restore(state: State) {
    if read() != state {
        write(state);
    }
}

#[inline]
fn read() -> State {
    let mut state = 0;
    // SAFETY: the word is live.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut state, options(nostack)) };
    state
}

#[inline]
fn write(state: State) {
    // SAFETY: the word is live. The state is either the one that compiled code assumes, or the program's own, under
    // which none of our arithmetic runs.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &state, options(nostack)) };
}
