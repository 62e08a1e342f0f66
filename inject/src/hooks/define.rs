//! The macros that turn an entry of [the table](super::table) into a hook's exports and wrappers.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::call;
use crate::sys::loader;
use crate::{driver, runtime};

/// The most functions that one hook can wrap.
pub const WRAPPERS: usize = 16;
/// In a wrapper's slot, above the bits of any address.
pub const PER_THREAD: usize = 1 << 63;

pub struct Hook {
    /// Each with whether it takes a null stream for the thread's own.
    pub exports: &'static [(&'static CStr, bool)],
    pub names: &'static [(&'static CStr, Range<i32>)],
    /// What each wrapper stands for.
    pub slots: [AtomicUsize; WRAPPERS],
    pub wrapper: fn(usize) -> usize,
}

impl Hook {
    /// A function that does what `target` does, through this hook. `None` if no wrapper is left.
    pub fn wrap(&self, target: usize, per_thread: bool) -> Option<usize> {
        claim(&self.slots, target | if per_thread { PER_THREAD } else { 0 }).map(self.wrapper)
    }
}

/// The index of the slot that holds `wanted`, which takes a free one if none does yet.
pub fn claim(slots: &[AtomicUsize], wanted: usize) -> Option<usize> {
    slots.iter().position(|slot| slot.compare_exchange(0, wanted, AcqRel, Acquire).err().is_none_or(|it| it == wanted))
}

/// The function that an export of ours hides, remembered in `known`.
pub fn hidden(known: &AtomicUsize, name: &CStr) -> Option<usize> {
    if known.load(Relaxed) == 0 {
        known.store(find_hidden(name)?, Release);
    }
    // Another thread may have only just loaded the driver.
    Some(known.load(Acquire))
}

#[cold]
fn find_hidden(name: &CStr) -> Option<usize> {
    let certain = loader::certain_next_symbol(name, driver::pinned_address());
    // A library that was opened with RTLD_LOCAL has a driver that is not next in any order.
    let address = certain.or_else(|| loader::next_symbol(name)).or_else(|| driver::driver_symbol(name))?;
    // This may be the process's first hooked call, and one whose hook starts nothing.
    runtime::guard(|_| _ = call::start_runtime().inspect(|runtime| runtime.look_up_symbols()));
    Some(address)
}

macro_rules! export {
    ($name:ident, $per_thread:expr, ($($argument:ident: $type:ty),*)) => {
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[cfg_attr(test, allow(dead_code))]
        #[allow(non_snake_case)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> Status {
            static TARGET: AtomicUsize = AtomicUsize::new(0);
            match hidden(&TARGET, crate::sys::c_name!($name)) {
                // SAFETY: the symbol has this signature, and the arguments are the caller's.
                Some(target) => unsafe { enter(target, $per_thread, $($argument),*) },
                None => Status::NOT_FOUND,
            }
        }
    };
}

/// The closure that makes the program's call.
macro_rules! original {
    ($target:ident($($argument:ident: $type:ty),*)) => {
        // SAFETY: the promise of `enter`'s caller.
        || unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*) -> Status>($target)($($argument),*) }
    };
}

/// Defines a function of this name that runs the hook. Its caller promises that `target` has this signature, and that
/// the arguments are valid for it.
macro_rules! enter {
    (GUARDED, [$($attribute:meta),*], $name:ident($($argument:ident: $type:ty),*), $call:ident => $handler:expr, [$($shortcut:expr)?]) => {
        $(#[$attribute])*
        #[allow(clippy::too_many_arguments)]
        unsafe fn $name(target: usize, per_thread: bool, $($argument: $type),*) -> Status {
            let _original = original!(target($($argument: $type),*));
            $(
                let $call = call::Light { original: _original, per_thread };
                #[allow(unused_unsafe)]
                // SAFETY: as for a handler.
                if let Some(status) = unsafe { $shortcut } {
                    return status;
                }
            )?
            // SAFETY: the caller's promise.
            unsafe { handle(target, per_thread, $($argument),*) }
        }
    };
    (LIGHT, [$($attribute:meta),*], $name:ident($($argument:ident: $type:ty),*), $call:ident => $handler:expr, []) => {
        $(#[$attribute])*
        unsafe fn $name(target: usize, per_thread: bool, $($argument: $type),*) -> Status {
            let $call = call::Light { original: original!(target($($argument: $type),*)), per_thread };
            #[allow(unused_unsafe)]
            // SAFETY: a handler uses the arguments only as the driver's documentation says that it does.
            unsafe { $handler }
        }
    };
}

/// Defines `handle`, which is a guarded hook without its shortcut.
macro_rules! handle {
    (GUARDED, ($($argument:ident: $type:ty),*), $call:ident => $handler:expr) => {
        #[cold]
        #[inline(never)]
        #[allow(clippy::too_many_arguments)]
        unsafe fn handle(target: usize, per_thread: bool, $($argument: $type),*) -> Status {
            let original = original!(target($($argument: $type),*));
            #[allow(unused_unsafe)]
            // SAFETY: a handler uses the arguments only as the driver's documentation says that it does.
            call::intercept(target, per_thread, &original, |$call| unsafe { $handler })
        }
    };
    (LIGHT, $($unused:tt)*) => {};
}

macro_rules! wrappers {
    ([$($section:meta)?], ($($argument:ident: $type:ty),*)) => {
        unsafe extern "C-unwind" fn wrapper<const SLOT: usize>($($argument: $type),*) -> Status {
            let slot = HOOK.slots[SLOT].load(Acquire);
            // SAFETY: the slot was filled with a function of this signature before it was given out.
            unsafe { enter(slot & !PER_THREAD, slot & PER_THREAD != 0, $($argument),*) }
        }

        /// Most programs use no other. So it goes into the hook's section, with a copy of the hook that saves passing the
        /// arguments on.
        $(#[$section])?
        unsafe extern "C-unwind" fn first_wrapper($($argument: $type),*) -> Status {
            let slot = HOOK.slots[0].load(Acquire);
            // SAFETY: as for the others.
            unsafe { enter_inline(slot & !PER_THREAD, slot & PER_THREAD != 0, $($argument),*) }
        }

        const ALL_WRAPPERS: [unsafe extern "C-unwind" fn($($type),*) -> Status; WRAPPERS] = [
            first_wrapper, wrapper::<1>, wrapper::<2>, wrapper::<3>, wrapper::<4>, wrapper::<5>, wrapper::<6>, wrapper::<7>,
            wrapper::<8>, wrapper::<9>, wrapper::<10>, wrapper::<11>, wrapper::<12>, wrapper::<13>, wrapper::<14>, wrapper::<15>,
        ];
    };
}

/// After the list's name, each entry is `name(arguments) |call| handler; [exports; per-thread exports] [name at
/// versions]`. A frequent call has its section before its name. After a guarded handler, `or` gives a shortcut: it takes
/// a `Light` call, and gives `None` if it has not made it.
macro_rules! hooks {
    ($list:ident: $($(#[$section:meta])? $module:ident $signature:tt |$call:ident| $handler:expr $(, or $shortcut:expr)?;
        [$($export:ident),* $(; $($per_thread:ident),*)?] [$($name:ident at $versions:expr),*])*) => {
        $(mod $module {
            use super::*;

            // Each copy has closures of its own. One with two callers would not be inlined.
            enter!($list, [inline(never) $(, $section)?], enter $signature, $call => $handler, [$($shortcut)?]);
            enter!($list, [inline(always)], enter_inline $signature, $call => $handler, [$($shortcut)?]);
            handle!($list, $signature, $call => $handler);
            wrappers!([$($section)?], $signature);
            $(export!($export, false, $signature);)*
            $($(export!($per_thread, true, $signature);)*)?

            pub static HOOK: Hook = Hook {
                exports: &[$((crate::sys::c_name!($export), false)),* $($(, (crate::sys::c_name!($per_thread), true))*)?],
                names: &[$((crate::sys::c_name!($name), $versions)),*],
                slots: [const { AtomicUsize::new(0) }; WRAPPERS],
                wrapper: |slot| ALL_WRAPPERS[slot] as usize,
            };
        })*

        static $list: &[&Hook] = &[$(&$module::HOOK),*];
    };
}

pub(super) use {enter, export, handle, hooks, original, wrappers};
