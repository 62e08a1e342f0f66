//! Cubins: the ELF files that hold CUDA machine code.
//!
//! A [`Cubin`] holds some of a file's sections and symbols under their original numbers. They are
//! renumbered only when it is written, so removing a part needs no other references to be fixed.
//!
//! The headers' layouts and constants are the `object` crate's. Its reader and its builder are not
//! used: a cubin may be only partly decompressed when it is read, and NVIDIA's sections hold symbol
//! numbers that a general ELF writer would not renumber.

pub mod attribute;
mod extract;
mod read;
mod target;
mod write;

use std::collections::BTreeMap;

use object::{LittleEndian, elf};

pub use attribute::Attribute;
pub use extract::extract;
pub use read::{first_code_offset, kernels, length, other_kernels, section_table_offset};
pub use target::built_for;

type FileHeader = elf::FileHeader64<LittleEndian>;
type SectionHeader = elf::SectionHeader64<LittleEndian>;
type ProgramHeader = elf::ProgramHeader64<LittleEndian>;
type SymbolEntry = elf::Sym64<LittleEndian>;

pub const MAGIC: [u8; 4] = elf::ELFMAG;
pub const HEADER_SIZE: usize = size_of::<FileHeader>();

/// The type of the `.nv.info` sections, which hold attributes.
const SHT_CUDA_INFO: elf::SectionType = elf::SectionType(elf::SHT_LOPROC);
const SHT_CUDA_CALLGRAPH: elf::SectionType = elf::SectionType(elf::SHT_LOPROC + 1);
/// Marks the sections of the kernels' portable form, which target.rs describes.
const SHF_CUDA_PORTABLE: elf::SectionFlags = elf::SectionFlags(0x1000_0000);

/// The bits of a code section's `sh_info` that hold the number of its function's symbol. Old files
/// keep the register count in the bits above.
const FUNCTION_MASK: u32 = 0xFF_FFFF;

/// Types of relocation.
pub mod relocation {
    pub const ADDRESS: u32 = 2;
    pub const GENERIC_ADDRESS: u32 = 4;
    /// Half of an address, in an instruction's immediate.
    pub const LOW_HALF: u32 = 0x38;
    pub const HIGH_HALF: u32 = 0x39;
    pub const CALL_TARGET: u32 = 0x4b;
    /// `CALL_TARGET` on architectures before Hopper.
    pub const OLD_CALL_TARGET: u32 = 0x3a;
}

pub type SectionId = u32;
pub type SymbolId = u32;

#[derive(Clone, Debug)]
pub struct Cubin {
    header: FileHeader,
    string_tables: StringTables,
    pub sections: BTreeMap<SectionId, Section>,
    pub symbols: BTreeMap<SymbolId, Symbol>,
}

#[derive(Clone, Copy, Debug)]
struct StringTables {
    section_names: SectionId,
    symbol_names: SectionId,
}

#[derive(Clone, Debug)]
pub struct Section {
    pub name: String,
    kind: elf::SectionType,
    flags: elf::SectionFlags,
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
    CallGraph(Vec<CallEdge>),
    /// The symbol table or a string table. Their contents are generated when the file is written.
    Table,
}

/// Two symbol numbers. A caller of zero with a negative callee is a marker that starts a list.
#[derive(Clone, Copy, Debug)]
pub struct CallEdge {
    caller: i32,
    callee: i32,
}

#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    info: elf::SymbolInfo,
    other: elf::SymbolOther,
    /// Zero for an undefined symbol, which the driver resolves.
    pub section: SectionId,
    pub value: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    pub offset: u64,
    pub kind: u32,
    pub symbol: SymbolId,
    /// `None` in a REL section, where the relocated bytes hold the addend.
    pub addend: Option<i64>,
}

impl Symbol {
    pub fn is_function(&self) -> bool {
        self.info.st_type() == elf::STT_FUNC
    }

    pub fn is_variable(&self) -> bool {
        self.info.st_type() == elf::STT_OBJECT && self.section != 0
    }
}

impl Section {
    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_EXECINSTR)
    }

    /// The section that this one belongs to, as relocations, attributes and a parameter bank belong
    /// to a code section.
    pub fn owner(&self) -> Option<SectionId> {
        let info_is_section = matches!(self.kind, elf::SHT_REL | elf::SHT_RELA | SHT_CUDA_INFO)
            || self.flags.intersects(elf::SHF_INFO_LINK | elf::SHF_ALLOC);
        if info_is_section && self.info != 0 && !self.is_code() { Some(self.info) } else { None }
    }

    /// The symbol of a code section's function.
    pub fn function(&self) -> SymbolId {
        self.info & FUNCTION_MASK
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.body {
            Body::Bytes(bytes) => bytes,
            _ => &[],
        }
    }

    /// Updates the register count, if this file keeps one in the section's header.
    pub fn set_registers(&mut self, count: u32) {
        if self.info > FUNCTION_MASK {
            self.info = self.function() | count << FUNCTION_MASK.count_ones();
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

    /// The `STT_SECTION` symbol of a section. Adds one if there is none.
    pub fn section_symbol(&mut self, section: SectionId) -> SymbolId {
        let info = elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_SECTION);
        let found = self.symbols.iter().find(|(_, symbol)| symbol.section == section && symbol.info == info);
        if let Some((id, _)) = found {
            return *id;
        }
        let id = self.symbols.last_key_value().map_or(0, |(last, _)| last + 1);
        let name = self.sections.get(&section).map(|section| section.name.clone()).unwrap_or_default();
        self.symbols.insert(id, Symbol { name, info, other: elf::SymbolOther(0), section, value: 0, size: 0 });
        id
    }

    /// Removes a section, the sections that belong to it, and the symbols of all those.
    pub fn remove(&mut self, id: SectionId) {
        self.sections.retain(|number, section| *number != id && section.owner() != Some(id));
        self.symbols.retain(|_, symbol| symbol.section == 0 || self.sections.contains_key(&symbol.section));
    }
}
