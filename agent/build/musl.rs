//! Edits the library's dynamic tables so that musl loads it, and finds nothing in it but `dlsym`.
//!
//! Every child inherits LD_PRELOAD, and musl refuses to start a program if a preloaded library
//! needs anything that is missing. glibc binds the edited library as it would have before. Linkers
//! differ in their options, and have none for most of this.

use std::ffi::CStr;
use std::ops::Range;

/// Types of section.
const DYNAMIC: usize = 6;
const SYMBOLS: usize = 11;
const VERSIONS: usize = 0x6FFF_FFFF;

const NEEDED: usize = 1;
/// In a symbol's `info`: the bits of its type, and above them a binding.
const TYPE: u8 = 0xF;
const WEAK: u8 = 2 << 4;
/// In the upper byte of a symbol's version.
const HIDDEN: u8 = 0x80;

/// An offset in a structure, and a width.
type Field = (usize, usize);

const SECTIONS_START: Field = (40, 8);
const SECTION_COUNT: Field = (60, 2);
const SECTION_BYTES: usize = 64;
const SECTION_TYPE: Field = (4, 4);
const SECTION_START: Field = (24, 8);
const SECTION_SIZE: Field = (32, 8);
const SECTION_NAMES: Field = (40, 4);
const SYMBOL_BYTES: usize = 24;
const SYMBOL_NAME: Field = (0, 4);
const SYMBOL_INFO: usize = 4;
const SYMBOL_SECTION: Field = (6, 2);
const ENTRY_BYTES: usize = 16;
const ENTRY_TAG: Field = (0, 8);
const ENTRY_VALUE: Field = (8, 8);

pub fn make_loadable(library: &mut [u8]) {
    let before = Elf(library.to_vec());
    forget_the_loader(&before, library);
    edit_symbols(&before, library);
}

/// musl takes glibc's other libraries for itself, but not its loader. glibc has that in any case.
fn forget_the_loader(before: &Elf, library: &mut [u8]) {
    let (entries, names) = before.section(DYNAMIC);
    let is_loader = |entry: &usize| {
        before.read(*entry, ENTRY_TAG) == NEEDED
            && before.text(names + before.read(*entry, ENTRY_VALUE)).starts_with(b"ld-linux")
    };
    if let Some(entry) = entries.clone().step_by(ENTRY_BYTES).find(is_loader) {
        library.copy_within(entry + ENTRY_BYTES..entries.end, entry);
    }
}

/// Imports become weak, so musl may lack them. A glibc that is too old is still refused, by their
/// versions. Exports get a hidden version, which musl skips, and glibc only for a reference that
/// asks for a version. References to `dlsym` do, and those to the driver do not.
fn edit_symbols(before: &Elf, library: &mut [u8]) {
    let ((symbols, names), (versions, _)) = (before.section(SYMBOLS), before.section(VERSIONS));
    for (symbol, version) in symbols.step_by(SYMBOL_BYTES).zip(versions.step_by(2)).skip(1) {
        if before.read(symbol, SYMBOL_SECTION) == 0 {
            library[symbol + SYMBOL_INFO] = library[symbol + SYMBOL_INFO] & TYPE | WEAK;
        } else if before.text(names + before.read(symbol, SYMBOL_NAME)) != b"dlsym" {
            library[version + 1] |= HIDDEN;
        }
    }
}

struct Elf(Vec<u8>);

impl Elf {
    fn read(&self, structure: usize, (offset, width): Field) -> usize {
        self.0[structure + offset..][..width].iter().rfold(0, |value, byte| value << 8 | usize::from(*byte))
    }

    fn text(&self, at: usize) -> &[u8] {
        CStr::from_bytes_until_nul(&self.0[at..]).expect("a name ends").to_bytes()
    }

    /// Where each section's header starts.
    fn sections(&self) -> impl Iterator<Item = usize> {
        (self.read(0, SECTIONS_START)..).step_by(SECTION_BYTES).take(self.read(0, SECTION_COUNT))
    }

    /// The bytes of the section of this type, and the start of the section that it links to.
    fn section(&self, kind: usize) -> (Range<usize>, usize) {
        let header = self.sections().find(|it| self.read(*it, SECTION_TYPE) == kind).expect("it is dynamic");
        let names = self.sections().nth(self.read(header, SECTION_NAMES)).expect("it links to a section");
        let start = self.read(header, SECTION_START);
        (start..start + self.read(header, SECTION_SIZE), self.read(names, SECTION_START))
    }
}
