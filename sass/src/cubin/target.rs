//! Which GPUs run a cubin's code as it stands.
//!
//! Up to Hopper, all of its own major version that are no older do. From Blackwell on, a cubin also
//! holds its kernels in a portable form, of which the driver makes other code for another GPU,
//! unless the cubin says that the code would be the same. A twin has no portable form.

use std::ops::Range;

use super::{Body, Cubin, HEADER_SIZE, header};
use crate::bytes::Bytes;
use crate::decline::{Decline, Result};

/// The names of the portable form's sections start with these.
pub const PORTABLE_SECTIONS: [&str; 2] = [".nv.merc.", ".nv.capmerc."];
const FIRST_PORTABLE: u32 = 100;
/// The record of `.nv.compat` with a bit for each GPU for which the code would be the same, and those bits.
const SAME_CODE: u8 = 0x0b;
const SAME_CODE_BITS: [(u32, u8); 2] = [(103, 3), (121, 6)];

fn capability_at(head: &[u8; HEADER_SIZE]) -> usize {
    header::FLAGS + usize::from(head[header::ABI_VERSION] >= 8)
}

/// The compute capability in a file's header.
pub fn built_for(head: &[u8; HEADER_SIZE]) -> u32 {
    head[capability_at(head)].into()
}

impl Cubin {
    /// Makes it the cubin that the compiler would have written for this GPU, if only labels differ.
    pub fn retarget(&mut self, capability: u32) -> Result<()> {
        let built_for = built_for(&self.header);
        if built_for / 10 != capability / 10 || built_for > capability {
            return Err(Decline::NoCode(capability));
        }
        if built_for == capability || capability < FIRST_PORTABLE {
            return Ok(());
        }
        let bit = SAME_CODE_BITS.iter().find(|(gpu, _)| *gpu == capability).map(|(_, bit)| *bit);
        match (self.same_code_mask(), bit) {
            (Some([first, ..]), Some(bit)) if *first >> bit & 1 == 1 => *first = 0,
            _ => {
                return Err(Decline::Unsupported(
                    "it was built for another GPU, and the driver makes other code of it",
                ));
            }
        }
        self.header[capability_at(&self.header)] = capability as u8;
        Ok(())
    }

    fn same_code_mask(&mut self) -> Option<&mut [u8]> {
        let id = self.section_named(".nv.compat")?;
        let Body::Bytes(records) = &mut self.sections.get_mut(&id)?.body else { return None };
        let value = find_record(Bytes(records, "compatibility"), SAME_CODE)?;
        records.get_mut(value)
    }
}

/// Where a record's value lies. Records are laid out as attributes are.
fn find_record(records: Bytes<'_>, code: u8) -> Option<Range<usize>> {
    let mut at = 0;
    loop {
        let is_sized = records.u8(at).ok()? == super::attribute::SIZED;
        let end = at + 4 + if is_sized { records.u16(at + 2).ok()?.into() } else { 0 };
        if records.u8(at + 1).ok()? == code {
            return Some(at as usize + 4..end as usize);
        }
        at = end;
    }
}
