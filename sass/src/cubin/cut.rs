//! Cuts one kernel, and all that it needs, out of a cubin that may hold thousands.

use std::collections::{BTreeMap, BTreeSet};

use super::read::File;
use super::target::PORTABLE_SECTIONS;
use super::{Body, Cubin, Section, SectionId, SymbolId, attribute, flag, kind};
use crate::decline::{Decline, Result};

/// The sections that every twin keeps, besides those of the file's structure.
const KEPT: [&str; 8] = [
    ".note.nv.",
    ".nv.compat",
    ".nv.callgraph",
    ".nv.constant3",
    ".nv.constant4",
    ".nv.global",
    ".nv.shared.reserved.",
    ".nv_debug.shared",
];
/// Initial values above this size are not copied. Only a compiler's own constants ever need them.
const MAX_INITIAL_VALUES: u64 = 1 << 20;

/// The part of `image` that the kernel needs, and the number of its code section.
pub fn cut(image: &[u8], symbol: &str) -> Result<(Cubin, SectionId)> {
    let file = File::parse(image)?;
    let is_entry = |id| file.name(id).is_ok_and(|name| name.strip_prefix(".text.") == Some(symbol));
    let (entry, _) =
        file.outlines().find(|(id, section)| section.is_code() && is_entry(*id)).ok_or(Decline::NotFound)?;

    let mut served: BTreeMap<SectionId, Vec<SectionId>> = BTreeMap::new();
    let mut wanted = vec![0, entry, file.name_tables[0], file.name_tables[1]];
    for (id, section) in file.outlines().skip(1) {
        let structural = matches!(section.kind, kind::SYMBOLS | kind::ATTRIBUTES);
        let is_among =
            |prefixes: &[&str]| file.name(id).is_ok_and(|name| prefixes.iter().any(|it| name.starts_with(it)));
        match section.owner() {
            _ if section.flags & flag::PORTABLE != 0 && is_among(&PORTABLE_SECTIONS) => {}
            Some(owner) if section.kind != kind::NOTE => served.entry(owner).or_default().push(id),
            _ if section.is_code() => {}
            _ if structural || is_among(&KEPT) => wanted.push(id),
            _ if section.flags & flag::LOADED != 0 && file.size(id)? != 0 => {
                return Err(Decline::Unsupported("its module has a kind of memory that a twin cannot share"));
            }
            _ => {}
        }
    }

    let mut sections = BTreeMap::new();
    while let Some(id) = wanted.pop() {
        if sections.contains_key(&id) {
            continue;
        }
        let section = load(&file, id)?;
        wanted.extend(served.get(&id).into_iter().flatten());
        // Separately compiled functions have sections of their own, which relocations name.
        if section.owner().is_some_and(|owner| file.outline(owner).is_ok_and(Section::is_code)) {
            for relocation in file.relocations(id)? {
                let callee = file.symbol(relocation.symbol)?.section;
                wanted.extend(Some(callee).filter(|callee| file.outline(*callee).is_ok_and(Section::is_code)));
            }
        }
        sections.insert(id, section);
    }

    let mut cubin = Cubin { header: file.header, name_tables: file.name_tables, sections, symbols: BTreeMap::new() };
    let named = named_symbols(&cubin);
    for (id, section) in file.symbol_sections()? {
        if section == 0 || cubin.sections.contains_key(&section) || named.contains(&id) {
            let symbol = file.symbol(id)?;
            // The driver's functions that only other kernels call would be linked for nothing.
            if id == 0 || section != 0 || named.contains(&id) || (!symbol.is_function() && !symbol.name.is_empty()) {
                cubin.symbols.insert(id, symbol);
            }
        }
    }
    Ok((cubin, entry))
}

fn load(file: &File<'_>, id: SectionId) -> Result<Section> {
    let (outline, size) = (file.outline(id)?, file.size(id)?);
    if outline.flags & flag::WRITABLE != 0 && size > MAX_INITIAL_VALUES {
        return Ok(Section { name: file.name(id)?.to_owned(), body: Body::Zeroes(size), ..outline.clone() });
    }
    file.section(id)
}

/// The symbols that relocations and lists of external functions name.
fn named_symbols(cubin: &Cubin) -> BTreeSet<SymbolId> {
    let mut named = BTreeSet::new();
    for section in cubin.sections.values() {
        match &section.body {
            Body::Relocations(list) => named.extend(list.iter().map(|relocation| relocation.symbol)),
            Body::Attributes(list) => {
                let externs = list.iter().filter(|attribute| attribute.code == attribute::EXTERNS);
                named.extend(externs.flat_map(|attribute| &attribute.words));
            }
            _ => {}
        }
    }
    named
}
