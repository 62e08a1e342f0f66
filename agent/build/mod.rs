//! Edits the library's dynamic tables, so that it keeps no program from starting, whichever libc that has.
//!
//! Every child inherits LD_PRELOAD, and a loader refuses to start a program if a preloaded library needs anything that
//! is missing. Linkers differ in their options, and have none for most of this.

mod elf;
mod glibc;
mod musl;

use object::elf::STB_WEAK;

use self::elf::{Elf, LE, Sym};

pub fn make_portable(library: Vec<u8>) -> Vec<u8> {
    let mut library = Elf(library);
    glibc::refuse_new_features(&library);
    glibc::drop_new_versions(&mut library);
    weaken_imports(&mut library);
    musl::drop_loader_dependency(&mut library);
    musl::hide_exports(&mut library);
    library.0
}

/// Makes every import weak, so that libc may lack it. One that was not weak gets a size of 1, which loaders ignore.
/// By that mark the library knows, when it is loaded, which ones it cannot work without.
fn weaken_imports(library: &mut Elf) {
    for symbol in library.symbols() {
        if symbol.is_import {
            let entry: &mut Sym = library.get_mut(symbol.entry);
            entry.st_size.set(LE, u64::from(entry.st_bind() != STB_WEAK));
            entry.set_st_info(STB_WEAK, entry.st_type());
        }
    }
}
