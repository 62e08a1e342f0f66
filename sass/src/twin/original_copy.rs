//! Appends the original code to a partial twin's section, byte for byte.
//!
//! The code is position-independent. Branches and calls are PC-relative, and so is the base to
//! which a return or a jump table adds its offset. In the copy that base is the copy's start, so
//! the same offsets work in both halves. Only the relocations and the attributes that list
//! instructions need entries for the copy.

use super::assemble;
use crate::cubin::{Body, Cubin, Relocation, attribute};
use crate::decline::{Decline, Result};
use crate::isa::Word;
use crate::kernel::Kernel;

/// An absolute call names a function's start, so the copy would call the probed version.
const SEPARATE_CALL: Decline =
    Decline::Unsupported("it calls a separately compiled function, which cannot be probed in only some blocks");

/// `branch` is the index, within the entry probe, of the branch that must lead to the copy.
pub(super) fn append(kernel: &Kernel, branch: usize, cubin: &mut Cubin) -> Result<()> {
    let [function] = &kernel.functions[..] else { return Err(SEPARATE_CALL) };
    let (id, original) = (function.section, &kernel.cubin);
    let Some(Body::Bytes(code)) = cubin.sections.get_mut(&id).map(|section| &mut section.body) else {
        return Err(Decline::Damaged("code section"));
    };
    // The probed half is a whole number of cache lines, so the copy's loops keep their alignment.
    let (start, source) = (code.len(), assemble::entry_index(function) + branch);
    let word = &mut code.as_chunks_mut().0[source];
    let distance = assemble::distance(source, start / Word::BYTES);
    *word = Word(u128::from_le_bytes(*word)).with_branch_distance(kernel.arch.dialect, distance).0.to_le_bytes();
    code.extend(original.sections[&id].bytes());

    let end = code.len() as u64;
    cubin.symbols.entry(function.symbol).and_modify(|symbol| symbol.size = end);

    let start = u32::try_from(start).map_err(|_| Decline::Damaged("code section"))?;
    for (list, first) in cubin.attributes_mut(Some(id)).into_iter().flatten().zip(original.attributes(Some(id))) {
        list.add_copy(first, start)?;
    }
    attribute::check_lists(cubin.attributes(Some(id)))?;

    // REL and RELA sections have different entries, so each copy goes in the section of its
    // original.
    let mut entries = original.relocations(id);
    for list in cubin.relocations_mut(id) {
        for entry in entries.by_ref().take(list.len()) {
            list.push(relocated(kernel, entry, start)?);
        }
    }
    Ok(())
}

/// The same relocation in a copy that begins at `start`.
fn relocated(kernel: &Kernel, entry: &Relocation, start: u32) -> Result<Relocation> {
    let symbol = kernel.cubin.symbols.get(&entry.symbol).ok_or(Decline::Damaged("symbol number"))?;
    let addend = match entry.addend {
        addend if symbol.section != kernel.functions[0].section => addend,
        // A return address, counted from the start of the section.
        Some(addend @ 1..) if symbol.value == 0 => Some(addend.saturating_add(start.into())),
        _ => return Err(SEPARATE_CALL),
    };
    Ok(Relocation { offset: entry.offset + u64::from(start), addend, ..*entry })
}
