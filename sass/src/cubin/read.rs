//! Reads a whole cubin in place. A section or a symbol is copied only when it is asked for.

use std::ops::Range;

use object::{LittleEndian as LE, elf};

use super::{
    Attribute, Body, CallEdge, FileHeader, HEADER_SIZE, ProgramHeader, Relocation, SHT_CUDA_CALLGRAPH, SHT_CUDA_INFO,
    Section, SectionHeader, SectionId, StringTables, Symbol, SymbolEntry, SymbolId,
};
use crate::bytes::Bytes;
use crate::decline::{Decline, Result};

/// No real section asks for a larger alignment, and padding to one would take memory.
const MAX_ALIGN: u64 = 1 << 16;
/// The section of a kernel's parameters has this name, followed by the kernel's. Device functions
/// have no such section.
const PARAMETER_BANK_PREFIX: &str = ".nv.constant0.";

/// The length of a cubin: the end of its last table or section. `prefix(n)` returns its first `n`
/// bytes, and is never asked for bytes beyond the end of an intact cubin.
pub fn length<'a>(prefix: impl Fn(usize) -> &'a [u8]) -> Result<usize> {
    let bytes = Bytes::new(prefix(HEADER_SIZE), "ELF header");
    let header: &FileHeader = bytes.record(0)?;
    let table_end = |offset: u64, count: u16, entry_size: usize| {
        offset.checked_add(u64::from(count) * entry_size as u64).ok_or(bytes.damaged())
    };
    let sections_end = table_end(header.e_shoff.get(LE), header.e_shnum.get(LE), size_of::<SectionHeader>())?;
    let segments_end = table_end(header.e_phoff.get(LE), header.e_phnum.get(LE), size_of::<ProgramHeader>())?;
    let in_file = section_headers(prefix(sections_end as usize))?.iter().filter(|section| {
        let kind = section.sh_type.get(LE);
        kind != elf::SHT_NOBITS && kind.0 < elf::SHT_LOPROC
    });
    let ends = in_file.filter_map(|section| section.sh_offset.get(LE).checked_add(section.sh_size.get(LE)));
    Ok(ends.fold(sections_end.max(segments_end), u64::max) as usize)
}

pub fn section_table_offset(image: &[u8]) -> Result<usize> {
    Ok(Bytes::new(image, "ELF header").record::<FileHeader>(0)?.e_shoff.get(LE) as usize)
}

/// The file offset of the first code section.
pub fn first_code_offset(image: &[u8]) -> Result<usize> {
    let entries = File::parse(image)?.entries.into_iter();
    Ok(entries.filter(|entry| entry.header.is_code()).map(|entry| entry.offset as usize).min().unwrap_or(0))
}

/// The symbols of all kernels.
pub fn kernels(image: &[u8]) -> Result<Vec<&str>> {
    let file = File::parse(image)?;
    Ok(file.headers().filter_map(|(id, _)| file.name(id).ok()?.strip_prefix(PARAMETER_BANK_PREFIX)).collect())
}

/// The file ranges of the code of all kernels but `symbol`, in order. A section whose name cannot
/// be read is left out.
pub fn other_kernels(image: &[u8], symbol: &str) -> Result<Vec<Range<usize>>> {
    let file = File::parse(image)?;
    let name = |id, prefix| file.name(id).ok()?.strip_prefix(prefix);
    let banks = file.headers().filter(|(id, _)| name(*id, PARAMETER_BANK_PREFIX).is_some());
    let kernels = banks.filter_map(|(_, bank)| bank.owner());
    let others = kernels.filter(|id| name(*id, ".text.").is_some_and(|name| name != symbol));
    let range = |entry: &SectionEntry| entry.offset as usize..entry.offset.saturating_add(entry.size) as usize;
    let mut ranges = others.map(|id| file.entry(id).map(range)).collect::<Result<Vec<_>>>()?;
    ranges.sort_unstable_by_key(|range| range.start);
    Ok(ranges)
}

fn section_headers(image: &[u8]) -> Result<&[SectionHeader]> {
    let bytes = Bytes::new(image, "section table");
    let header: &FileHeader = bytes.record(0)?;
    bytes.records(header.e_shoff.get(LE), header.e_shnum.get(LE).into())
}

/// An entry of the section table.
struct SectionEntry {
    /// The section, without its name and its body.
    header: Section,
    name_offset: u32,
    /// Where its bytes are in the file.
    offset: u64,
    size: u64,
}

impl SectionEntry {
    fn parse(raw: &SectionHeader) -> Result<Self> {
        let align = raw.sh_addralign.get(LE);
        if align > MAX_ALIGN {
            return Err(Decline::Damaged("section header"));
        }
        let header = Section {
            name: String::new(),
            kind: raw.sh_type.get(LE),
            flags: raw.sh_flags.get(LE),
            link: raw.sh_link.get(LE),
            info: raw.sh_info.get(LE),
            align,
            entry_size: raw.sh_entsize.get(LE),
            body: Body::Table,
        };
        Ok(Self { header, name_offset: raw.sh_name.get(LE), offset: raw.sh_offset.get(LE), size: raw.sh_size.get(LE) })
    }
}

pub struct File<'a> {
    image: Bytes<'a>,
    pub header: FileHeader,
    pub string_tables: StringTables,
    entries: Vec<SectionEntry>,
    symbol_table: SectionId,
}

impl<'a> File<'a> {
    pub fn parse(image: &'a [u8]) -> Result<Self> {
        let image = Bytes::new(image, "ELF file");
        let header: FileHeader = *image.record(0)?;
        let is_cubin = header.e_ident.magic == elf::ELFMAG
            && header.e_ident.class == elf::ELFCLASS64
            && header.e_ident.data == elf::ELFDATA2LSB
            && header.e_machine.get(LE) == elf::EM_CUDA;
        if !is_cubin {
            return Err(image.damaged());
        }
        if header.e_type.get(LE) != elf::ET_EXEC {
            return Err(Decline::Unsupported("its cubin was not linked before it was loaded"));
        }
        let entries = section_headers(image.data)?.iter().map(SectionEntry::parse).collect::<Result<Vec<_>>>()?;
        let symbol_table = entries.iter().position(|it| it.header.kind == elf::SHT_SYMTAB).ok_or(image.damaged())?;
        let string_tables = StringTables {
            section_names: header.e_shstrndx.get(LE).0.into(),
            symbol_names: entries[symbol_table].header.link,
        };
        Ok(Self { image, header, string_tables, entries, symbol_table: symbol_table as SectionId })
    }

    /// All sections, without their names and bodies.
    pub fn headers(&self) -> impl Iterator<Item = (SectionId, &Section)> {
        (0..).zip(self.entries.iter().map(|entry| &entry.header))
    }

    fn entry(&self, id: SectionId) -> Result<&SectionEntry> {
        self.entries.get(id as usize).ok_or(Decline::Damaged("section number"))
    }

    /// One section, without its name and its body.
    pub fn section_header(&self, id: SectionId) -> Result<&Section> {
        Ok(&self.entry(id)?.header)
    }

    fn data(&self, id: SectionId, part: &'static str) -> Result<Bytes<'a>> {
        let entry = self.entry(id)?;
        Ok(Bytes::new(self.image.slice(entry.offset, entry.size)?, part))
    }

    pub fn name(&self, id: SectionId) -> Result<&'a str> {
        self.data(self.string_tables.section_names, "section names")?.c_str(self.entry(id)?.name_offset)
    }

    pub fn section(&self, id: SectionId) -> Result<Section> {
        let SectionEntry { header, size, .. } = self.entry(id)?;
        let tables = [self.symbol_table, self.string_tables.section_names, self.string_tables.symbol_names];
        let body = match header.kind {
            _ if tables.contains(&id) => Body::Table,
            elf::SHT_NOBITS => Body::Zeroes(*size),
            SHT_CUDA_INFO => Body::Attributes(Attribute::parse(self.data(id, "attributes")?.data)?),
            elf::SHT_REL | elf::SHT_RELA => Body::Relocations(self.relocations(id)?),
            SHT_CUDA_CALLGRAPH => {
                let data = self.data(id, "call graph")?;
                let edge = |at| Ok(CallEdge { caller: data.u32(at)? as i32, callee: data.u32(at + 4)? as i32 });
                Body::CallGraph((0..*size).step_by(8).map(edge).collect::<Result<_>>()?)
            }
            _ => Body::Bytes(self.data(id, "section")?.data.to_vec()),
        };
        Ok(Section { name: self.name(id)?.to_owned(), body, ..header.clone() })
    }

    pub fn size(&self, id: SectionId) -> Result<u64> {
        Ok(self.entry(id)?.size)
    }

    /// The entries of a relocation section. Any other kind of section has none.
    pub fn relocations(&self, id: SectionId) -> Result<Vec<Relocation>> {
        let (entry_size, has_addends) = match self.section_header(id)?.kind {
            elf::SHT_REL => (size_of::<elf::Rel64<LE>>(), false),
            elf::SHT_RELA => (size_of::<elf::Rela64<LE>>(), true),
            _ => return Ok(Vec::new()),
        };
        let parse = |entry: &[u8]| {
            let entry = Bytes::new(entry, "relocation");
            // An entry with an addend starts with the fields of one without.
            let rel: &elf::Rel64<LE> = entry.record(0)?;
            let addend = if has_addends { Some(entry.record::<elf::Rela64<LE>>(0)?.r_addend.get(LE)) } else { None };
            Ok(Relocation { offset: rel.r_offset.get(LE), kind: rel.r_type(LE).0, symbol: rel.r_sym(LE), addend })
        };
        self.data(id, "relocations")?.data.chunks(entry_size).map(parse).collect()
    }

    /// Each symbol, with the section that defines it.
    pub fn symbol_sections(&self) -> Result<impl Iterator<Item = (SymbolId, SectionId)>> {
        let table = self.data(self.symbol_table, "symbols")?;
        let entries: &[SymbolEntry] = table.records(0, table.data.len() / size_of::<SymbolEntry>())?;
        Ok((0..).zip(entries.iter().map(|entry| entry.st_shndx.get(LE).0.into())))
    }

    pub fn symbol(&self, id: SymbolId) -> Result<Symbol> {
        let offset = u64::from(id) * size_of::<SymbolEntry>() as u64;
        let entry: &SymbolEntry = self.data(self.symbol_table, "symbols")?.record(offset)?;
        Ok(Symbol {
            name: self.data(self.string_tables.symbol_names, "symbol names")?.c_str(entry.st_name.get(LE))?.to_owned(),
            info: entry.st_info,
            other: entry.st_other,
            section: entry.st_shndx.get(LE).0.into(),
            value: entry.st_value.get(LE),
            size: entry.st_size.get(LE),
        })
    }
}
