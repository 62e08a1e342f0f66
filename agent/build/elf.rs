//! Reads and writes the fields of a 64-bit, little-endian ELF file. The names are those of elf.h.

use std::ffi::CStr;
use std::ops::Range;

/// An offset in a structure, and a width.
pub type Field = (usize, usize);

const E_SHOFF: Field = (40, 8);
const E_SHNUM: Field = (60, 2);

const SECTION_BYTES: usize = 64;
const SH_TYPE: Field = (4, 4);
const SH_OFFSET: Field = (24, 8);
const SH_SIZE: Field = (32, 8);
const SH_LINK: Field = (40, 4);
pub const SH_INFO: Field = (44, 4);
pub const SHT_DYNAMIC: usize = 6;
const SHT_DYNSYM: usize = 11;
pub const SHT_GNU_VERNEED: usize = 0x6FFF_FFFE;
const SHT_GNU_VERSYM: usize = 0x6FFF_FFFF;

const SYMBOL_BYTES: usize = 24;
const ST_NAME: Field = (0, 4);
/// The symbol's type, with its binding in the upper four bits.
pub const ST_INFO: Field = (4, 1);
const ST_SHNDX: Field = (6, 2);
pub const ST_SIZE: Field = (16, 8);
pub const STB_WEAK: usize = 2;
pub const VERSYM: Field = (0, 2);

pub const DYNAMIC_ENTRY_BYTES: usize = 16;
pub const D_TAG: Field = (0, 8);
pub const D_VAL: Field = (8, 8);

pub struct Elf(pub Vec<u8>);

/// Offsets in the file.
pub struct Section {
    pub header: usize,
    pub bytes: Range<usize>,
    /// The start of the section that it links to, which for most holds their names.
    pub names: usize,
}

/// A dynamic symbol, by the offsets in the file of its entry, its version's index and its name.
pub struct Symbol {
    pub entry: usize,
    pub version: usize,
    pub name: usize,
    pub is_import: bool,
}

impl Elf {
    pub fn read(&self, structure: usize, (offset, width): Field) -> usize {
        self.0[structure + offset..][..width].iter().rfold(0, |value, byte| value << 8 | usize::from(*byte))
    }

    pub fn write(&mut self, structure: usize, (offset, width): Field, value: usize) {
        self.0[structure + offset..][..width].copy_from_slice(&(value as u64).to_le_bytes()[..width]);
    }

    pub fn text(&self, at: usize) -> &str {
        CStr::from_bytes_until_nul(&self.0[at..]).expect("a name ends").to_str().expect("a name is text")
    }

    pub fn section(&self, kind: usize) -> Section {
        let headers = || (self.read(0, E_SHOFF)..).step_by(SECTION_BYTES).take(self.read(0, E_SHNUM));
        let header = headers().find(|it| self.read(*it, SH_TYPE) == kind).expect("it is dynamic");
        let linked = headers().nth(self.read(header, SH_LINK)).expect("it links to a section");
        let start = self.read(header, SH_OFFSET);
        Section { header, bytes: start..start + self.read(header, SH_SIZE), names: self.read(linked, SH_OFFSET) }
    }

    /// The offsets of the dynamic section's entries with this tag.
    pub fn dynamic_entries(&self, tag: usize) -> Vec<usize> {
        let entries = self.section(SHT_DYNAMIC).bytes.step_by(DYNAMIC_ENTRY_BYTES);
        entries.filter(|entry| self.read(*entry, D_TAG) == tag).collect()
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        let (symbols, versions) = (self.section(SHT_DYNSYM), self.section(SHT_GNU_VERSYM));
        let symbol = |(entry, version)| Symbol {
            entry,
            version,
            name: symbols.names + self.read(entry, ST_NAME),
            is_import: self.read(entry, ST_SHNDX) == 0,
        };
        // The first entry is no symbol.
        symbols.bytes.clone().step_by(SYMBOL_BYTES).zip(versions.bytes.step_by(VERSYM.1)).skip(1).map(symbol).collect()
    }
}
