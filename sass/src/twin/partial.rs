//! The partial twin: a counting twin that most blocks leave at once, for a copy of the original.
//!
//! The choice rests on the block's index and the last argument alone, so all threads of a block
//! make the same one, and its barriers meet in the same code. Blocks that wait for each other, in
//! a cluster or a grid, do so through memory and barriers that belong to neither copy.
//!
//! No register holds anything at entry, and either copy starts with nothing in flight.

use super::counting::Counting;
use super::{Needs, Probes, Site, scratch};
use crate::choice::{ROUNDS, ROW_FACTOR, SIDE};
use crate::decline::Result;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, Comparison, Reduction, Special, Taken};
use crate::isa::{Predicate, Register, Sequence, Word};
use crate::kernel::{InFlight, Kernel};
use crate::results::PROBED_BLOCKS;

/// Every counting twin has at least these. The first two are a pair, and so are the next two.
const REGISTERS: [Register; 7] =
    [Register(4), Register(5), Register(6), Register(7), Register(8), Register(9), Register(10)];
const SKIP: Predicate = Predicate(6);

pub(super) struct Partial<'a> {
    kernel: &'a Kernel,
    counting: Counting<'a>,
}

impl<'a> Partial<'a> {
    pub fn plan(kernel: &'a Kernel, in_flight: &'a InFlight, max_registers: u32) -> Result<(Self, Needs)> {
        Counting::plan(kernel, in_flight, max_registers).map(|(counting, needs)| (Self { kernel, counting }, needs))
    }
}

/// The start of the entry probe. It ends with the branch that unprobed blocks take, not yet aimed.
pub(super) fn choose(kernel: &Kernel) -> Vec<Word> {
    let [limit, seed, hash, shifted, x, y, z] = REGISTERS;
    let mut code = Sequence::new(kernel.arch, [0, 1]);
    code.extend([
        encode::special(x, Special::BlockX),
        encode::special(y, Special::BlockY),
        encode::special(z, Special::BlockZ),
        encode::load_constant(limit, 2, kernel.parameters.added_constant() + 8),
        encode::multiply_add(hash, z, SIDE as i32, y),
        encode::multiply_add(hash, hash, ROW_FACTOR as i32, seed),
    ]);
    for ((shift, factor), x) in ROUNDS.into_iter().zip([x, Register::ZERO, Register::ZERO]) {
        code.extend([
            encode::shift_right(shifted, hash, shift),
            encode::logic(hash, A ^ B ^ C, [hash, shifted, x]),
            encode::multiply_add(hash, hash, factor as i32, Register::ZERO),
        ]);
    }
    code.push(encode::compare_registers(SKIP, limit, Comparison::Below, hash));
    code.branch_forward(Taken::IfAll(SKIP));
    code.finish()
}

/// A probed block's first thread adds one to the count of such blocks.
fn tally(kernel: &Kernel) -> Vec<Word> {
    let [address, _, value, high, x, y, z] = REGISTERS;
    let mut code = Sequence::new(kernel.arch, [0, 1]);
    code.extend([
        encode::special(x, Special::ThreadX),
        encode::special(y, Special::ThreadY),
        encode::special(z, Special::ThreadZ),
    ]);
    code.extend(scratch::record_address(kernel, address, value));
    code.extend([
        encode::any_bit(SKIP, A | B | C, [x, y, z]),
        encode::mov(value, 1),
        encode::mov(high, 0),
        encode::reduce(kernel.arch.dialect, Reduction::Add, address, PROBED_BLOCKS as u32, value).when(!SKIP),
    ]);
    code.finish()
}

impl Probes for Partial<'_> {
    fn entry(&self) -> Vec<Word> {
        [choose(self.kernel), tally(self.kernel), self.counting.entry()].concat()
    }

    fn before(&self, site: Site) -> Result<Vec<Word>> {
        self.counting.before(site)
    }

    fn at_exit(&self, site: Site) -> Result<Vec<Word>> {
        self.counting.at_exit(site)
    }
}
