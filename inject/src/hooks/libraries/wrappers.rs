//! Pools of wrappers, each of which is bound to a function at run time.
//!
//! A wrapper passes on a fixed number of words, as the untyped ones in `stream_calls.rs` do. There is a pool for each of
//! several sizes, so that none reads far beyond its caller's arguments. Each also passes on the two registers that the
//! first floating-point arguments would be in.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Function;

/// One function of one loaded library.
pub struct Binding {
    pub target: usize,
    pub function: Function,
    /// The addresses of [`super::Library::getters`].
    pub getters: [Option<usize>; 2],
}

/// A call's arguments, by their positions. The upper half of an `int`'s word may hold anything.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(&'a [usize]);

impl Arguments<'_> {
    #[inline]
    pub fn word(self, index: usize) -> usize {
        self.0.get(index).copied().unwrap_or(0)
    }

    #[inline]
    pub fn int(self, index: usize) -> i32 {
        self.word(index) as i32
    }
}

/// The program's call, ready to be made.
pub struct Forward<'a> {
    target: usize,
    words: &'a [usize],
    floats: [f64; 2],
    /// Passes on as many words as the wrapper's pool has.
    make: fn(&Forward<'_>) -> i32,
}

impl Forward<'_> {
    #[inline(always)]
    pub fn call(&self) -> i32 {
        (self.make)(self)
    }
}

/// The index of the slot that holds this binding, which takes a free one if none does yet. Slots are never freed.
fn claim(slots: &[AtomicPtr<Binding>], binding: Binding) -> Option<usize> {
    let key = |it: &Binding| (it.target, it.getters, it.function.parameters.as_ptr(), it.function.variant);
    let (wanted, new) = (key(&binding), Box::into_raw(Box::new(binding)));
    let mut found = None;
    for (index, slot) in slots.iter().enumerate() {
        match slot.compare_exchange(std::ptr::null_mut(), new, AcqRel, Acquire) {
            Ok(_) => return Some(index),
            // SAFETY: a slot's binding lives for good.
            Err(other) if key(unsafe { &*other }) == wanted => {
                found = Some(index);
                break;
            }
            Err(_) => {}
        }
    }
    // SAFETY: no slot has taken it.
    drop(unsafe { Box::from_raw(new) });
    found
}

macro_rules! word {
    ($name:ident) => {
        usize
    };
}

macro_rules! pool {
    ($pool:ident($($word:ident)*) [$($row:literal)*]) => {
        mod $pool {
            use super::*;

            pub const WORDS: usize = [$(stringify!($word)),*].len();
            type Untyped = unsafe extern "C-unwind" fn($(word!($word),)* f64, f64) -> i32;
            const WRAPPERS: &[[Untyped; 8]] = &[$(pool!(@row $row: 0 1 2 3 4 5 6 7)),*];
            static SLOTS: [AtomicPtr<Binding>; 8 * WRAPPERS.len()] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 8 * WRAPPERS.len()];

            unsafe extern "C-unwind" fn wrapper<const SLOT: usize>($($word: usize,)* first: f64, second: f64) -> i32 {
                // SAFETY: the slot was filled before this wrapper was given out, and these are the program's arguments.
                unsafe { enter(&*SLOTS[SLOT].load(Acquire), &[$($word),*], [first, second]) }
            }

            #[inline(never)]
            #[unsafe(link_section = ".text.hot")]
            unsafe fn enter(binding: &Binding, words: &[usize; WORDS], floats: [f64; 2]) -> i32 {
                let forward = Forward { target: binding.target, words, floats, make };
                // SAFETY: the handler is that of the target.
                unsafe { (binding.function.handler)(binding, Arguments(words), &forward) }
            }

            #[unsafe(link_section = ".text.hot")]
            fn make(&Forward { target, words, floats: [first, second], .. }: &Forward<'_>) -> i32 {
                // SAFETY: only `enter` makes a `Forward` with this function, from the program's own call with this many
                // words. A function ignores those beyond its own arguments.
                unsafe {
                    let [$($word),*] = *words.as_ptr().cast::<[usize; WORDS]>();
                    std::mem::transmute::<usize, Untyped>(target)($($word,)* first, second)
                }
            }

            pub fn wrap(binding: Binding) -> Option<usize> {
                Some(*WRAPPERS.as_flattened().get(claim(&SLOTS, binding)?)? as usize)
            }
        }
    };
    (@row $row:literal: $($column:literal)*) => { [$(wrapper::<{ $row * 8 + $column }>),*] };
}

pool!(few(a b c d e f) [0 1]);
pool!(many(a b c d e f g h i j k l m n o p) [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]);
pool!(more(a b c d e f g h i j k l m n o p q r s t u v w x) [0 1 2 3 4 5]);
pool!(most(a b c d e f g h i j k l m n o p q r s t u v w x y z aa ab ac ad) [0]);

/// `None` if no wrapper is left.
pub fn wrap(binding: Binding) -> Option<usize> {
    match binding.function.parameters.len() {
        0..=few::WORDS => few::wrap(binding),
        count if count <= many::WORDS => many::wrap(binding),
        count if count <= more::WORDS => more::wrap(binding),
        count if count <= most::WORDS => most::wrap(binding),
        _ => None,
    }
}
