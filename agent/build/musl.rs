//! Lets musl load the library, and find nothing in it but `dlsym`. glibc binds it as it would have before.

use object::elf::{DT_NEEDED, SHT_DYNAMIC, VERSYM_HIDDEN};

use super::elf::{Dyn, Elf, LE, Versym};

/// Removes the `DT_NEEDED` entry for glibc's loader. musl resolves the names of glibc's other libraries to itself, but
/// would fail on that one. Under glibc the loader is always there.
pub fn drop_loader_dependency(library: &mut Elf) {
    let dynamic = library.section(SHT_DYNAMIC);
    let name = |entry: usize| library.text(dynamic.names + library.get::<Dyn>(entry).d_val.get(LE) as usize);
    let is_loader = |entry: &usize| name(*entry).starts_with("ld-linux");
    if let Some(entry) = library.dynamic_entries(DT_NEEDED).into_iter().find(is_loader) {
        library.0.copy_within(entry + size_of::<Dyn>()..dynamic.bytes.end, entry);
    }
}

/// Exports get a hidden version, which musl skips, and glibc only for a reference that asks for a version.
/// References to `dlsym` do, and those to the driver do not.
pub fn hide_exports(library: &mut Elf) {
    for symbol in library.symbols() {
        if !symbol.is_import && library.text(symbol.name) != "dlsym" {
            let version = &mut library.get_mut::<Versym>(symbol.version).0;
            version.set(LE, version.get(LE) | VERSYM_HIDDEN);
        }
    }
}
