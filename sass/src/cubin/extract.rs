//! Extracts one kernel from a cubin that may hold thousands.
//!
//! It works as a linker's garbage collection of sections does. The roots are the kernel's code and
//! the module-wide sections. A section keeps those that belong to it, and a relocation keeps the
//! function that it calls.

use std::collections::{BTreeMap, BTreeSet};

use object::elf;

use super::read::File;
use super::target::PORTABLE_SECTIONS;
use super::{Body, Cubin, SHF_CUDA_PORTABLE, SHT_CUDA_INFO, Section, SectionId, SymbolId, attribute};
use crate::decline::{Decline, Result};

/// The names of the module-wide sections that every twin keeps, besides the ELF tables.
const KEPT_PREFIXES: [&str; 8] = [
    ".note.nv.",
    ".nv.compat",
    ".nv.callgraph",
    ".nv.constant3",
    ".nv.constant4",
    ".nv.global",
    ".nv.shared.reserved.",
    ".nv_debug.shared",
];
/// The initial contents of a larger writable section are replaced by zeroes. A twin uses the
/// original's variables, and needs its own copies only of small literals that the compiler made.
const MAX_INITIALIZER_BYTES: u64 = 1 << 20;

/// The part of `image` that the kernel needs, and the number of its code section.
pub fn extract(image: &[u8], symbol: &str) -> Result<(Cubin, SectionId)> {
    let file = File::parse(image)?;
    let is_entry = |id| file.name(id).is_ok_and(|name| name.strip_prefix(".text.") == Some(symbol));
    let (entry, _) =
        file.headers().find(|(id, section)| section.is_code() && is_entry(*id)).ok_or(Decline::NotFound)?;

    let mut dependents: BTreeMap<SectionId, Vec<SectionId>> = BTreeMap::new();
    let mut wanted = vec![0, entry, file.string_tables.section_names, file.string_tables.symbol_names];
    for (id, section) in file.headers().skip(1) {
        let structural = matches!(section.kind, elf::SHT_SYMTAB | SHT_CUDA_INFO);
        let has_prefix =
            |prefixes: &[&str]| file.name(id).is_ok_and(|name| prefixes.iter().any(|it| name.starts_with(it)));
        match section.owner() {
            _ if section.flags.contains(SHF_CUDA_PORTABLE) && has_prefix(&PORTABLE_SECTIONS) => {}
            Some(owner) if section.kind != elf::SHT_NOTE => dependents.entry(owner).or_default().push(id),
            _ if section.is_code() => {}
            _ if structural || has_prefix(&KEPT_PREFIXES) => wanted.push(id),
            _ if section.flags.contains(elf::SHF_ALLOC) && file.size(id)? != 0 => {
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
        wanted.extend(dependents.get(&id).into_iter().flatten());
        // Separately compiled functions have sections of their own, which relocations name.
        if section.owner().is_some_and(|owner| file.section_header(owner).is_ok_and(Section::is_code)) {
            for relocation in file.relocations(id)? {
                let callee = file.symbol(relocation.symbol)?.section;
                if file.section_header(callee).is_ok_and(Section::is_code) {
                    wanted.push(callee);
                }
            }
        }
        sections.insert(id, section);
    }

    let mut cubin =
        Cubin { header: file.header, string_tables: file.string_tables, sections, symbols: BTreeMap::new() };
    let referenced = referenced_symbols(&cubin);
    for (id, section) in file.symbol_sections()? {
        if section == 0 || cubin.sections.contains_key(&section) || referenced.contains(&id) {
            let symbol = file.symbol(id)?;
            // Drop the undefined functions that only other kernels call, or the driver would link
            // them for nothing.
            if id == 0 || section != 0 || referenced.contains(&id) || (!symbol.is_function() && !symbol.name.is_empty())
            {
                cubin.symbols.insert(id, symbol);
            }
        }
    }
    Ok((cubin, entry))
}

fn load(file: &File<'_>, id: SectionId) -> Result<Section> {
    let (header, size) = (file.section_header(id)?, file.size(id)?);
    if header.flags.contains(elf::SHF_WRITE) && size > MAX_INITIALIZER_BYTES {
        return Ok(Section { name: file.name(id)?.to_owned(), body: Body::Zeroes(size), ..header.clone() });
    }
    file.section(id)
}

/// The symbols that relocations and lists of external functions name.
fn referenced_symbols(cubin: &Cubin) -> BTreeSet<SymbolId> {
    let mut referenced = BTreeSet::new();
    for section in cubin.sections.values() {
        match &section.body {
            Body::Relocations(list) => referenced.extend(list.iter().map(|relocation| relocation.symbol)),
            Body::Attributes(list) => {
                let externs = list.iter().filter(|attribute| attribute.code == attribute::EXTERNS);
                referenced.extend(externs.flat_map(|attribute| &attribute.words));
            }
            _ => {}
        }
    }
    referenced
}
