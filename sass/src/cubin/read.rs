//! A whole cubin, read in place.

use std::ops::Range;

use super::{
    Attribute, Body, HEADER_SIZE, Relocation, SECTION_HEADER_SIZE, SEGMENT_HEADER_SIZE, SYMBOL_SIZE, Section,
    SectionId, Symbol, SymbolId, header, kind,
};
use crate::bytes::Bytes;
use crate::decline::{Decline, Result};

const CLASS_64_LITTLE_ENDIAN: [u8; 2] = [2, 1];
const EXECUTABLE: u16 = 2;
const MACHINE_CUDA: u16 = 190;
/// No real section asks for more, and padding to it takes memory.
const MAX_ALIGN: u64 = 1 << 16;

/// See [`crate::image::length`].
pub fn length<'a>(first: impl Fn(usize) -> &'a [u8]) -> Result<usize> {
    let head = Bytes(first(HEADER_SIZE), "ELF header");
    let table_end =
        |at, count, size: u64| head.u64(at)?.checked_add(size * u64::from(head.u16(count)?)).ok_or(head.damaged());
    let sections_end = table_end(header::SECTIONS_AT, header::SECTION_COUNT, SECTION_HEADER_SIZE)?;
    let segments_end = table_end(header::SEGMENTS_AT, header::SEGMENT_COUNT, SEGMENT_HEADER_SIZE)?;
    let headers = section_headers(first(sections_end as usize))?;
    let stored =
        headers.filter(|header| header.u32(4).is_ok_and(|kind| kind != kind::ZEROES && kind < kind::ATTRIBUTES));
    let ends = stored.filter_map(|header| header.u64(24).ok()?.checked_add(header.u64(32).ok()?));
    Ok(ends.fold(sections_end.max(segments_end), u64::max) as usize)
}

pub fn section_table_at(image: &[u8]) -> Result<usize> {
    Ok(Bytes(image, "ELF header").u64(header::SECTIONS_AT)? as usize)
}

/// Where the first code is.
pub fn code_at(image: &[u8]) -> Result<usize> {
    let sections = File::parse(image)?.sections.into_iter();
    Ok(sections.filter(|(section, ..)| section.is_code()).map(|(.., [at, _])| at as usize).min().unwrap_or(0))
}

/// See [`crate::image::kernels`].
pub fn kernels(image: &[u8]) -> Result<Vec<&str>> {
    let file = File::parse(image)?;
    // Only kernels have a bank of parameters.
    Ok(file.outlines().filter_map(|(id, _)| file.name(id).ok()?.strip_prefix(".nv.constant0.")).collect())
}

/// Where the code of all kernels but one is, in order. A section whose name cannot be read is no kernel's.
pub fn other_kernels(image: &[u8], symbol: &str) -> Result<Vec<Range<usize>>> {
    let file = File::parse(image)?;
    let name = |id, prefix| file.name(id).ok()?.strip_prefix(prefix);
    // Only kernels have a bank of parameters.
    let owners =
        file.outlines().filter(|(id, _)| name(*id, ".nv.constant0.").is_some()).filter_map(|(_, it)| it.owner());
    let others = owners.filter(|id| name(*id, ".text.").is_some_and(|name| name != symbol));
    let span = |(.., [at, size]): &(_, _, [u64; 2])| *at as usize..at.saturating_add(*size) as usize;
    let mut spans = others.map(|id| file.entry(id).map(span)).collect::<Result<Vec<_>>>()?;
    spans.sort_unstable_by_key(|span| span.start);
    Ok(spans)
}

fn section_headers(image: &[u8]) -> Result<impl Iterator<Item = Bytes<'_>>> {
    let file = Bytes(image, "section table");
    let size = u64::from(file.u16(header::SECTION_COUNT)?) * SECTION_HEADER_SIZE;
    let table = file.slice(file.u64(header::SECTIONS_AT)?, size)?;
    Ok(table.chunks_exact(SECTION_HEADER_SIZE as usize).map(|header| Bytes(header, "section header")))
}

pub struct File<'a> {
    image: Bytes<'a>,
    pub header: [u8; HEADER_SIZE],
    pub name_tables: [SectionId; 2],
    /// Without names and bodies, each with the offset of its name and the span of its bytes.
    sections: Vec<(Section, u32, [u64; 2])>,
    symbol_table: SectionId,
}

impl<'a> File<'a> {
    pub fn parse(image: &'a [u8]) -> Result<Self> {
        let file = Bytes(image, "ELF file");
        if !image.starts_with(&super::MAGIC)
            || file.array(4)? != CLASS_64_LITTLE_ENDIAN
            || file.u16(18)? != MACHINE_CUDA
        {
            return Err(file.damaged());
        }
        if file.u16(16)? != EXECUTABLE {
            return Err(Decline::Unsupported("its cubin was not linked before it was loaded"));
        }
        let parse_header = |header: Bytes<'_>| {
            let section = Section {
                name: String::new(),
                kind: header.u32(4)?,
                flags: header.u64(8)?,
                link: header.u32(40)?,
                info: header.u32(44)?,
                align: Some(header.u64(48)?).filter(|align| *align <= MAX_ALIGN).ok_or(header.damaged())?,
                entry_size: header.u64(56)?,
                body: Body::Table,
            };
            Ok((section, header.u32(0)?, [header.u64(24)?, header.u64(32)?]))
        };
        let sections = section_headers(image)?.map(parse_header).collect::<Result<Vec<_>>>()?;
        let symbol_table =
            sections.iter().position(|(section, ..)| section.kind == kind::SYMBOLS).ok_or(file.damaged())?;
        let name_tables = [file.u16(header::SECTION_NAMES)?.into(), sections[symbol_table].0.link];
        Ok(Self { image: file, header: file.array(0)?, name_tables, sections, symbol_table: symbol_table as SectionId })
    }

    /// The sections, without their names and bodies.
    pub fn outlines(&self) -> impl Iterator<Item = (SectionId, &Section)> {
        (0..).zip(self.sections.iter().map(|(section, ..)| section))
    }

    fn entry(&self, id: SectionId) -> Result<&(Section, u32, [u64; 2])> {
        self.sections.get(id as usize).ok_or(Decline::Damaged("section number"))
    }

    pub fn outline(&self, id: SectionId) -> Result<&Section> {
        Ok(&self.entry(id)?.0)
    }

    fn data(&self, id: SectionId, part: &'static str) -> Result<Bytes<'a>> {
        let [at, size] = self.entry(id)?.2;
        Ok(Bytes(self.image.slice(at, size)?, part))
    }

    pub fn name(&self, id: SectionId) -> Result<&'a str> {
        self.data(self.name_tables[0], "section names")?.text(self.entry(id)?.1)
    }

    pub fn section(&self, id: SectionId) -> Result<Section> {
        let (outline, _, [_, size]) = self.entry(id)?;
        let body = match outline.kind {
            _ if id == self.symbol_table || self.name_tables.contains(&id) => Body::Table,
            kind::ZEROES => Body::Zeroes(*size),
            kind::ATTRIBUTES => Body::Attributes(Attribute::parse(self.data(id, "attributes")?.0)?),
            kind::RELOCATIONS | kind::RELOCATIONS_WITH_ADDENDS => Body::Relocations(self.relocations(id)?),
            kind::CALL_GRAPH => {
                let data = self.data(id, "call graph")?;
                let edge = |at| Ok([data.u32(at)? as i32, data.u32(at + 4)? as i32]);
                Body::CallGraph((0..*size).step_by(8).map(edge).collect::<Result<_>>()?)
            }
            _ => Body::Bytes(self.data(id, "section")?.0.to_vec()),
        };
        Ok(Section { name: self.name(id)?.to_owned(), body, ..outline.clone() })
    }

    pub fn size(&self, id: SectionId) -> Result<u64> {
        Ok(self.entry(id)?.2[1])
    }

    /// Nothing if the section is of another kind.
    pub fn relocations(&self, id: SectionId) -> Result<Vec<Relocation>> {
        let size = match self.outline(id)?.kind {
            kind::RELOCATIONS => 16,
            kind::RELOCATIONS_WITH_ADDENDS => 24,
            _ => return Ok(Vec::new()),
        };
        let parse = |entry: &[u8]| {
            let entry = Bytes(entry, "relocation");
            let addend = (size == 24).then(|| entry.u64(16)).transpose()?.map(|addend| addend as i64);
            Ok(Relocation { offset: entry.u64(0)?, kind: entry.u32(8)?, symbol: entry.u32(12)?, addend })
        };
        self.data(id, "relocations")?.0.chunks(size).map(parse).collect()
    }

    /// The section that each symbol is in.
    pub fn symbol_sections(&self) -> Result<impl Iterator<Item = (SymbolId, SectionId)>> {
        let entries = self.data(self.symbol_table, "symbols")?.0.chunks_exact(SYMBOL_SIZE as usize);
        Ok((0..).zip(entries.map(|entry| u16::from_le_bytes([entry[6], entry[7]]).into())))
    }

    pub fn symbol(&self, id: SymbolId) -> Result<Symbol> {
        let table = self.data(self.symbol_table, "symbols")?;
        let entry = Bytes(table.slice(u64::from(id) * SYMBOL_SIZE, SYMBOL_SIZE)?, "symbol");
        Ok(Symbol {
            name: self.data(self.name_tables[1], "symbol names")?.text(entry.u32(0)?)?.to_owned(),
            info: entry.u8(4)?,
            other: entry.u8(5)?,
            section: entry.u16(6)?.into(),
            value: entry.u64(8)?,
            size: entry.u64(16)?,
        })
    }
}
