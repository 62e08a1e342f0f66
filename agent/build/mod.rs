//! Edits the library's dynamic tables, so that it keeps no program from starting, whichever libc that has.
//!
//! Every child inherits LD_PRELOAD, and a loader refuses to start a program if a preloaded library needs anything that
//! is missing. Linkers differ in their options, and have none for most of this.

mod elf;
mod glibc;
mod musl;

pub fn make_portable(library: Vec<u8>) -> Vec<u8> {
    let mut library = elf::Elf(library);
    glibc::refuse_new_features(&library);
    glibc::drop_new_versions(&mut library);
    weaken_imports(&mut library);
    musl::forget_the_loader(&mut library);
    musl::hide_exports(&mut library);
    library.0
}

/// Makes every import weak, so that libc may lack it. One that was not weak gets a size of 1, which loaders ignore.
/// By that mark inject/src/system/loader/linkage.rs knows which ones the library cannot work without.
fn weaken_imports(library: &mut elf::Elf) {
    for symbol in library.symbols() {
        let info = library.read(symbol.entry, elf::ST_INFO);
        if symbol.is_import {
            library.write(symbol.entry, elf::ST_SIZE, usize::from(info >> 4 != elf::STB_WEAK));
            library.write(symbol.entry, elf::ST_INFO, info & 0xF | elf::STB_WEAK << 4);
        }
    }
}
