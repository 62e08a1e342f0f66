//! Writes a cubin in ptxas's order: the file header, the sections' contents, the section table, and
//! the program headers. Sections and symbols get consecutive numbers on the way.

use std::collections::BTreeMap;

use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as LE, U16, U32, U64, elf};

use super::{
    Attribute, Body, CallEdge, Cubin, FUNCTION_MASK, HEADER_SIZE, ProgramHeader, Section, SectionHeader, SectionId,
    SymbolEntry, SymbolId, target,
};
use crate::decline::{Decline, Result};

const TABLE_ALIGN: u64 = 8;
const SEGMENT_ALIGN: u64 = 8;

struct Segment {
    kind: elf::ProgramType,
    permissions: elf::ProgramFlags,
    offset: u64,
    file_size: u64,
    memory_size: u64,
}

impl Segment {
    fn header(&self) -> ProgramHeader {
        ProgramHeader {
            p_type: U32::new(LE, self.kind),
            p_flags: U32::new(LE, self.permissions),
            p_offset: U64::new(LE, self.offset),
            p_vaddr: U64::new(LE, 0),
            p_paddr: U64::new(LE, 0),
            p_filesz: U64::new(LE, self.file_size),
            p_memsz: U64::new(LE, self.memory_size),
            p_align: U64::new(LE, SEGMENT_ALIGN),
        }
    }
}

/// Maps the original numbers of sections and symbols to those in the written file.
struct Renumbering {
    sections: BTreeMap<SectionId, u32>,
    symbols: BTreeMap<SymbolId, u32>,
}

impl Renumbering {
    /// A section that is gone maps to the null section.
    fn section(&self, id: SectionId) -> u32 {
        self.sections.get(&id).copied().unwrap_or(0)
    }

    fn symbol(&self, id: SymbolId) -> Result<u32> {
        self.symbols.get(&id).copied().ok_or(Decline::Damaged("symbol number"))
    }

    /// `None` if the attribute names a symbol that is gone.
    fn attribute(&self, attribute: &Attribute) -> Option<Attribute> {
        let mut renumbered = attribute.clone();
        for symbol in &mut renumbered.words[..attribute.symbol_words()] {
            *symbol = self.symbol(*symbol).ok()?;
        }
        Some(renumbered)
    }
}

/// Appends a name to a string table, and returns its offset.
fn add_string(table: &mut Vec<u8>, name: &str) -> u32 {
    if name.is_empty() {
        return 0;
    }
    let offset = table.len() as u32;
    table.extend(name.bytes().chain([0]));
    offset
}

/// Pads `out` to a multiple of `align`, and returns its new length.
fn pad(out: &mut Vec<u8>, align: u64) -> u64 {
    out.resize(out.len().next_multiple_of(align.max(1) as usize), 0);
    out.len() as u64
}

impl Cubin {
    pub fn write(&self) -> Result<Vec<u8>> {
        let is_kept = |section: SectionId| section == 0 || self.sections.contains_key(&section);
        let symbols = || self.symbols.iter().filter(|(_, symbol)| is_kept(symbol.section));
        let numbers = Renumbering {
            sections: self.sections.keys().copied().zip(0..).collect(),
            symbols: symbols().map(|(id, _)| *id).zip(0..).collect(),
        };

        // Both string tables get the same contents.
        let (mut strings, mut symbol_table) = (vec![0], Vec::new());
        let section_names: Vec<_> = self.sections.values().map(|it| add_string(&mut strings, &it.name)).collect();
        for (_, symbol) in symbols() {
            symbol_table.push(SymbolEntry {
                st_name: U32::new(LE, add_string(&mut strings, &symbol.name)),
                st_info: symbol.info,
                st_other: symbol.other,
                st_shndx: U16::new(LE, elf::SymbolSection(numbers.section(symbol.section) as u16)),
                st_value: U64::new(LE, symbol.value),
                st_size: U64::new(LE, symbol.size),
            });
        }

        let (mut out, mut section_table, mut segments) = (vec![0; HEADER_SIZE], Vec::new(), Vec::new());
        for ((id, section), name) in self.sections.iter().zip(section_names) {
            let offset = if *id == 0 { 0 } else { pad(&mut out, section.align) };
            let start = out.len();
            match &section.body {
                Body::Table if section.kind == elf::SHT_SYMTAB => out.extend(bytes_of_slice(&symbol_table)),
                Body::Table => out.extend(&strings),
                body => write_body(body, &numbers, &mut out)?,
            }
            let file_size = (out.len() - start) as u64;
            let size = if let Body::Zeroes(size) = section.body { size } else { file_size };
            if section.flags.contains(elf::SHF_ALLOC) {
                add_to_segment(&mut segments, section, offset, file_size, size);
            }
            let info = match section.kind {
                // The number of the first symbol that is not local.
                elf::SHT_SYMTAB => numbers.symbols.range(..section.info).count() as u32,
                _ if section.is_code() => numbers.symbol(section.function())? | section.info & !FUNCTION_MASK,
                _ => section.owner().map_or(section.info, |owner| numbers.section(owner)),
            };
            section_table.push(SectionHeader {
                sh_name: U32::new(LE, name),
                sh_type: U32::new(LE, section.kind),
                sh_flags: U64::new(LE, section.flags),
                sh_addr: U64::new(LE, 0),
                sh_offset: U64::new(LE, offset),
                sh_size: U64::new(LE, size),
                sh_link: U32::new(LE, numbers.section(section.link)),
                sh_info: U32::new(LE, info),
                sh_addralign: U64::new(LE, section.align),
                sh_entsize: U64::new(LE, section.entry_size),
            });
        }

        let mut header = self.header;
        header.e_shoff.set(LE, pad(&mut out, TABLE_ALIGN));
        header.e_shnum.set(LE, section_table.len() as u16);
        header.e_shstrndx.set(LE, elf::SymbolSection(numbers.section(self.string_tables.section_names) as u16));
        out.extend(bytes_of_slice(&section_table));

        let program_headers = program_headers(&segments, out.len() as u64);
        header.e_phoff.set(LE, out.len() as u64);
        header.e_phnum.set(LE, program_headers.len() as u16);
        out.extend(bytes_of_slice(&program_headers));

        target::renumber_target_note(&mut header, |id| numbers.section(id));
        out[..HEADER_SIZE].copy_from_slice(bytes_of(&header));
        Ok(out)
    }
}

/// The table of program headers, to be written at `offset`. Its first two entries cover the table
/// itself.
fn program_headers(segments: &[Segment], offset: u64) -> Vec<ProgramHeader> {
    let size = ((segments.len() + 2) * size_of::<ProgramHeader>()) as u64;
    let table = |kind| Segment { kind, permissions: elf::PF_R, offset, file_size: size, memory_size: size };
    [table(elf::PT_PHDR), table(elf::PT_LOAD)].iter().chain(segments).map(Segment::header).collect()
}

/// Leaves out the attributes and the calls that name a symbol which is gone.
fn write_body(body: &Body, numbers: &Renumbering, out: &mut Vec<u8>) -> Result<()> {
    match body {
        Body::Bytes(bytes) => out.extend(bytes),
        Body::Attributes(list) => {
            for attribute in list.iter().filter_map(|attribute| numbers.attribute(attribute)) {
                attribute.write(out);
            }
        }
        Body::Relocations(list) => {
            for relocation in list {
                let r_info =
                    elf::Rel64::r_info(LE, numbers.symbol(relocation.symbol)?, elf::RelocationType(relocation.kind));
                out.extend(bytes_of(&elf::Rel64 { r_offset: U64::new(LE, relocation.offset), r_info }));
                if let Some(addend) = relocation.addend {
                    out.extend(addend.to_le_bytes());
                }
            }
        }
        Body::CallGraph(edges) => write_call_graph(edges, numbers, out),
        Body::Zeroes(_) | Body::Table => {}
    }
    Ok(())
}

/// Keeps all markers, but only the list of direct calls. The other lists are for the linker.
fn write_call_graph(edges: &[CallEdge], numbers: &Renumbering, out: &mut Vec<u8>) {
    const DIRECT_CALLS_MARKER: i32 = -1;
    let mut write = |caller: u32, callee: u32| out.extend([caller, callee].map(u32::to_le_bytes).as_flattened());
    let mut in_direct_calls = true;
    for &CallEdge { caller, callee } in edges {
        if caller == 0 && callee < 0 {
            in_direct_calls = callee == DIRECT_CALLS_MARKER;
            write(0, callee as u32);
        } else if in_direct_calls
            && let (Ok(caller), Ok(callee)) = (numbers.symbol(caller as u32), numbers.symbol(callee as u32))
        {
            write(caller, callee);
        }
    }
}

/// Adjacent sections with the same permissions share a segment.
fn add_to_segment(segments: &mut Vec<Segment>, section: &Section, offset: u64, file_size: u64, memory_size: u64) {
    let permissions = if section.is_code() {
        elf::PF_R | elf::PF_X
    } else if section.flags.contains(elf::SHF_WRITE) {
        elf::PF_R | elf::PF_W
    } else {
        elf::PF_R
    };
    match segments.last_mut() {
        Some(last) if last.permissions == permissions => {
            last.file_size = offset + file_size - last.offset;
            last.memory_size = last.file_size.max(last.memory_size.saturating_add(memory_size));
        }
        _ => segments.push(Segment { kind: elf::PT_LOAD, permissions, offset, file_size, memory_size }),
    }
}
