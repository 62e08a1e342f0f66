//! Room on each thread's stack for probes that have no registers of their own.
//!
//! The twin starts its stack lower than the original does. Probes reach the room above it through
//! the stack pointer, so that must be known everywhere.

use super::Kernel;
use crate::isa::{Class, Flow, Register, field};

/// A stack pointer that is set once, at the kernel's start, and moved at most once.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    /// The instruction that sets it, which a twin does without.
    pub set_at: usize,
    /// The instruction that makes the kernel's frame, and the frame's size.
    frame: Option<(usize, u32)>,
}

impl Stack {
    /// The bytes of room. A multiple of any alignment that a local variable is likely to have.
    pub const ROOM: u32 = 128;
    /// Probes reach the room with a 24-bit offset.
    const MAX_FRAME: u32 = 1 << 20;

    /// `None` if the stack pointer is not always known, as with recursion or `alloca`.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let entry = kernel.functions.first()?;
        let mut writes = kernel.instructions().enumerate().filter(|(_, instruction)| {
            let is_barrier_move = instruction.class() == Class::Store || instruction.touches_only_barriers();
            instruction.word.register(field::DESTINATION) == Register::STACK
                && instruction.flow().is_none()
                && !is_barrier_move
        });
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
        let Some((at, adjust)) = writes.next() else { return Some(Self { set_at, frame: None }) };
        let size =
            u32::try_from(-i64::from(adjust.adds_to(Register::STACK)?)).ok().filter(|size| *size <= Self::MAX_FRAME)?;
        (runs_once(at) && writes.next().is_none()).then_some(Self { set_at, frame: Some((at, size)) })
    }

    /// Where the room starts, from the stack pointer, just before an instruction of a function.
    pub fn room(&self, function: usize, instruction: usize) -> u32 {
        self.frame.filter(|(at, _)| function > 0 || instruction > *at).map_or(0, |(_, size)| size)
    }
}
