//! Remembers the questions about a function that the driver has answered, so that asking again costs little.
//!
//! The first one may make lazy loading load the function, and the hooks have work to do around that. But cuBLAS asks
//! again before each launch. So each question's hash is kept in a set-associative cache, which takes no lock. One that
//! has been evicted is just treated as new.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Handles, current_context, generation};
use crate::driver::{Device, Function};
use crate::sys::hash::mix;

const SETS: usize = 256;
const WAYS: usize = 8;

/// One cache line. An unused way holds 0.
#[repr(align(64))]
struct Set([AtomicU64; WAYS]);

static ANSWERED: [Set; SETS] = [const { Set([const { AtomicU64::new(0) }; WAYS]) }; SETS];

#[derive(Clone, Copy)]
pub enum Question {
    /// For the `CUfunction` of a `CUkernel`.
    Handle(Function),
    /// For any attribute, of a `CUfunction` or of a `CUkernel` on a device.
    Attribute(Function, Option<Device>),
}

/// The hash of a question, of the thread's context, and of the generation of loaded code.
#[derive(Clone, Copy)]
pub struct QuestionKey(u64);

impl Question {
    /// Take it before the call, so that an unload meanwhile makes it void. `None` if the thread has no context.
    #[inline(always)]
    pub fn key(self) -> Option<QuestionKey> {
        let (function, kind) = match self {
            Self::Handle(kernel) => (kernel, 0),
            Self::Attribute(function, None) => (function, 1),
            Self::Attribute(kernel, Some(device)) => (kernel, 2 + u64::from(device.0 as u32)),
        };
        let words = [function.0 as u64, current_context::remembered()?.0 as u64, kind, generation(Handles::LoadedCode)];
        Some(QuestionKey(words.into_iter().fold(0, |hash, word| mix(hash ^ word)) | 1 << 63))
    }
}

impl QuestionKey {
    #[inline(always)]
    fn set(self) -> &'static [AtomicU64; WAYS] {
        &ANSWERED[self.0 as usize % SETS].0
    }

    #[inline(always)]
    pub fn was_answered(self) -> bool {
        self.set().iter().any(|way| way.load(Acquire) == self.0)
    }

    /// It evicts the set's oldest key.
    pub fn note_answered(self) {
        if !self.was_answered() {
            self.set().iter().fold(self.0, |newer, way| way.swap(newer, Release));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_keeps_its_latest_keys() {
        let keys = Vec::from_iter((1..=WAYS as u64 + 2).map(|it| QuestionKey(it * SETS as u64 + 5)));
        assert!(!keys.iter().any(|key| key.was_answered()));
        keys.iter().flat_map(|key| [key, key]).for_each(|key| key.note_answered());
        let kept = Vec::from_iter(keys.iter().map(|key| key.was_answered()));
        assert_eq!((&kept[..2], &kept[2..]), (&[false; 2][..], &[true; WAYS][..]));
    }
}
