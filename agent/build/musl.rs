//! Lets musl load the library, and find nothing in it but `dlsym`. glibc binds it as it would have before.

use super::elf::{D_VAL, DYNAMIC_ENTRY_BYTES, Elf, SHT_DYNAMIC, VERSYM};

const DT_NEEDED: usize = 1;
const VERSYM_HIDDEN: usize = 0x8000;

/// musl takes glibc's other libraries for itself, but not its loader. glibc has that in any case.
pub fn forget_the_loader(library: &mut Elf) {
    let dynamic = library.section(SHT_DYNAMIC);
    let is_loader = |entry: &usize| library.text(dynamic.names + library.read(*entry, D_VAL)).starts_with("ld-linux");
    if let Some(entry) = library.dynamic_entries(DT_NEEDED).into_iter().find(is_loader) {
        library.0.copy_within(entry + DYNAMIC_ENTRY_BYTES..dynamic.bytes.end, entry);
    }
}

/// Exports get a hidden version, which musl skips, and glibc only for a reference that asks for a version.
/// References to `dlsym` do, and those to the driver do not.
pub fn hide_exports(library: &mut Elf) {
    for symbol in library.symbols() {
        if !symbol.is_import && library.text(symbol.name) != "dlsym" {
            library.write(symbol.version, VERSYM, library.read(symbol.version, VERSYM) | VERSYM_HIDDEN);
        }
    }
}
