//! The exit probe, which adds the lanes' counters to their SM's record with atomics.
//!
//! It clears the counters too, since lanes that do not exit here will flush again later.

use super::CountingProbes;
use super::registers::{Registers, SATURATED};
use crate::isa::encode::input::{A, B};
use crate::isa::encode::{self, BranchCondition, Comparison, Reduction, SpecialRegister};
use crate::isa::{Predicate, Register, Sequence};
use crate::results::Counter;
use crate::twin::probes::record_address;

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;
/// The largest value that each lane can add to a 32-bit sum over the warp without an overflow.
const MAX_LANE_ADDEND: u32 = u32::MAX / 32;

impl CountingProbes<'_> {
    /// Sums each counter over the active lanes, so that only the leader needs an atomic. Counts
    /// that could overflow the sum take several rounds. Meanwhile the register of the lower lanes'
    /// mask holds the kernel's value of `uniform`.
    pub(super) fn flush_warp(&self, code: &mut Sequence, registers: Registers, uniform: u8) {
        let dialect = code.dialect();
        let [value, high, saved, address, _] = registers.temporaries();
        let (lower, [follower, more]) = (registers.lower_lanes(), self.predicates);
        let threads = registers.counter(Counter::ThreadInstructions);
        let add_to_record = |counter: Counter| encode::reduce(dialect, Reduction::Add, address, counter as u32, value);

        code.push(encode::save_predicates(saved, self.predicates));
        code.extend(record_address(self.kernel, address, value));
        code.extend([
            encode::ballot(value, PT),
            encode::compare(more, threads, Comparison::AtLeast, SATURATED, PT),
            encode::any_bit(follower, A & B, [value, lower, RZ]),
            encode::from_uniform(lower, uniform),
            encode::mov(value, 1),
            encode::mov(high, 0),
            add_to_record(Counter::Invalid).when(more),
        ]);
        let again = code.label();
        for counter in &self.counters {
            let count = registers.counter(*counter);
            code.extend([
                encode::clamp(dialect, value, count, MAX_LANE_ADDEND),
                encode::multiply_add(count, value, -1, count),
                encode::warp_sum(uniform, value),
                encode::from_uniform(value, uniform),
                add_to_record(*counter).when(!follower),
            ]);
        }
        code.push(encode::compare(more, threads, Comparison::NotEqual, 0, PT));
        code.branch_back(BranchCondition::IfAny([more, PT]), again);
        code.extend([encode::to_uniform(uniform, lower), encode::restore_predicates(self.predicates, saved)]);
        code.pause(self.kernel.arch.latencies.uniform);
        code.push(encode::special(lower, SpecialRegister::LaneMaskLt));
    }

    /// Each active lane adds its own nonzero counters. Does nothing unless both `conditions` hold
    /// in some lane.
    pub(super) fn flush_lanes(&self, code: &mut Sequence, registers: Registers, conditions: [Predicate; 2]) {
        let [value, high, saved, address, _] = registers.temporaries();
        let (dialect, [must_add, _]) = (code.dialect(), self.predicates);
        let add_to_record =
            |counter: Counter| encode::reduce(dialect, Reduction::Add, address, counter as u32, value).when(must_add);

        code.push(encode::save_predicates(saved, self.predicates));
        let mut skip = None;
        if conditions != [PT; 2] {
            code.extend([encode::ballot(value, conditions[0]), encode::ballot(high, conditions[1])]);
            code.push(encode::any_bit(must_add, A & B, [value, high, RZ]));
            skip = Some(code.branch_forward(BranchCondition::IfAll(!must_add)));
        }
        code.extend(record_address(self.kernel, address, value));
        code.extend([
            encode::compare(must_add, registers.counter(Counter::Invalid), Comparison::AtLeast, SATURATED, PT),
            encode::mov(value, 1),
            encode::mov(high, 0),
            add_to_record(Counter::Invalid),
        ]);
        for counter in &self.counters {
            let count = registers.counter(*counter);
            code.extend([
                encode::compare(must_add, count, Comparison::NotEqual, 0, PT),
                encode::add(value, count, 0),
                encode::mov(count, 0),
                add_to_record(*counter),
            ]);
        }
        if let Some(skip) = skip {
            code.bind(skip);
        }
        code.push(encode::restore_predicates(self.predicates, saved));
    }
}
