//! Puts instructions in a row, with the stalls and waits that the hardware leaves to the compiler.

use super::encode::{self, Done, Op, Taken};
use super::{Dialect, Place, Predicate, Word, field};
use crate::arch::Arch;

const LONGEST_STALL: u32 = 15;
/// A scoreboard shows an instruction this many cycles after its issue.
const SCOREBOARD_DELAY: u32 = 2;

/// A place in a sequence to branch back to, or a forward branch that has no target yet.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// Code that can be put anywhere, and that leaves nothing in flight at its end.
pub struct Sequence {
    arch: &'static Arch,
    words: Vec<Word>,
    /// The cycle in which the next instruction would issue.
    now: u32,
    /// The cycles from which places can be used.
    ready: Vec<(Place, u32)>,
    /// The late instructions that nothing has waited for, each with its scoreboard.
    late: Vec<(Op, u8)>,
    /// The scoreboards for late writes and late reads. They may be the same.
    scoreboards: [u8; 2],
    /// Scoreboards that the next instruction waits for.
    waits: u8,
}

impl Sequence {
    pub const BRANCH_STALL: u32 = 5;

    pub fn new(arch: &'static Arch, scoreboards: [u8; 2]) -> Self {
        Self { arch, words: Vec::new(), now: 0, ready: Vec::new(), late: Vec::new(), scoreboards, waits: 0 }
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.arch.dialect
    }

    /// Makes the next instruction wait for scoreboards of the surrounding code.
    pub fn wait(&mut self, scoreboards: u8) {
        self.waits |= scoreboards;
    }

    /// Lets what the surrounding code has just issued finish, or show on its scoreboard.
    pub fn pause(&mut self, cycles: u32) {
        self.stall_until(self.now + cycles);
    }

    pub fn push(&mut self, op: Op) {
        let touches = |place: &Place| op.reads.contains(place) || op.writes.contains(place);
        for (earlier, scoreboard) in &self.late {
            if earlier.writes.iter().any(touches) || earlier.reads.iter().any(|place| op.writes.contains(place)) {
                self.waits |= 1 << scoreboard;
            }
        }
        let ready = self.ready.iter().filter(|(place, _)| touches(place)).map(|(_, cycle)| *cycle).max();
        self.stall_until(ready.unwrap_or(0));

        let waits = std::mem::take(&mut self.waits);
        self.late.retain(|(_, scoreboard)| waits >> scoreboard & 1 == 0);
        let word = op.word.with(field::WAITS, waits);
        let (field, scoreboard) = match op.done {
            Done::Written => (field::WRITE_SCOREBOARD, self.scoreboards[0]),
            Done::Read => (field::READ_SCOREBOARD, self.scoreboards[1]),
            Done::Soon => {
                let ready: Vec<_> = op.writes.iter().map(|place| (*place, self.now + self.latency(*place))).collect();
                self.ready.extend(ready);
                return self.issue(word, 1);
            }
        };
        self.issue(word.with(field, scoreboard), SCOREBOARD_DELAY);
        self.late.push((op, scoreboard));
    }

    pub fn extend(&mut self, ops: impl IntoIterator<Item = Op>) {
        ops.into_iter().for_each(|op| self.push(op));
    }

    /// Waits until the whole GPU can see the warp's writes.
    pub fn fence(&mut self) {
        self.words.extend(encode::fence());
    }

    /// The place of the next instruction.
    pub fn label(&mut self) -> Label {
        self.settle();
        Label(self.words.len())
    }

    pub fn branch_back(&mut self, taken: Taken, Label(target): Label) {
        let Label(source) = self.branch_forward(taken);
        self.aim(source, target);
    }

    /// A branch to where [`Sequence::land`] is called.
    pub fn branch_forward(&mut self, taken: Taken) -> Label {
        let source = self.label();
        self.push(encode::branch(self.arch.dialect, taken));
        self.pause(Self::BRANCH_STALL - 1);
        source
    }

    pub fn land(&mut self, Label(source): Label) {
        let Label(target) = self.label();
        self.aim(source, target);
    }

    pub fn finish(mut self) -> Vec<Word> {
        self.settle();
        self.words
    }

    /// Ends the active lanes. What they have in flight concerns no code that follows.
    pub fn exit(&mut self) {
        self.push(encode::exit());
        self.pause(Self::BRANCH_STALL - 1);
        self.leave_in_flight();
    }

    /// Stops tracking late instructions. Whoever uses their results must wait for the scoreboard.
    pub fn leave_in_flight(&mut self) {
        self.late.clear();
    }

    fn aim(&mut self, source: usize, target: usize) {
        let distance = (target as i64 - source as i64 - 1) * Word::BYTES as i64;
        self.words[source] = self.words[source].with_branch_distance(self.arch.dialect, distance);
    }

    fn settle(&mut self) {
        self.waits |= self.late.iter().fold(0, |mask, (_, scoreboard)| mask | 1 << scoreboard);
        if self.waits != 0 {
            self.push(encode::nop());
        }
        let last = self.ready.drain(..).map(|(_, cycle)| cycle).max();
        self.stall_until(last.unwrap_or(0));
    }

    fn latency(&self, place: Place) -> u32 {
        match place.0 {
            index if index < Place::uniform(0).0 => self.arch.register_latency,
            index if index < Place::from(Predicate(0)).0 => self.arch.uniform_latency,
            _ => self.arch.predicate_latency,
        }
    }

    fn issue(&mut self, word: Word, stall: u32) {
        self.words.push(word.with_stall(stall));
        self.now += stall;
    }

    fn stall_until(&mut self, cycle: u32) {
        while self.now < cycle {
            let stall = self.words.last().map_or(LONGEST_STALL, |word| word.get(field::STALL) as u32);
            let more = (cycle - self.now).min(LONGEST_STALL - stall);
            match self.words.last_mut() {
                Some(word) if more > 0 => {
                    *word = word.with_stall(stall + more);
                    self.now += more;
                }
                _ => self.issue(encode::nop().word, 1),
            }
        }
    }
}
