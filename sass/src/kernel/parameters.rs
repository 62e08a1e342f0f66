//! A kernel's parameters, and the one that its twins add.

use crate::arch::Arch;
use crate::cubin::{Attribute, Body, Cubin, SectionId, attribute};
use crate::decline::{Decline, Result};

/// Up to this total size, [`attribute::PARAMETER`] describes a parameter. Above it,
/// [`attribute::LARGE_PARAMETER`] does.
const MAX_SHORT_FORM_BYTES: u32 = 4352;
/// CUDA's limit on a kernel's parameters.
const MAX_BYTES: u32 = 32764;
/// The short form keeps the size above 18 bits of flags, which say "in the parameter bank".
const SIZE_SHIFT: u32 = 18;
const IN_BANK: u32 = 0x1F000;
/// The added parameter is two 64-bit words.
const ADDED_BYTES: u32 = 16;
const ADDED_ALIGN: u32 = 8;

#[derive(Debug)]
pub struct Parameters {
    /// How many the original has.
    pub count: usize,
    /// The offset of the added parameter from the first one.
    pub added_offset: u32,
    entry: SectionId,
    bank: SectionId,
    /// The offset of the first parameter in constant bank 0.
    base: u16,
}

impl Parameters {
    pub fn read(arch: &Arch, cubin: &Cubin, entry: SectionId) -> Result<Self> {
        let attributes = cubin.attributes(Some(entry));
        let find = |code| attributes.iter().find(|it| it.code == code);
        let size = find(attribute::PARAMETERS_SIZE).map_or(0, |it| it.word(0));
        let base = find(attribute::PARAMETER_BANK).map_or(arch.parameters_offset, |it| it.word(1) as u16);
        if size > MAX_BYTES - ADDED_BYTES - ADDED_ALIGN {
            return Err(Decline::Unsupported("its parameters leave no room for one more"));
        }
        let mut banks =
            cubin.sections.iter().filter(|(_, it)| it.owner() == Some(entry) && it.name.starts_with(".nv.constant0."));
        // The bank must end with the parameters, or the added one would overwrite something.
        let bank = banks.next().filter(|(_, bank)| {
            base == arch.parameters_offset
                && bank.bytes().len() <= usize::from(base) + size.next_multiple_of(4) as usize
        });
        Ok(Self {
            count: attributes
                .iter()
                .filter(|it| [attribute::PARAMETER, attribute::LARGE_PARAMETER].contains(&it.code))
                .count(),
            added_offset: size.next_multiple_of(ADDED_ALIGN),
            entry,
            bank: *bank.ok_or(Decline::Unsupported("its parameters are laid out in an unknown way"))?.0,
            base,
        })
    }

    /// The offset of the added parameter in constant bank 0.
    pub fn added_bank_offset(&self) -> u16 {
        self.base + self.added_offset as u16
    }

    /// Declares the added parameter.
    pub fn add_to(&self, cubin: &mut Cubin) -> Result<()> {
        let size = self.added_offset + ADDED_BYTES;
        if let Some(Body::Bytes(bank)) = cubin.sections.get_mut(&self.bank).map(|section| &mut section.body) {
            bank.resize(usize::from(self.base) + size as usize, 0);
        }
        let bank = cubin.section_symbol(self.bank);
        let attributes = cubin.attributes_mut(Some(self.entry)).ok_or(Decline::Damaged("attributes"))?;
        attributes.retain(|it| ![attribute::PARAMETERS_SIZE, attribute::PARAMETER_BANK].contains(&it.code));

        // The compiler lists parameters from last to first, so the added one goes before the
        // others.
        let added = vec![0, self.count as u32 | self.added_offset << 16, IN_BANK | ADDED_BYTES << SIZE_SHIFT];
        let first =
            attributes.iter().position(|it| [attribute::PARAMETER, attribute::LARGE_PARAMETER].contains(&it.code));
        attributes.insert(first.unwrap_or(attributes.len()), Attribute::sized(attribute::PARAMETER, added));
        if size > MAX_SHORT_FORM_BYTES {
            for short in attributes.iter_mut().filter(|it| it.code == attribute::PARAMETER) {
                *short = Attribute::sized(
                    attribute::LARGE_PARAMETER,
                    vec![short.word(0), short.word(1), short.word(2) >> SIZE_SHIFT],
                );
            }
        }
        attributes.push(Attribute::short(attribute::PARAMETERS_SIZE, size as u16));
        attributes.push(Attribute::sized(attribute::PARAMETER_BANK, vec![bank, u32::from(self.base) | size << 16]));
        Ok(())
    }
}
