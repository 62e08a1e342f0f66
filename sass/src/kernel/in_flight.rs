//! The proof that nothing is in flight on a register that a probe touches.
//!
//! The hardware does not track this. The compiler does, with scoreboards, but leaves one out
//! wherever it knows a later wait to cover it, as for the last stores before `EXIT`. So a twin
//! gives a scoreboard to every late instruction that may use a borrowed place, and a probe waits
//! for all of those. A place is never borrowed if such an instruction cannot be given one.

use crate::isa::{ALL_SCOREBOARDS, Class, Effect, Field, Instruction, Place, SCOREBOARDS, Word, field};

/// What it takes to borrow each place, anywhere in a kernel.
pub struct InFlight {
    /// The scoreboards to wait for, or `None` if no wait is enough.
    waits: [Option<u8>; Place::COUNT],
    /// The scoreboard that instructions without one are given.
    pub spare: u8,
}

enum Cover {
    /// Its own scoreboards say when it is done.
    Own,
    /// They do once this field has one.
    Add(Field),
    None,
}

fn cover(instruction: &Instruction) -> Cover {
    let word = instruction.word;
    let has = |field| word.scoreboard(field).is_some();
    let needed = match instruction.class() {
        Class::Warpgroup => return Cover::None,
        _ if has(field::WRITE_SCOREBOARD) => return Cover::Own,
        Class::Store => field::READ_SCOREBOARD,
        Class::Memory(addressing) if addressing.effect == Effect::Write => field::READ_SCOREBOARD,
        Class::Load | Class::LoadConstant | Class::Memory(_) if instruction.has_result() => field::WRITE_SCOREBOARD,
        Class::Load | Class::LoadConstant | Class::Memory(_) => field::READ_SCOREBOARD,
        _ => return Cover::None,
    };
    if has(needed) { Cover::Own } else { Cover::Add(needed) }
}

impl InFlight {
    pub fn of<'a>(code: impl Iterator<Item = &'a Instruction> + Clone) -> Self {
        let spare = quietest(code.clone());
        let mut waits = [Some(0); Place::COUNT];
        for instruction in code {
            let (word, places) = (instruction.word, instruction.late_places());
            let needed = match cover(instruction) {
                Cover::Own => Some(word.scoreboards()),
                Cover::Add(_) => Some(word.scoreboards() | 1 << spare),
                Cover::None => None,
            };
            for Place(index) in &places {
                waits[*index] = waits[*index].zip(needed).map(|(earlier, needed)| earlier | needed);
            }
            // A read scoreboard is not known to cover a predicate that comes as a result.
            if !places.is_empty() && word.scoreboard(field::WRITE_SCOREBOARD).is_none() {
                waits[Place::from(word.predicate(field::PREDICATE_OUT)).0] = None;
            }
        }
        Self { waits, spare }
    }

    /// The scoreboards to wait for before these places may be touched, if any wait is enough.
    pub fn waits(&self, places: impl IntoIterator<Item = Place>) -> Option<u8> {
        places.into_iter().try_fold(0, |mask, Place(index)| Some(mask | self.waits[index]?))
    }

    /// The instruction as the twin has it, if its probes borrow these places.
    pub fn tracked(&self, instruction: &Instruction, borrowed: &[Place]) -> Word {
        let word = instruction.word;
        match cover(instruction) {
            Cover::Add(field) if instruction.late_places().iter().any(|place| borrowed.contains(place)) => {
                // The next instruction may wait for this scoreboard, which shows it two cycles late.
                let tracked = word.with(field, self.spare);
                if word.get(field::STALL) < 2 { tracked.with(field::STALL, 2u8) } else { tracked }
            }
            _ => word,
        }
    }

    /// For each instruction, a scoreboard that probably counts nothing slow just before it. Probes
    /// use it for their own waits. A wrong guess costs only time.
    pub fn idle_scoreboards(code: &[Instruction]) -> Vec<u8> {
        let copies = copy_groups(code.iter());
        let (mut busy, mut slow) = (0, 0);
        let mut idle = Vec::with_capacity(code.len());
        for instruction in code {
            let word = instruction.word;
            (busy, slow) = (busy & !word.waits(), slow & !word.waits());
            let free = [busy | copies, slow | copies, 0].map(|taken| !taken & ALL_SCOREBOARDS);
            idle.push(free.into_iter().find(|free| *free != 0).map_or(0, |free| free.trailing_zeros() as u8));
            busy |= word.scoreboards();
            if matches!(instruction.class(), Class::Memory(_) | Class::Late) {
                slow |= word.scoreboard(field::WRITE_SCOREBOARD).map_or(0, |index| 1 << index);
            }
        }
        idle
    }
}

/// The scoreboards that count groups of asynchronous copies, and so are seldom clear.
fn copy_groups<'a>(code: impl Iterator<Item = &'a Instruction>) -> u8 {
    let commits = code.filter(|instruction| ["LDGDEPBAR", "UTMACMDFLUSH"].contains(&instruction.opcode.name));
    commits.fold(0, |mask, instruction| mask | instruction.word.scoreboards())
}

/// The scoreboard that the kernel uses least.
fn quietest<'a>(code: impl Iterator<Item = &'a Instruction> + Clone) -> u8 {
    let copies = copy_groups(code.clone());
    let uses =
        |index: u8| code.clone().filter(|it| (it.word.waits() | it.word.scoreboards()) >> index & 1 != 0).count();
    (0..SCOREBOARDS).min_by_key(|index| (copies >> index & 1, uses(*index))).unwrap_or(0)
}
