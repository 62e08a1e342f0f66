//! The ELF file around the code.
//!
//! A [`Cubin`] holds some of a file's sections and symbols under their original numbers, which
//! are renumbered only when it is written. So taking a part out needs no more than removing it.

pub mod attribute;
mod cut;
mod read;
mod target;
mod write;

use std::collections::BTreeMap;

pub use attribute::Attribute;
pub use cut::cut;
pub use read::{code_at, kernels, length, other_kernels, section_table_at};
pub use target::built_for;

pub const MAGIC: [u8; 4] = *b"\x7fELF";
pub const HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: u64 = 64;
const SEGMENT_HEADER_SIZE: u64 = 56;
const SYMBOL_SIZE: u64 = 24;

/// Offsets in the file's header.
mod header {
    pub const ABI_VERSION: usize = 8;
    /// The compute capability is the first byte of the flags or, from version 8 on, the second.
    pub const FLAGS: usize = 0x30;
    /// From version 8 on, the top byte of the flags is the number of the section that names the target.
    pub const TARGET_NOTE: usize = 0x33;
    pub const SEGMENTS_AT: u64 = 0x20;
    pub const SECTIONS_AT: u64 = 0x28;
    pub const SEGMENT_COUNT: u64 = 0x38;
    pub const SECTION_COUNT: u64 = 0x3c;
    pub const SECTION_NAMES: u64 = 0x3e;
}

/// Types of section.
mod kind {
    pub const SYMBOLS: u32 = 2;
    pub const RELOCATIONS_WITH_ADDENDS: u32 = 4;
    pub const NOTE: u32 = 7;
    pub const ZEROES: u32 = 8;
    pub const RELOCATIONS: u32 = 9;
    pub const ATTRIBUTES: u32 = 0x7000_0000;
    pub const CALL_GRAPH: u32 = 0x7000_0001;
}

/// Flags of a section.
mod flag {
    pub const WRITABLE: u64 = 1;
    pub const LOADED: u64 = 2;
    pub const CODE: u64 = 4;
    /// Its `info` is the number of the section that it belongs to.
    pub const BELONGS: u64 = 0x40;
    /// It is part of the kernels' portable form.
    pub const PORTABLE: u64 = 0x1000_0000;
}

/// In a code section's `info`, the bits that number its function. Old files keep the register
/// count above them.
const FUNCTION_BITS: u32 = 0xFF_FFFF;

/// Types of relocation.
pub mod relocation {
    pub const ADDRESS: u32 = 2;
    pub const GENERIC_ADDRESS: u32 = 4;
    /// Half of an address, in an instruction's immediate.
    pub const LOW_HALF: u32 = 0x38;
    pub const HIGH_HALF: u32 = 0x39;
    pub const CALL_TARGET: u32 = 0x4b;
    /// The same before Hopper.
    pub const OLD_CALL_TARGET: u32 = 0x3a;
}

pub type SectionId = u32;
pub type SymbolId = u32;

#[derive(Clone, Debug)]
pub struct Cubin {
    header: [u8; HEADER_SIZE],
    /// The sections that hold the sections' names and the symbols' names.
    name_tables: [SectionId; 2],
    pub sections: BTreeMap<SectionId, Section>,
    pub symbols: BTreeMap<SymbolId, Symbol>,
}

#[derive(Clone, Debug)]
pub struct Section {
    pub name: String,
    kind: u32,
    flags: u64,
    link: u32,
    info: u32,
    align: u64,
    entry_size: u64,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Bytes(Vec<u8>),
    Zeroes(u64),
    Attributes(Vec<Attribute>),
    Relocations(Vec<Relocation>),
    /// Callers and callees, and between them markers with a negative number.
    CallGraph(Vec<[i32; 2]>),
    /// Symbols and names, which are made when the file is written.
    Table,
}

#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    info: u8,
    other: u8,
    /// Zero if the driver supplies it.
    pub section: SectionId,
    pub value: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    pub symbol: SymbolId,
    /// `None` where the bytes in place are the addend.
    pub addend: Option<i64>,
}

impl Symbol {
    const OBJECT: u8 = 1;
    const FUNCTION: u8 = 2;
    const SECTION: u8 = 3;

    pub fn is_function(&self) -> bool {
        self.info & 0xF == Self::FUNCTION
    }

    pub fn is_variable(&self) -> bool {
        self.info & 0xF == Self::OBJECT && self.section != 0
    }
}

impl Section {
    pub fn is_code(&self) -> bool {
        self.flags & flag::CODE != 0
    }

    /// The section that this one describes or serves.
    pub fn owner(&self) -> Option<SectionId> {
        let relocates = matches!(self.kind, kind::RELOCATIONS | kind::RELOCATIONS_WITH_ADDENDS);
        let serves = self.flags & flag::BELONGS != 0 || self.kind == kind::ATTRIBUTES || self.flags & flag::LOADED != 0;
        Some(self.info).filter(|owner| *owner != 0 && !self.is_code() && (relocates || serves))
    }

    /// The symbol of a code section's function.
    pub fn function(&self) -> SymbolId {
        self.info & FUNCTION_BITS
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    pub fn set_registers(&mut self, count: u32) {
        if self.info > FUNCTION_BITS {
            self.info = self.function() | count << FUNCTION_BITS.count_ones();
        }
    }
}

impl Cubin {
    pub fn section_named(&self, name: &str) -> Option<SectionId> {
        self.sections.iter().find(|(_, section)| section.name == name).map(|(id, _)| *id)
    }

    /// The attributes of a code section or, with `None`, of the whole file.
    pub fn attributes(&self, owner: Option<SectionId>) -> &[Attribute] {
        let mut sections = self.sections.values().filter(|section| section.owner() == owner);
        sections
            .find_map(|section| if let Body::Attributes(list) = &section.body { Some(&list[..]) } else { None })
            .unwrap_or(&[])
    }

    pub fn attributes_mut(&mut self, owner: Option<SectionId>) -> Option<&mut Vec<Attribute>> {
        let mut sections = self.sections.values_mut().filter(|section| section.owner() == owner);
        sections.find_map(|section| if let Body::Attributes(list) = &mut section.body { Some(list) } else { None })
    }

    /// The relocations of a section.
    pub fn relocations(&self, owner: SectionId) -> impl Iterator<Item = &Relocation> {
        let sections = self.sections.values().filter(move |section| section.owner() == Some(owner));
        sections.flat_map(|section| if let Body::Relocations(list) = &section.body { &list[..] } else { &[] })
    }

    pub fn relocations_mut(&mut self, owner: SectionId) -> impl Iterator<Item = &mut Vec<Relocation>> {
        let sections = self.sections.values_mut().filter(move |section| section.owner() == Some(owner));
        sections.filter_map(|section| if let Body::Relocations(list) = &mut section.body { Some(list) } else { None })
    }

    /// The symbol that stands for a whole section, which is added if there is none.
    pub fn section_symbol(&mut self, section: SectionId) -> SymbolId {
        let found = self.symbols.iter().find(|(_, symbol)| symbol.section == section && symbol.info == Symbol::SECTION);
        if let Some((id, _)) = found {
            return *id;
        }
        let id = self.symbols.last_key_value().map_or(0, |(last, _)| last + 1);
        let name = self.sections.get(&section).map(|section| section.name.clone()).unwrap_or_default();
        self.symbols.insert(id, Symbol { name, info: Symbol::SECTION, other: 0, section, value: 0, size: 0 });
        id
    }

    /// Takes out a section, with its symbols and the sections that serve it.
    pub fn remove(&mut self, id: SectionId) {
        self.sections.retain(|number, section| *number != id && section.owner() != Some(id));
        self.symbols.retain(|_, symbol| symbol.section == 0 || self.sections.contains_key(&symbol.section));
    }
}
