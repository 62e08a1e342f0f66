//! The floating-point state of aarch64.

use std::arch::asm;

#[derive(Clone, Copy)]
pub struct State {
    /// FPCR.
    settings: u64,
    /// FPSR.
    flags: u64,
}

/// No exception traps, rounding is to nearest, and tiny numbers are not flushed to zero.
const STANDARD: State = State { settings: 0, flags: 0 };

/// Gives the state before.
#[inline]
pub fn make_standard() -> State {
    exchange(STANDARD)
}

#[inline]
pub fn restore(state: State) {
    exchange(state);
}

#[inline]
fn exchange(state: State) -> State {
    let (settings, flags);
    // SAFETY: any thread may read and write both registers. The state is either the one that
    // compiled code assumes, or the program's own, under which none of our arithmetic runs.
    unsafe {
        asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) settings, out(reg) flags, options(nostack));
        // Writing the settings can stall the processor, and few programs change them.
        if settings != state.settings {
            asm!("msr fpcr, {}", in(reg) state.settings, options(nostack));
        }
        asm!("msr fpsr, {}", in(reg) state.flags, options(nostack));
    }
    State { settings, flags }
}
