//! Room on each thread's stack for probes that have no registers of their own.
//!
//! The twin starts its stack lower than the original does, and probes keep their counts in the room
//! above it. Where the stack pointer is known everywhere, they reach the room through that. Where
//! callees move it, a probe makes a frame as a callee would, puts registers aside there, and then
//! loads the room's address.

use super::Kernel;
use super::calls::{self, Routine};
use crate::cubin::attribute;
use crate::isa::{Class, Flow, Instruction, Place, Register, field};

/// A stack of a bounded size, whose pointer is set once, at the kernel's start.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    /// The instruction that sets it, which a twin does without.
    pub set_at: usize,
    frames: Frames,
}

#[derive(Clone, Copy, Debug)]
enum Frames {
    None,
    /// The instruction that makes the kernel's frame, and the frame's size.
    One(usize, u32),
    Several,
}

fn moves_pointer(instruction: &Instruction) -> bool {
    let is_barrier_move = instruction.class() == Class::Store || instruction.touches_only_barriers();
    instruction.word.register(field::DESTINATION) == Register::STACK && instruction.flow().is_none() && !is_barrier_move
}

impl Stack {
    /// The bytes of room. A multiple of any alignment that a local variable is likely to have.
    pub const ROOM: u32 = 128;
    /// The bytes of a probe's own frame, where [`Stack::room`] is not known.
    pub const PROBE_FRAME: u32 = 48;
    /// The stack pointer is always a multiple of this.
    const ALIGNMENT: i32 = 8;
    /// Probes reach the room with a 24-bit offset.
    const MAX_FRAME: u32 = 1 << 20;

    /// `None` if the stack has no fixed size, as with recursion or `alloca`.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let entry = kernel.functions.first()?;
        let mut writes = kernel.instructions().enumerate().filter(|(_, it)| moves_pointer(it));
        let (set_at, load) = writes.next()?;
        let mut prologue = entry.code.get(..set_at)?.iter().zip(&entry.targets).enumerate();
        let leads_to_load = prologue.all(|(at, (it, target))| match it.flow() {
            Some(Flow::Branch) => target.is_some_and(|target| (at + 1..=set_at).contains(&target)),
            flow => flow.is_none(),
        });
        if set_at > 0 && !(kernel.arch.has_prologue && leads_to_load) {
            return None;
        }
        let runs_once = |at: usize| {
            let straight = entry.block_ends.iter().take(at).skip(set_at).all(Option::is_none) && at < entry.code.len();
            let revisited = entry
                .code
                .iter()
                .zip(&entry.targets)
                .skip(set_at)
                .any(|(it, target)| !it.is_indirect() && target.is_some_and(|target| target <= at));
            straight && !revisited
        };
        if load.constant() != Some((0, Some(kernel.arch.stack_top))) || !load.copies_constant() || !runs_once(set_at) {
            return None;
        }
        let frames = match (writes.next(), writes.next()) {
            (None, _) => Frames::None,
            (Some((at, adjust)), None) if runs_once(at) => {
                let size = u32::try_from(-i64::from(adjust.adds_to(Register::STACK)?)).ok();
                Frames::One(at, size.filter(|size| *size <= Self::MAX_FRAME)?)
            }
            _ => is_bounded(kernel, set_at).then_some(Frames::Several)?,
        };
        Some(Self { set_at, frames })
    }

    /// Where the room starts, from the stack pointer, just before an instruction of a function.
    /// `None` if that depends on who called.
    pub fn room(&self, function: usize, instruction: usize) -> Option<i32> {
        match self.frames {
            Frames::One(at, size) if function > 0 || instruction > at => Some(size as i32),
            Frames::None | Frames::One(..) => Some(0),
            Frames::Several => None,
        }
    }

    /// The stack pointer, if probes move it.
    pub fn borrowed(&self) -> Option<Place> {
        matches!(self.frames, Frames::Several).then_some(Register::STACK.into())
    }

    /// How many bytes more than the original the twin needs.
    pub fn added_bytes(&self) -> u32 {
        Self::ROOM + self.borrowed().map_or(0, |_| Self::PROBE_FRAME)
    }
}

/// Whether the size that the cubin declares holds for every thread. If not, a thread may need all
/// that the context gives it, and has no room to spare.
fn is_bounded(kernel: &Kernel, set_at: usize) -> bool {
    let sizes = kernel.cubin.attributes(None).iter().filter(|it| it.code == attribute::MIN_STACK_SIZE);
    let declared = sizes.filter(|it| it.word(0) == kernel.functions[0].symbol).map(|it| it.word(1)).max();
    declared.is_some_and(|size| size <= Stack::MAX_FRAME)
        && !kernel.instructions().any(Instruction::reaches_below_stack)
        && calls::without_recursion(kernel).is_some_and(|all| all.iter().all(|it| has_fixed_frame(kernel, it, set_at)))
}

/// Whether a routine lowers the stack pointer at most once, by a constant and to align it.
fn has_fixed_frame(kernel: &Kernel, routine: &Routine, set_at: usize) -> bool {
    let function = &kernel.functions[routine.function];
    let in_loop = |at: usize| {
        let leads_back = |from: usize| {
            function.code[from].flow() == Some(Flow::Branch) && function.targets[from].is_some_and(|to| to <= at)
        };
        (at..routine.code.end).any(leads_back)
    };
    let moves = routine.code.clone().filter(|at| moves_pointer(&function.code[*at]));
    let (mut lowered, mut aligned) = (false, false);
    moves.filter(|at| (routine.function, *at) != (0, set_at)).all(|at| {
        let instruction = &function.code[at];
        match instruction.adds_to(Register::STACK) {
            Some(bytes) if bytes % Stack::ALIGNMENT != 0 => false,
            Some(..0) => !std::mem::replace(&mut lowered, true) && !in_loop(at),
            Some(_) => true,
            None if instruction.rounds_down(Register::STACK) => !std::mem::replace(&mut aligned, true),
            // An aligned frame ends with the old pointer, which another register has kept.
            None => aligned && instruction.copies_register(),
        }
    })
}
