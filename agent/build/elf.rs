//! Finds the structures of a 64-bit, little-endian ELF file, to be edited in place. `object` defines them.

use std::ffi::CStr;
use std::ops::Range;

use object::elf::{self, DynamicTag, SectionType};
use object::read::elf::FileHeader;
use object::{LittleEndian, Pod, pod};

pub const LE: LittleEndian = LittleEndian;

pub type Dyn = elf::Dyn64<LittleEndian>;
pub type SectionHeader = elf::SectionHeader64<LittleEndian>;
pub type Sym = elf::Sym64<LittleEndian>;
pub type Versym = elf::Versym<LittleEndian>;

pub struct Elf(pub Vec<u8>);

/// Offsets in the file.
pub struct Section {
    pub header: usize,
    pub bytes: Range<usize>,
    /// The start of the section that it links to, which for most holds their names.
    pub names: usize,
}

/// A dynamic symbol, by the offsets in the file of its [`Sym`], its [`Versym`] and its name.
pub struct Symbol {
    pub entry: usize,
    pub version: usize,
    pub name: usize,
    pub is_import: bool,
}

impl Elf {
    pub fn get<T: Pod>(&self, at: usize) -> &T {
        pod::from_bytes(&self.0[at..]).expect("the structure is inside the file").0
    }

    pub fn get_mut<T: Pod>(&mut self, at: usize) -> &mut T {
        pod::from_bytes_mut(&mut self.0[at..]).expect("the structure is inside the file").0
    }

    pub fn text(&self, at: usize) -> &str {
        CStr::from_bytes_until_nul(&self.0[at..]).expect("a name ends").to_str().expect("a name is text")
    }

    pub fn section(&self, kind: SectionType) -> Section {
        let file = elf::FileHeader64::<LittleEndian>::parse(&*self.0).expect("the library is a 64-bit ELF file");
        let headers = file.section_headers(LE, &*self.0).expect("the library has sections");
        let index = headers.iter().position(|it| it.sh_type.get(LE) == kind).expect("the library is dynamic");
        let header = &headers[index];
        let start = header.sh_offset.get(LE) as usize;
        Section {
            header: file.e_shoff.get(LE) as usize + index * size_of::<SectionHeader>(),
            bytes: start..start + header.sh_size.get(LE) as usize,
            names: headers[header.sh_link.get(LE) as usize].sh_offset.get(LE) as usize,
        }
    }

    /// The offsets of the dynamic section's entries with this tag.
    pub fn dynamic_entries(&self, tag: DynamicTag) -> Vec<usize> {
        let entries = self.section(elf::SHT_DYNAMIC).bytes.step_by(size_of::<Dyn>());
        entries.filter(|entry| self.get::<Dyn>(*entry).d_tag.get(LE) == tag).collect()
    }

    pub fn symbols(&self) -> Vec<Symbol> {
        let symbols = self.section(elf::SHT_DYNSYM);
        let versions = self.section(elf::SHT_GNU_VERSYM).bytes.step_by(size_of::<Versym>());
        let symbol = |(entry, version)| {
            let Sym { st_name, st_shndx, .. } = self.get(entry);
            let name = symbols.names + st_name.get(LE) as usize;
            Symbol { entry, version, name, is_import: st_shndx.get(LE) == elf::SHN_UNDEF }
        };
        // The first entry is no symbol.
        symbols.bytes.clone().step_by(size_of::<Sym>()).zip(versions).skip(1).map(symbol).collect()
    }
}
