//! Whether libc has all that the library imports.
//!
//! agent/build makes every import weak, so that no program fails to start. One that libc lacks is then null, and
//! calling it would crash. So the library does no work of its own unless all of them are there.

use std::ffi::CStr;

use super::elf::Elf;

/// The size by which agent/build marks an import that the library cannot work without.
const REQUIRED: u64 = 1;

/// Whether the process has this symbol. The compiler would take any function's address for non-null.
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

pub(super) use has_symbol;

/// The first import that is required and null. It takes no lock and allocates nothing.
pub fn missing_import() -> Option<&'static CStr> {
    // Asking for these makes them weak from the start, so they have no mark.
    let asked =
        [(has_symbol!("dlopen"), c"dlopen"), (has_symbol!("dlerror"), c"dlerror"), (has_symbol!("dlvsym"), c"dlvsym")];
    if let Some((_, name)) = asked.into_iter().find(|(is_there, _)| !is_there) {
        return Some(name);
    }
    // SAFETY: the loader filled this word of ours before any of our code ran.
    let is_null = |slot: usize| unsafe { *(slot as *const usize) } == 0;
    let (_, import) =
        Elf::own().imports().find(|(slot, import)| import.symbol.st_size == REQUIRED && is_null(*slot))?;
    Some(import.name())
}
