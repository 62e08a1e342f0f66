//! Decides whether a GPU runs a cubin's machine code unchanged, which a twin depends on.
//!
//! Up to Hopper, code runs on any GPU of the same major version and the same or a higher minor one.
//! From Blackwell on, a cubin also holds its kernels in a portable form. On another GPU the driver
//! generates new code from that, unless the cubin says that the result would be the same. A twin
//! has no portable form, so it is then relabelled as built for this GPU, and otherwise declined.

use std::ops::Range;

use object::{LittleEndian as LE, elf};

use super::{Body, Cubin, FileHeader, SectionId};
use crate::bytes::Bytes;
use crate::decline::{Decline, Result};

/// The names of the portable form's sections start with these.
pub const PORTABLE_SECTIONS: [&str; 2] = [".nv.merc.", ".nv.capmerc."];
/// The first compute capability whose cubins have a portable form.
const FIRST_PORTABLE: u32 = 100;
/// The record of `.nv.compat` that has a bit for each GPU on which the code would be the same.
const SAME_CODE_RECORD: u8 = 0x0b;
/// From this ABI version on, the compute capability is the second byte of `e_flags` and not the
/// first, and the top byte is the number of the note section that names the target.
const ABI_WITH_TARGET_NOTE: u8 = 8;
const TARGET_NOTE_BYTE: usize = 3;

/// A GPU's bit in [`SAME_CODE_RECORD`].
fn same_code_bit(capability: u32) -> Option<u8> {
    match capability {
        103 => Some(3),
        121 => Some(6),
        _ => None,
    }
}

fn flags_byte(header: &FileHeader, index: usize) -> u8 {
    header.e_flags.get(LE).0.to_le_bytes()[index]
}

fn set_flags_byte(header: &mut FileHeader, index: usize, value: u8) {
    let mut bytes = header.e_flags.get(LE).0.to_le_bytes();
    bytes[index] = value;
    header.e_flags.set(LE, elf::FileFlags(u32::from_le_bytes(bytes)));
}

/// Which byte of `e_flags` is the compute capability.
fn capability_byte(header: &FileHeader) -> usize {
    usize::from(header.e_ident.abi_version >= ABI_WITH_TARGET_NOTE)
}

fn capability_of(header: &FileHeader) -> u32 {
    flags_byte(header, capability_byte(header)).into()
}

/// The compute capability in a cubin's header, or `None` if `image` is no ELF file.
pub fn built_for(image: &[u8]) -> Option<u32> {
    let header: &FileHeader = Bytes::new(image, "ELF header").record(0).ok()?;
    if header.e_ident.magic == elf::ELFMAG { Some(capability_of(header)) } else { None }
}

/// Updates the section number in `e_flags`, if this ABI version has one.
pub(super) fn renumber_target_note(header: &mut FileHeader, renumber: impl Fn(SectionId) -> u32) {
    if header.e_ident.abi_version >= ABI_WITH_TARGET_NOTE {
        let number = renumber(flags_byte(header, TARGET_NOTE_BYTE).into());
        set_flags_byte(header, TARGET_NOTE_BYTE, number as u8);
    }
}

impl Cubin {
    /// Checks that a GPU of `capability` runs this code unchanged, and relabels the cubin if
    /// needed.
    pub fn retarget(&mut self, capability: u32) -> Result<()> {
        let built_for = capability_of(&self.header);
        if built_for / 10 != capability / 10 || built_for > capability {
            return Err(Decline::NoCode(capability));
        }
        if built_for == capability || capability < FIRST_PORTABLE {
            return Ok(());
        }
        match (self.same_code_mask(), same_code_bit(capability)) {
            (Some([first, ..]), Some(bit)) if *first >> bit & 1 == 1 => *first = 0,
            _ => {
                return Err(Decline::Unsupported(
                    "it was built for another GPU, and the driver makes other code of it",
                ));
            }
        }
        let index = capability_byte(&self.header);
        set_flags_byte(&mut self.header, index, capability as u8);
        Ok(())
    }

    fn same_code_mask(&mut self) -> Option<&mut [u8]> {
        let id = self.section_named(".nv.compat")?;
        let Body::Bytes(records) = &mut self.sections.get_mut(&id)?.body else { return None };
        let value = find_record(Bytes::new(records, "compatibility"), SAME_CODE_RECORD)?;
        records.get_mut(value)
    }
}

/// The range of a record's value. These records have the same layout as attributes.
fn find_record(records: Bytes<'_>, code: u8) -> Option<Range<usize>> {
    let mut at = 0;
    loop {
        let is_sized = records.u8(at).ok()? == super::attribute::FORMAT_SIZED;
        let end = at + 4 + if is_sized { records.u16(at + 2).ok()?.into() } else { 0 };
        if records.u8(at + 1).ok()? == code {
            return Some(at as usize + 4..end as usize);
        }
        at = end;
    }
}
