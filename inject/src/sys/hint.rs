//! Hints to the processor and to the compiler, for the hooks of frequent calls.

use std::arch::asm;

/// Has the compiler move the code for a rare condition out of line. A processor that has forgotten a branch predicts
/// that it is not taken, so the usual path should take none.
#[inline(always)]
pub fn unlikely(condition: bool) -> bool {
    #[cold]
    fn cold_path() {}
    if condition {
        cold_path();
    }
    condition
}

/// Starts to load a cache line that will be needed soon.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    // SAFETY: the instruction is only a hint, and changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
    }
}
