//! Links a twin to the original module's variables.
//!
//! It applies their relocations itself, with the original's addresses, and then removes the twin's
//! own copies, so that the driver allocates nothing for them.

use std::collections::BTreeMap;

use super::Twin;
use crate::cubin::{Body, Relocation, SymbolId, relocation};
use crate::decline::{Decline, Result};
use crate::kernel::{Binding, Variable};

impl Twin {
    /// Returns the cubin to load. `address_of` looks a variable up in the original's module.
    pub fn link(&self, mut address_of: impl FnMut(&Variable) -> Option<u64>) -> Result<Vec<u8>> {
        // A variable that is missing here keeps its relocation, and so the twin's own copy.
        let mut addresses: BTreeMap<SymbolId, u64> = BTreeMap::new();
        for (symbol, Binding { variable, has_unique_name, is_used }) in &self.variables.bindings {
            let found = if *has_unique_name { address_of(variable) } else { None };
            let address = match found {
                Some(address) => address,
                None if variable.is_literal => continue,
                None if *is_used => return Err(Decline::Variable(variable.name.clone())),
                None => 0,
            };
            addresses.insert(*symbol, address);
        }

        let mut cubin = self.cubin.clone();
        for section_id in &self.variables.relocated_sections {
            let bound: Vec<_> = cubin
                .relocations(*section_id)
                .filter_map(|entry| Some((*entry, *addresses.get(&entry.symbol)?)))
                .collect();
            for list in cubin.relocations_mut(*section_id) {
                list.retain(|entry| !addresses.contains_key(&entry.symbol));
            }
            if let Some(Body::Bytes(bytes)) = cubin.sections.get_mut(section_id).map(|section| &mut section.body) {
                for (entry, address) in &bound {
                    apply(bytes, entry, *address)?;
                }
            }
        }

        let keeps_own_copy = |id: &SymbolId| self.variables.bindings.contains_key(id) && !addresses.contains_key(id);
        let globals = cubin.sections.iter().filter(|(_, section)| section.name.starts_with(".nv.global"));
        for section in globals.map(|(id, _)| *id).collect::<Vec<_>>() {
            cubin.symbols.retain(|id, symbol| symbol.section != section || !symbol.is_variable() || keeps_own_copy(id));
            if !cubin.symbols.values().any(|symbol| symbol.section == section && symbol.is_variable()) {
                cubin.remove(section);
            }
        }
        cubin.write()
    }
}

fn apply(bytes: &mut [u8], entry: &Relocation, address: u64) -> Result<()> {
    /// An instruction's immediate starts at this byte.
    const IMMEDIATE: u64 = 4;
    let (at, width, shift) = match entry.kind {
        relocation::ADDRESS | relocation::GENERIC_ADDRESS => (0, 8, 0),
        relocation::LOW_HALF => (IMMEDIATE, 4, 0),
        relocation::HIGH_HALF => (IMMEDIATE, 4, 32),
        other => return Err(Decline::Relocation(other)),
    };
    let start = usize::try_from(entry.offset.saturating_add(at)).unwrap_or(usize::MAX);
    let target = bytes.get_mut(start..start.saturating_add(width)).ok_or(Decline::Damaged("relocation"))?;
    if entry.addend.is_none() && target.iter().any(|byte| *byte != 0) {
        return Err(Decline::Relocation(entry.kind));
    }
    let value = address.wrapping_add_signed(entry.addend.unwrap_or(0)) >> shift;
    target.copy_from_slice(&value.to_le_bytes()[..width]);
    Ok(())
}
