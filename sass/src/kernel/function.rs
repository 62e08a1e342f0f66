//! One code section: its instructions, and the ways that lanes can take through them.

use crate::arch::Arch;
use crate::cubin::{Cubin, SectionId, SymbolId, attribute, relocation};
use crate::decline::{Decline, Result};
use crate::isa::{Class, Flow, Instruction, Word};

/// A kernel or a separately compiled function. Other functions are part of their caller's section.
#[derive(Debug)]
pub struct Function {
    pub section: SectionId,
    pub symbol: SymbolId,
    pub code: Vec<Instruction>,
    /// The instruction that each one names, if any. It may be the one past the end.
    pub targets: Vec<Option<usize>>,
    /// For the last instruction of each basic block that can run, the block's length. A collective
    /// region must stay in one piece, so its first instruction stands for it. So must a call and
    /// the making of its return address.
    pub block_ends: Vec<Option<u32>>,
    /// The calls that go to the driver's functions, each by the instruction that stands for it.
    pub driver_calls: Vec<usize>,
    /// Whether data holds offsets into this section: return addresses or jump tables.
    pub has_addresses: bool,
    /// The first and last instruction of each stretch that can run more than once.
    loops: Vec<(usize, usize)>,
    /// The first instruction of the first function that the section calls, if any.
    called_from: usize,
}

/// The instruction at a byte offset.
fn index_at(offset: i64, length: usize) -> Result<usize> {
    let index =
        usize::try_from(offset).ok().filter(|offset| offset % Word::BYTES == 0).map(|offset| offset / Word::BYTES);
    index.filter(|index| *index <= length).ok_or(Decline::Damaged("branch target"))
}

impl Function {
    pub fn decode(arch: &Arch, cubin: &Cubin, id: SectionId) -> Result<Self> {
        let section = &cubin.sections[&id];
        let (words, rest) = section.bytes().as_chunks();
        if words.is_empty() || !rest.is_empty() {
            return Err(Decline::Damaged("code section"));
        }
        let decode =
            |(i, word): (usize, &_)| Instruction::decode(arch, Word(u128::from_le_bytes(*word)), i * Word::BYTES);
        let code = words.iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
        let target = |(i, instruction): (usize, &Instruction)| {
            let offset = instruction.distance().map(|distance| distance.wrapping_add(((i + 1) * Word::BYTES) as i64));
            offset.map(|offset| index_at(offset, code.len())).transpose()
        };
        let targets = code.iter().enumerate().map(target).collect::<Result<Vec<_>>>()?;

        let mut function = Self {
            section: id,
            symbol: section.function(),
            has_addresses: code
                .iter()
                .zip(&targets)
                .any(|(instruction, target)| instruction.is_indirect() && target.is_some()),
            code,
            targets,
            block_ends: Vec::new(),
            driver_calls: Vec::new(),
            loops: Vec::new(),
            called_from: usize::MAX,
        };
        function.check_calls(cubin)?;
        let starts = function.block_starts(cubin)?;
        function.measure_blocks(&starts)?;
        function.check_stashes()?;
        Ok(function)
    }

    /// The instruction at a byte offset, which must exist.
    pub fn index(&self, offset: u64) -> Result<usize> {
        index_at(offset as i64, self.code.len() - 1)
    }

    /// The names of the driver's functions that this one calls.
    pub fn driver_functions<'a>(&self, cubin: &'a Cubin) -> impl Iterator<Item = &'a str> {
        let lists = cubin.attributes(Some(self.section)).iter().filter(|it| it.code == attribute::EXTERNS);
        let named = lists
            .flat_map(|list| list.words.iter().copied())
            .chain(cubin.relocations(self.section).map(|it| it.symbol));
        let symbols = named.filter_map(|symbol| cubin.symbols.get(&symbol));
        symbols.filter(|symbol| symbol.section == 0 && symbol.is_function()).map(|symbol| symbol.name.as_str())
    }

    /// The first instructions of its loops, in order.
    pub fn loop_heads(&self) -> Vec<usize> {
        let mut heads: Vec<_> = self.loops.iter().map(|(first, _)| *first).collect();
        heads.sort_unstable();
        heads
    }

    pub fn has_loop(&self) -> bool {
        !self.loops.is_empty()
    }

    /// Whether a loop holds an instruction that may poll, or a function that it could call does.
    pub fn polls_in_loop(&self) -> bool {
        let polls: Vec<_> = (0..self.code.len()).filter(|i| self.code[*i].may_poll()).collect();
        let next_poll = |from: usize| polls.get(polls.partition_point(|poll| *poll < from));
        let in_callee = next_poll(self.called_from).is_some();
        self.loops.iter().any(|(first, last)| in_callee || next_poll(*first).is_some_and(|poll| poll <= last))
    }

    /// Every absolute call must have a known callee: a function that the twin has, or the driver's.
    fn check_calls(&mut self, cubin: &Cubin) -> Result<()> {
        let mut known = vec![false; self.code.len()];
        let listed = cubin.attributes(Some(self.section)).iter().filter(|it| it.code == attribute::DRIVER_CALLS);
        for offset in listed.flat_map(|list| &list.words) {
            self.driver_calls.push(self.index((*offset).into())?);
        }
        for entry in cubin.relocations(self.section) {
            let (at, symbol) = (self.index(entry.offset)?, cubin.symbols.get(&entry.symbol));
            let symbol = symbol.ok_or(Decline::Damaged("symbol number"))?;
            match entry.kind {
                relocation::CALL_TARGET | relocation::OLD_CALL_TARGET if symbol.section == 0 => {
                    self.driver_calls.push(at)
                }
                relocation::CALL_TARGET | relocation::OLD_CALL_TARGET
                    if symbol.is_function() && entry.addend.unwrap_or(0) == 0 =>
                {
                    known[at] = true
                }
                relocation::LOW_HALF | relocation::HIGH_HALF if !symbol.is_function() => {}
                // A return address. Any other address of code could outlive the twin.
                relocation::LOW_HALF | relocation::HIGH_HALF
                    if symbol.section == self.section && entry.addend > Some(0) =>
                {
                    self.has_addresses = true;
                }
                relocation::LOW_HALF | relocation::HIGH_HALF => return Err(super::variables::FUNCTION_ADDRESS),
                other => return Err(Decline::Relocation(other)),
            }
        }
        self.driver_calls.sort_unstable();
        self.driver_calls.iter().for_each(|call| known[*call] = true);
        if self
            .code
            .iter()
            .zip(known)
            .any(|(instruction, known)| instruction.flow() == Some(Flow::CallAbsolute) && !known)
        {
            return Err(Decline::Unsupported("it calls a separately compiled function through a pointer"));
        }
        Ok(())
    }

    /// Where the set of active lanes may differ from that of the instruction before.
    fn block_starts(&mut self, cubin: &Cubin) -> Result<Vec<bool>> {
        let length = self.code.len();
        let mut edges = Vec::new();
        for list in cubin.attributes(Some(self.section)).iter().filter(|it| it.code == attribute::JUMP_TARGETS) {
            for table in list.jump_tables() {
                for target in &list.words[table.target_words] {
                    edges.push((self.index(list.word(table.jump_word).into())?, self.index((*target).into())?));
                }
            }
        }
        edges.sort_unstable();
        let listed_jumps = edges.len();

        let mut starts = vec![false; length + 1];
        for (i, instruction) in self.code.iter().enumerate() {
            let unlisted = || edges[..listed_jumps].binary_search_by_key(&i, |(jump, _)| *jump).is_err();
            match (instruction.flow(), self.targets[i]) {
                (_, Some(1..)) if instruction.is_indirect() => {
                    return Err(Decline::Unsupported("it jumps from an unknown base"));
                }
                (Some(Flow::Jump | Flow::JumpUniform), _) if unlisted() => {
                    return Err(Decline::Unsupported("it jumps to places that its cubin does not list"));
                }
                (Some(Flow::Branch | Flow::Call), Some(target)) if !instruction.is_indirect() => {
                    edges.push((i, target))
                }
                _ => {}
            }
            starts[i + 1] = match instruction.class() {
                Class::Control(Flow::SetConvergence | Flow::ReturnAddress | Flow::OwnAddress) => false,
                Class::Control(_) | Class::Barrier => true,
                _ => false,
            };
        }
        for (from, to) in edges {
            starts[to] = true;
            if self.code[from].flow() == Some(Flow::Call) {
                self.called_from = self.called_from.min(to);
            }
            if to < from {
                self.loops.push((to, from));
            }
        }
        for symbol in cubin.symbols.values().filter(|symbol| symbol.section == self.section && symbol.value != 0) {
            let entry = self.index(symbol.value)?;
            starts[entry] = true;
            self.called_from = self.called_from.min(entry);
        }
        starts[length] = true;
        Ok(starts)
    }

    fn measure_blocks(&mut self, starts: &[bool]) -> Result<()> {
        let odd_region = Decline::Unsupported("it has an unusual collective region");
        self.block_ends = vec![None; self.code.len()];
        let mut start = 0;
        while start < self.code.len() {
            let probed = (start..).find(|i| starts[i + 1]).unwrap_or(start);
            let mut last = probed;
            if self.code[probed].starts_collective() {
                last = (probed + 1..).find(|i| starts.get(i + 1) != Some(&false)).unwrap_or(probed);
                let region = self.code.get(probed..=last).ok_or(odd_region.clone())?;
                if self.code[last].flow() != Some(Flow::EndCollective) || region.iter().any(|it| it.access().is_some())
                {
                    return Err(odd_region);
                }
            }
            let is_trap = |i: &usize| self.targets[*i] == Some(*i) && !self.code[*i].is_conditional();
            // A section is padded with a branch to itself and then NOPs.
            let padding = is_trap(&start)
                || (start.checked_sub(1).filter(is_trap).is_some() && self.code[start].opcode.name == "NOP");
            let probed = self.keep_call_whole(start, probed)?;
            self.block_ends[probed] = (!padding).then_some((last + 1 - start) as u32);
            start = last + 1;
        }
        Ok(())
    }

    /// A probe might overwrite a value that is put aside, so none may come before it is taken back.
    fn check_stashes(&self) -> Result<()> {
        let stashes: Vec<_> = (0..self.code.len()).filter(|i| self.code[*i].class() == Class::Stash).collect();
        let is_unprobed = |i: usize| self.block_ends[i].is_none() && self.code[i].access().is_none();
        let is_whole = |pair: &[usize]| matches!(pair, [first, last] if (first + 1..=*last).all(is_unprobed));
        let all_whole = stashes.chunks(2).all(is_whole);
        all_whole.then_some(()).ok_or(Decline::Unsupported("it keeps a value where a probe might overwrite it"))
    }

    /// Where the probe of a block goes. A return address that is made of an instruction's own, by
    /// adding the distance to the end of the block, is right only with no probe in between.
    fn keep_call_whole(&mut self, start: usize, end: usize) -> Result<usize> {
        let Some(first) = (start..=end).find(|i| self.code[*i].flow() == Some(Flow::OwnAddress)) else {
            return Ok(end);
        };
        if self.code[end].flow() != Some(Flow::CallAbsolute)
            || self.code[first..end].iter().any(|it| it.access().is_some())
        {
            return Err(Decline::Unsupported("it uses the address of its own code in an unknown way"));
        }
        self.driver_calls.iter_mut().filter(|call| **call == end).for_each(|call| *call = first);
        Ok(first)
    }
}
