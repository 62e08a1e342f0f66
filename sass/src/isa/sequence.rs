//! An assembler for probes, which fills in the stall counts and wait masks.
//!
//! It keeps the instructions in the given order and tracks hazards as it goes. For a fixed-latency
//! result it records the cycle in which that is ready, and stalls any use until then. A
//! variable-latency instruction gets a scoreboard, on which the first dependent instruction waits.
//! Everything is drained before a label or a branch, so no state has to cross one.

use super::encode::{self, BranchCondition, Completion, Op};
use super::{Dialect, Location, Word, field};

const MAX_STALL: u32 = 15;
/// An instruction increments its scoreboard this many cycles after its issue.
const SCOREBOARD_DELAY: u32 = 2;

/// The latencies of fixed-latency instructions, in cycles.
#[derive(Clone, Copy, Debug)]
pub struct Latencies {
    /// Until a probe's result in a register can be used.
    pub register: u32,
    pub predicate: u32,
    pub uniform: u32,
    /// Of the slowest arithmetic instruction that a kernel may have.
    pub max_arithmetic: u32,
    /// Of the slowest matrix instruction.
    pub max_matrix: u32,
}

/// The scoreboards that a sequence gives to its variable-latency instructions.
#[derive(Clone, Copy)]
pub struct Scoreboards {
    write: u8,
    read: u8,
}

impl Scoreboards {
    /// For probes at entry and exit, where sharing a scoreboard with the kernel costs little.
    pub const FIRST_TWO: Self = Self { write: 0, read: 1 };

    pub fn single(index: u8) -> Self {
        Self { write: index, read: index }
    }
}

/// A position in a sequence: a target to branch back to, or a forward branch without a target yet.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// Position-independent code that leaves nothing in flight at its end.
pub struct Sequence {
    dialect: &'static Dialect,
    latencies: Latencies,
    words: Vec<Word>,
    /// The cycle in which the next instruction would issue.
    cycle: u32,
    /// The results of fixed-latency instructions, each with the cycle from which it can be used.
    ready: Vec<(Location, u32)>,
    /// The variable-latency instructions that nothing has waited for, each with its scoreboard.
    pending: Vec<(Op, u8)>,
    scoreboards: Scoreboards,
    /// The scoreboards that the next instruction waits for.
    wait_mask: u8,
}

impl Sequence {
    pub const BRANCH_STALL: u32 = 5;

    pub fn new(dialect: &'static Dialect, latencies: Latencies, scoreboards: Scoreboards) -> Self {
        let (words, ready, pending) = (Vec::new(), Vec::new(), Vec::new());
        Self { dialect, latencies, words, cycle: 0, ready, pending, scoreboards, wait_mask: 0 }
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    /// Makes the next instruction wait for scoreboards of the surrounding code.
    pub fn wait(&mut self, scoreboards: u8) {
        self.wait_mask |= scoreboards;
    }

    /// Stalls, so that what the surrounding code has just issued can finish, or reach its
    /// scoreboard.
    pub fn pause(&mut self, cycles: u32) {
        self.stall_until(self.cycle + cycles);
    }

    pub fn push(&mut self, op: Op) {
        let touches = |location: &Location| op.reads.contains(location) || op.writes.contains(location);
        for (earlier, scoreboard) in &self.pending {
            if earlier.writes.iter().any(touches) || earlier.reads.iter().any(|location| op.writes.contains(location)) {
                self.wait_mask |= 1 << scoreboard;
            }
        }
        let ready = self.ready.iter().filter(|(location, _)| touches(location)).map(|(_, cycle)| *cycle).max();
        self.stall_until(ready.unwrap_or(0));

        let wait_mask = std::mem::take(&mut self.wait_mask);
        self.pending.retain(|(_, scoreboard)| wait_mask >> scoreboard & 1 == 0);
        let word = op.word.with(field::WAIT_MASK, wait_mask);
        let (field, scoreboard) = match op.completion {
            Completion::WriteScoreboard => (field::WRITE_SCOREBOARD, self.scoreboards.write),
            Completion::ReadScoreboard => (field::READ_SCOREBOARD, self.scoreboards.read),
            Completion::FixedLatency => {
                let ready: Vec<_> =
                    op.writes.iter().map(|location| (*location, self.cycle + self.latency(*location))).collect();
                self.ready.extend(ready);
                return self.issue(word, 1);
            }
        };
        self.issue(word.with(field, scoreboard), SCOREBOARD_DELAY);
        self.pending.push((op, scoreboard));
    }

    pub fn extend(&mut self, ops: impl IntoIterator<Item = Op>) {
        for op in ops {
            self.push(op);
        }
    }

    /// Waits until the whole GPU can see the warp's writes.
    pub fn fence(&mut self) {
        self.words.extend(encode::fence());
    }

    /// The position of the next instruction.
    pub fn label(&mut self) -> Label {
        self.drain();
        Label(self.words.len())
    }

    pub fn branch_back(&mut self, condition: BranchCondition, Label(target): Label) {
        let Label(source) = self.branch_forward(condition);
        self.set_target(source, target);
    }

    /// A branch whose target a later [`Sequence::bind`] sets.
    pub fn branch_forward(&mut self, condition: BranchCondition) -> Label {
        let source = self.label();
        self.push(encode::branch(self.dialect, condition));
        self.pause(Self::BRANCH_STALL - 1);
        source
    }

    /// Makes the next instruction the target of a forward branch.
    pub fn bind(&mut self, Label(source): Label) {
        let Label(target) = self.label();
        self.set_target(source, target);
    }

    pub fn finish(mut self) -> Vec<Word> {
        self.drain();
        self.words
    }

    /// Exits the active lanes. No later code can depend on what they still have in flight.
    pub fn exit(&mut self) {
        self.push(encode::exit());
        self.pause(Self::BRANCH_STALL - 1);
        self.forget_pending();
    }

    /// Stops tracking variable-latency instructions. Code that uses their results must wait for the
    /// scoreboard itself.
    pub fn forget_pending(&mut self) {
        self.pending.clear();
    }

    fn set_target(&mut self, source: usize, target: usize) {
        let distance = (target as i64 - source as i64 - 1) * Word::BYTES as i64;
        self.words[source] = self.words[source].with_branch_distance(self.dialect, distance);
    }

    /// Waits until every instruction so far is done.
    fn drain(&mut self) {
        self.wait_mask |= self.pending.iter().fold(0, |mask, (_, scoreboard)| mask | 1 << scoreboard);
        if self.wait_mask != 0 {
            self.push(encode::nop());
        }
        let last = self.ready.drain(..).map(|(_, cycle)| cycle).max();
        self.stall_until(last.unwrap_or(0));
    }

    fn latency(&self, location: Location) -> u32 {
        if location.is_register() {
            self.latencies.register
        } else if location.is_predicate() {
            self.latencies.predicate
        } else {
            self.latencies.uniform
        }
    }

    fn issue(&mut self, word: Word, stall: u32) {
        self.words.push(word.with_stall(stall));
        self.cycle += stall;
    }

    /// Lengthens the last instruction's stall, and adds NOPs where that is not enough.
    fn stall_until(&mut self, until: u32) {
        while self.cycle < until {
            let stall = self.words.last().map_or(MAX_STALL, |word| word.get(field::STALL) as u32);
            let more = (until - self.cycle).min(MAX_STALL - stall);
            match self.words.last_mut() {
                Some(word) if more > 0 => {
                    *word = word.with_stall(stall + more);
                    self.cycle += more;
                }
                _ => self.issue(encode::nop().word, 1),
            }
        }
    }
}
