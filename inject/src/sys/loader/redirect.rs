//! Points other objects' imports of a library's functions at wrappers, by patching their global offset tables.
//!
//! Exporting the same names would be simpler. But a program that probes for the library would then find it where it is
//! absent, and with two versions loaded a wrapper could not tell which one its caller meant. Here the loader binds as it
//! always does, and each wrapper calls the very function that it has replaced. An import that is missed is only not seen.
//!
//! Only calls through the procedure linkage table are redirected. Any other word is a function's address, which the
//! program may have compared or replaced.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::ops::{ControlFlow, Range};
use std::sync::Mutex;

use super::elf::{self, Elf};
use super::objects::while_mapped;
use super::slot::Slot;
use crate::sys::fork::CriticalSection;

/// A library that cannot be unloaded for now.
#[derive(Clone, Copy)]
pub struct Exporter<'a>(Elf<'a>);

impl Exporter<'_> {
    /// Calls `visit`, which must not panic, with the object that holds an address.
    pub fn holding<T>(address: usize, mut visit: impl FnMut(Exporter<'_>) -> Option<T>) -> Option<T> {
        while_mapped(address, |object| visit(Exporter(object)))
    }

    pub fn soname(&self) -> Option<&CStr> {
        self.0.soname()
    }

    pub fn definition(&self, name: &CStr) -> Option<usize> {
        self.0.definition(name)
    }
}

/// None of these may panic, or call the loader.
pub struct Rules {
    /// By its soname. Only objects that link to such a library are patched, and never such a library itself.
    pub is_library: fn(&CStr) -> bool,
    /// Whether all the symbols of a library with this soname have that soname for their version.
    pub has_own_version: fn(&CStr) -> bool,
    pub is_function: fn(&CStr) -> bool,
    /// Gives the wrapper for the function of this name in this library.
    pub wrap: fn(Exporter<'_>, &CStr) -> Option<usize>,
}

/// An import that has yet to be patched.
struct Import {
    slot: Slot,
    name: CString,
    /// What it holds until the loader binds it lazily: an address in its object's code.
    own_code: Vec<Range<usize>>,
    /// If it has a version, the libraries that its object links to.
    needed: Option<Vec<CString>>,
    /// Its value when it was last found that only the loader can choose its definition.
    ambiguous_at: Option<usize>,
}

/// Its lock is taken inside the loader's, which lets one thread in at a time. So no update is skipped because of another.
pub struct Redirector(Mutex<Option<Imports>>);

#[derive(Default)]
struct Imports {
    /// The loader's counts of the objects that it has loaded and unloaded, at the latest search.
    loads: u64,
    unloads: u64,
    /// The objects that have been searched, by their addresses.
    searched: HashSet<usize>,
    pending: Vec<Import>,
}

impl Redirector {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Patches what can be patched by now. It never waits for another thread's `dlopen`.
    pub fn update(&self, rules: &Rules) {
        let _section = CriticalSection::enter();
        // No object is unloaded while this callback runs.
        elf::iterate(|info| {
            if let Ok(mut imports) = self.0.try_lock() {
                imports.get_or_insert_default().update(info, rules);
            }
            ControlFlow::Break(())
        });
    }
}

impl Imports {
    fn update(&mut self, info: &libc::dl_phdr_info, rules: &Rules) {
        if info.dlpi_subs != self.unloads {
            *self = Self { unloads: info.dlpi_subs, ..Self::default() };
        }
        if info.dlpi_adds != self.loads {
            self.loads = info.dlpi_adds;
            self.search(rules);
        }
        self.pending.retain_mut(|import| import.try_to_patch(rules).is_continue());
    }

    fn search(&mut self, rules: &Rules) {
        elf::for_each_loaded(|object| {
            let is_user = object.needed().any(rules.is_library) && !object.soname().is_some_and(rules.is_library);
            if is_user && self.searched.insert(object.bias) {
                let code = object.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_X != 0);
                let own_code = Vec::from_iter(code.map(|(addresses, _)| addresses));
                for (address, import) in object.plt_imports().filter(|(_, it)| (rules.is_function)(it.name())) {
                    let Some(slot) = Slot::new(object, address) else { continue };
                    let needed =
                        if import.is_versioned() { Some(object.needed().map(CString::from).collect()) } else { None };
                    let (name, own_code) = (import.name().into(), own_code.clone());
                    self.pending.push(Import { slot, name, own_code, needed, ambiguous_at: None });
                }
            }
            ControlFlow::Continue(())
        });
    }
}

impl Import {
    /// The object's definition of it, unless the loader would pass that over for its version.
    fn definition_in(&self, object: Elf<'_>, rules: &Rules) -> Option<usize> {
        if let (Some(needed), Some(soname)) = (&self.needed, object.soname())
            && (rules.has_own_version)(soname)
            && !needed.iter().any(|it| **it == *soname)
        {
            return None;
        }
        object.definition(&self.name)
    }

    /// Breaks if nothing more is to be done for it.
    fn try_to_patch(&mut self, rules: &Rules) -> ControlFlow<()> {
        let value = self.slot.read();
        if self.ambiguous_at == Some(value) || !self.slot.is_settled() {
            return ControlFlow::Continue(());
        }
        let is_lazy = self.own_code.iter().any(|code| code.contains(&value));
        let (mut definitions, mut is_relocated) = (0, false);
        elf::for_each_loaded(|object| {
            definitions += usize::from(self.definition_in(object, rules).is_some());
            is_relocated |= object.holds(value);
            ControlFlow::Continue(())
        });
        if is_lazy && definitions > 1 {
            self.ambiguous_at = Some(value);
            return ControlFlow::Continue(());
        }
        if !is_relocated {
            return ControlFlow::Continue(());
        }
        elf::for_each_loaded(|object| {
            if self.definition_in(object, rules).is_some_and(|address| is_lazy || address == value)
                && let Some(wrapper) = (rules.wrap)(Exporter(object), &self.name)
            {
                self.slot.replace(value, wrapper);
            }
            ControlFlow::Continue(())
        });
        ControlFlow::Break(())
    }
}
