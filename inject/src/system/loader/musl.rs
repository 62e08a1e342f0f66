//! A musl program, which inherits LD_PRELOAD like any other, and is left alone.
//!
//! It can reach only our `dlsym`, as agent/build/musl.rs sees to, and that must find musl's. musl
//! has no `dlvsym` to ask, so the objects' own tables are searched.

use std::ffi::c_void;
use std::ops::ControlFlow;

use super::elf;

/// Whether the process has this symbol.
macro_rules! has_symbol {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: it reads a word that the loader has filled, with zero if there is no such symbol.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address != 0
    }};
}

/// `__dls3` is a stage of musl's loader. Layers that imitate glibc on musl add a `dlvsym`.
pub fn is_musl() -> bool {
    has_symbol!("__dls3") || !has_symbol!("dlvsym")
}

/// musl's own `dlsym`: the one beside the function that starts a program.
pub fn dlsym() -> *mut c_void {
    let mut found = 0;
    // musl's lock on its list of objects is not one that a child inherits.
    elf::for_each_loaded(|object| {
        let Some(address) = object.definition(c"dlsym") else { return ControlFlow::Continue(()) };
        found = address;
        if object.definition(c"__libc_start_main").is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    found as *mut c_void
}
