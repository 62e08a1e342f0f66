//! Finds the module's variables that a twin must share with the original.
//!
//! A twin is a module of its own, and would get its own copies. Code finds a `__device__` variable
//! through a relocation, either in an instruction or in constant bank 4, which is a table of
//! addresses. Linking fills those with the original's addresses. `__constant__` variables live in
//! bank 3 and cannot be shared, so they are listed, to be copied before each launch.

use std::collections::{BTreeMap, BTreeSet};

use super::function::{FUNCTION_ADDRESS, Function};
use crate::arch::Arch;
use crate::cubin::{Cubin, SectionId, SymbolId, attribute, relocation};
use crate::decline::{Decline, Result};
use crate::isa::ConstantRead;

/// The bank of the `__constant__` variables.
const USER_BANK: u8 = 3;
/// The bank that holds the addresses of variables and of the driver's functions.
const ADDRESS_BANK: u8 = 4;
/// Banks 0 to 2 hold parameters and the compiler's own constants.
const LAST_BANK: u8 = 4;

/// A variable of the original's module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    pub size: u64,
    /// The compiler made it and it never changes, so a twin can use its own copy.
    pub(crate) is_literal: bool,
}

/// A variable whose address some relocations need.
#[derive(Clone, Debug)]
pub struct Binding {
    pub variable: Variable,
    /// Whether the name finds this variable and no other.
    pub has_unique_name: bool,
    /// Whether the kernel can reach one of those relocations.
    pub is_used: bool,
}

#[derive(Clone, Debug)]
pub struct Variables {
    pub bindings: BTreeMap<SymbolId, Binding>,
    /// The `__constant__` variables, if the kernel reads any.
    pub constants: Vec<Variable>,
    /// The sections whose relocations the bindings fill.
    pub relocated_sections: Vec<SectionId>,
}

/// What the code reads from the constant banks.
struct ConstantReads {
    /// The offsets that it reads in the address bank, or `None` if it may read any.
    addresses: Option<BTreeSet<u64>>,
    /// Whether it reads `__constant__` variables.
    constants: bool,
}

impl ConstantReads {
    fn of(arch: &Arch, cubin: &Cubin, functions: &[Function]) -> Result<Self> {
        let (mut addresses, mut indexed, mut constants) = (BTreeSet::new(), 0, false);
        let instructions = functions.iter().flat_map(|function| &function.code);
        for ConstantRead { bank, offset } in instructions.filter_map(|instruction| instruction.constant()) {
            match (bank, offset) {
                (0, Some(offset))
                    if offset & !7 == arch.constants_address_offset
                        && cubin.section_named(".nv.constant3").is_some() =>
                {
                    return Err(Decline::Unsupported("it takes the address of a __constant__ variable"));
                }
                (USER_BANK, _) => constants = true,
                (ADDRESS_BANK, Some(offset)) => {
                    addresses.insert(u64::from(offset & !7));
                }
                (ADDRESS_BANK, None) => indexed += 1,
                _ if bank > LAST_BANK => return Err(Decline::Unsupported("it reads an unknown constant bank")),
                _ => {}
            }
        }
        // Each call of the driver loads its target with an indexed read. Any further one could read
        // anything.
        let calls: usize = functions.iter().map(|function| function.driver_calls.len()).sum();
        Ok(Self { addresses: if indexed <= calls { Some(addresses) } else { None }, constants })
    }

    fn reaches(&self, offset: u64) -> bool {
        self.addresses.as_ref().is_none_or(|offsets| offsets.contains(&offset))
    }
}

impl Variables {
    /// Lists the variables, and removes from `cubin` the relocations that the kernel does not need.
    pub fn detach(arch: &Arch, cubin: &mut Cubin, functions: &[Function]) -> Result<Self> {
        let reads = ConstantReads::of(arch, cubin, functions)?;
        let mut uses = BTreeMap::new();
        for function in functions {
            uses.extend(cubin.relocations(function.section).map(|entry| (entry.symbol, true)));
        }
        let table = cubin.section_named(".nv.constant4");
        if let Some(table) = table {
            prune_addresses(cubin, table, functions, &reads)?;
            for entry in cubin.relocations(table) {
                *uses.entry(entry.symbol).or_insert(false) |= reads.reaches(entry.offset);
            }
        }
        let relocated_sections: Vec<_> = functions.iter().map(|function| function.section).chain(table).collect();
        let user_bank = cubin.section_named(".nv.constant3");
        for (id, section) in &cubin.sections {
            let shared =
                relocated_sections.contains(id) || Some(*id) == user_bank || section.name.starts_with(".nv.global");
            if !shared && let Some(entry) = cubin.relocations(*id).next() {
                return Err(Decline::Relocation(entry.kind));
            }
        }

        let mut names = BTreeMap::new();
        for symbol in cubin.symbols.values().filter(|symbol| symbol.is_variable()) {
            *names.entry(symbol.name.as_str()).or_insert(0) += 1;
        }
        let mut variables = Self { bindings: BTreeMap::new(), constants: Vec::new(), relocated_sections };
        for (id, symbol) in cubin.symbols.iter().filter(|(_, symbol)| symbol.is_variable()) {
            let span = symbol.value..symbol.value.saturating_add(symbol.size);
            let has_pointers = cubin.relocations(symbol.section).any(|entry| span.contains(&entry.offset));
            let has_bytes = cubin.sections.get(&symbol.section).is_some_and(|section| !section.bytes().is_empty());
            let variable = Variable {
                name: symbol.name.clone(),
                size: symbol.size,
                is_literal: is_literal(&symbol.name) && has_bytes && !has_pointers,
            };
            let has_unique_name = names[symbol.name.as_str()] == 1;
            if Some(symbol.section) == user_bank && reads.constants && symbol.size != 0 && !variable.is_literal {
                if !has_unique_name {
                    return Err(Decline::Variable(symbol.name.clone()));
                }
                variables.constants.push(variable.clone());
            }
            if let Some(is_used) = uses.remove(id) {
                variables.bindings.insert(*id, Binding { variable, has_unique_name, is_used });
            }
        }
        // The remaining symbols are not variables. A function is part of the twin, and an undefined
        // symbol is the driver's. Anything else cannot be shared.
        if uses.keys().filter_map(|id| cubin.symbols.get(id)).any(|symbol| symbol.section != 0 && !symbol.is_function())
        {
            return Err(Decline::Unsupported("it uses memory of its module that has no name"));
        }
        let data: Vec<_> =
            cubin.sections.keys().copied().filter(|id| !variables.relocated_sections.contains(id)).collect();
        for id in data {
            for list in cubin.relocations_mut(id) {
                list.clear();
            }
        }
        Ok(variables)
    }
}

/// Whether the compiler made this variable, for a string or a table that never changes.
fn is_literal(name: &str) -> bool {
    ["$str", "__unnamed_", "__cudart_", "__const_$", "__nv_static_"].iter().any(|prefix| name.starts_with(prefix))
        && (!name.starts_with("__nv_static_") || name.contains("$str") || name.contains("__unnamed_"))
}

/// Removes the address bank's relocations, except for variables and for the driver's functions that
/// this kernel calls.
fn prune_addresses(cubin: &mut Cubin, table: SectionId, functions: &[Function], reads: &ConstantReads) -> Result<()> {
    let lists = functions.iter().flat_map(|function| cubin.attributes(Some(function.section)));
    let called: BTreeSet<_> =
        lists.filter(|it| it.code == attribute::EXTERNS).flat_map(|it| it.words.clone()).collect();
    let mut unused = BTreeSet::new();
    for entry in cubin.relocations(table) {
        let symbol = cubin.symbols.get(&entry.symbol).ok_or(Decline::Damaged("symbol number"))?;
        let understood = [relocation::ADDRESS, relocation::GENERIC_ADDRESS].contains(&entry.kind);
        if called.contains(&entry.symbol) || (understood && symbol.is_variable()) {
            continue;
        }
        let is_called_by_others = symbol.section == 0 && symbol.is_function() && reads.addresses.is_none();
        if reads.reaches(entry.offset) && !is_called_by_others {
            return Err(if symbol.is_function() { FUNCTION_ADDRESS } else { Decline::Relocation(entry.kind) });
        }
        unused.insert(entry.symbol);
    }
    for list in cubin.relocations_mut(table) {
        list.retain(|entry| !unused.contains(&entry.symbol));
    }
    let in_code: BTreeSet<_> =
        functions.iter().flat_map(|it| cubin.relocations(it.section)).map(|entry| entry.symbol).collect();
    cubin.symbols.retain(|id, symbol| symbol.section != 0 || !unused.contains(id) || in_code.contains(id));
    Ok(())
}
