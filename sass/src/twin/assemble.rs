//! Lays out a code section of a twin.
//!
//! ```text
//! landings   one branch for each original instruction, at its original offset, to its copy
//! entry      the entry probe
//! body       the instructions, with their probes in line
//! exits      the probes of conditional exits, which seldom run, where a branch can lead to them
//! unprobed   in a partial twin, the original code: see unprobed.rs
//! ```
//!
//! Return addresses and jump tables hold original offsets, as data that cannot all be found. The
//! landings keep them valid. A section with neither has no landings.

use super::{Needs, Probes, Site};
use crate::cubin::{Body, Cubin};
use crate::decline::Result;
use crate::isa::encode::{self, Taken};
use crate::isa::{Dialect, Flow, Sequence, Word, field};
use crate::kernel::{Function, InFlight, Kernel};

/// The instruction cache reads ahead, so this many NOPs end a section, and more to align it.
const TAIL: usize = 8;
/// The instructions in a line of that cache.
const LINE: usize = 8;

/// The new code, and where each original instruction went.
struct Layout {
    dialect: &'static Dialect,
    words: Vec<Word>,
    /// Where lanes that jump to an instruction must go: to its first probe.
    starts: Vec<usize>,
    /// Where the instruction itself is.
    places: Vec<usize>,
}

/// Where a section's entry probe starts: after the landings.
pub(super) fn entry_index(function: &Function) -> usize {
    if function.has_addresses { function.code.len() } else { 0 }
}

pub(super) fn distance(source: usize, target: usize) -> i64 {
    (target as i64 - source as i64 - 1) * Word::BYTES as i64
}

impl Layout {
    fn add(&mut self, probe: Vec<Word>) {
        if let Some(last) = self.words.last_mut().filter(|_| !probe.is_empty()) {
            *last = last.with(field::REUSE, 0u8);
        }
        self.words.extend(probe);
    }

    fn aim(&mut self, source: usize, target: usize) {
        self.words[source] = self.words[source].with_branch_distance(self.dialect, distance(source, target));
    }
}

pub(super) fn rewrite(
    kernel: &Kernel,
    number: usize,
    probes: &dyn Probes,
    in_flight: &InFlight,
    needs: &Needs,
    cubin: &mut Cubin,
) -> Result<()> {
    let function = &kernel.functions[number];
    let branch = |taken, waits| {
        let mut code = Sequence::new(kernel.arch, [0, 0]);
        code.branch_forward(taken);
        code.finish()[0].with(field::WAITS, waits)
    };
    let jump = branch(Taken::Always, 0u8);

    let landings = entry_index(function);
    let mut layout =
        Layout { dialect: kernel.arch.dialect, words: vec![jump; landings], starts: Vec::new(), places: Vec::new() };
    if number == 0 {
        layout.add(probes.entry());
    }
    let (mut exits, loop_heads) = (Vec::new(), function.loop_heads());
    for (index, instruction) in function.code.iter().enumerate() {
        let site = Site { function: number, index };
        if loop_heads.binary_search(&index).is_ok() {
            // A short loop can run a tenth slower in another place on its cache lines.
            layout.add(vec![encode::nop().word.with_stall(1); index.wrapping_sub(layout.words.len()) % LINE]);
        }
        layout.starts.push(layout.words.len());
        layout.add(probes.before(site)?);
        match instruction.flow() {
            Some(Flow::Exit) if instruction.is_conditional() && layout.dialect.branches_if_any => {
                layout.add(vec![branch(Taken::IfAny(instruction.conditions()), instruction.word.waits())]);
                exits.push((layout.words.len() - 1, probes.at_exit(site)?));
            }
            Some(Flow::Exit) => layout.add(probes.at_exit(site)?),
            _ => {}
        }
        layout.places.push(layout.words.len());
        // With room on the stack, the entry probe has set the stack pointer already.
        let replaced = number == 0 && needs.stack.is_some_and(|stack| stack.set_at == index);
        let stall = instruction.word.get(field::STALL) as u32;
        layout.words.push(if replaced {
            encode::nop().word.with_stall(stall.max(1))
        } else {
            in_flight.tracked(instruction, &needs.borrowed)
        });
    }
    layout.starts.push(layout.words.len());
    for (source, probe) in exits {
        layout.aim(source, layout.words.len());
        layout.words.extend(probe.into_iter().chain([jump]));
        layout.aim(layout.words.len() - 1, source + 1);
    }
    layout.words.resize((layout.words.len() + TAIL).next_multiple_of(LINE), encode::nop().word);

    for index in 0..landings {
        layout.aim(index, if index == 0 { landings } else { layout.starts[index] });
    }
    for (index, instruction) in function.code.iter().enumerate() {
        let Some(target) = function.targets[index] else { continue };
        let (source, target) =
            (layout.places[index], if instruction.is_indirect() { target } else { layout.starts[target] });
        layout.words[source] = instruction.with_word(layout.words[source]).with_distance(distance(source, target));
    }
    store(function, &layout, cubin)
}

/// Replaces the section, and moves all that names an instruction of it.
fn store(function: &Function, layout: &Layout, cubin: &mut Cubin) -> Result<()> {
    let bytes = |index: usize| (index * Word::BYTES) as u64;
    let moved = |offset: u64| function.index(offset).map(|index| bytes(layout.places[index]));
    for attribute in cubin.attributes_mut(Some(function.section)).into_iter().flatten() {
        for word in attribute.offset_words() {
            attribute.words[word] = moved(attribute.words[word].into())? as u32;
        }
    }
    for relocation in cubin.relocations_mut(function.section).flatten() {
        relocation.offset = moved(relocation.offset)?;
    }
    let end = bytes(layout.words.len());
    for symbol in cubin.symbols.values_mut().filter(|symbol| symbol.section == function.section && symbol.is_function())
    {
        let start_of = |offset: u64| function.index(offset).map_or(end, |index| bytes(layout.starts[index]));
        let (first, last) = (symbol.value, symbol.value.saturating_add(symbol.size));
        symbol.value = if first == 0 { 0 } else { start_of(first) };
        symbol.size = start_of(last).saturating_sub(symbol.value);
    }
    let code = layout.words.iter().flat_map(|word| word.0.to_le_bytes()).collect();
    cubin.sections.entry(function.section).and_modify(|section| section.body = Body::Bytes(code));
    Ok(())
}
