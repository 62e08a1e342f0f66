//! The objects that are loaded, which the program may unload at any time.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::elf::{self, Elf};
use crate::sys::fork::CriticalSection;

/// The most bytes that are copied while the loader is locked.
const MAX_PIECE: usize = 256 << 10;

/// The executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Empty for the executable.
    pub path: String,
    /// The mapped part of it that was asked about.
    pub segment: Range<usize>,
    pub writable: bool,
}

impl Object {
    pub fn holding(address: usize) -> Option<Self> {
        while_mapped(address, |object| Self::new(object, address))
    }

    fn new(object: Elf<'_>, address: usize) -> Option<Self> {
        let (segment, flags) = object.segment_holding(address)?;
        if flags & libc::PF_R == 0 {
            return None;
        }
        Some(Self { path: object.path.to_string_lossy().into_owned(), segment, writable: flags & libc::PF_W != 0 })
    }

    pub fn is_ours(address: usize) -> bool {
        Elf::own().holds(address)
    }

    /// Shows `read` bytes of this object, unless it has been unloaded. The loader is locked meanwhile, and forks wait,
    /// so `read` should look at a few headers and no more.
    pub fn inspect<T>(&self, addresses: Range<usize>, mut read: impl FnMut(&[u8]) -> T) -> Option<T> {
        while_mapped(addresses.start, |object| {
            if Self::new(object, addresses.start)? != *self || addresses.end > self.segment.end {
                return None;
            }
            // SAFETY: the range lies in a readable segment, which the loader's lock keeps mapped.
            let bytes = unsafe { std::slice::from_raw_parts(addresses.start as *const u8, addresses.len()) };
            // A panic must not cross the loader.
            catch_unwind(AssertUnwindSafe(|| read(bytes))).ok()
        })
    }

    /// Appends bytes of this object to `copy`, unless it has been unloaded. The loader is locked for one piece at a time.
    pub fn copy(&self, addresses: Range<usize>, mut copy: Vec<u8>) -> Option<Vec<u8>> {
        for start in addresses.clone().step_by(MAX_PIECE) {
            let piece = start..addresses.end.min(start + MAX_PIECE);
            prefault(&piece);
            self.inspect(piece, |bytes| copy.extend_from_slice(bytes))?;
        }
        Some(copy)
    }
}

/// Has the kernel read these pages now, so that no slow disk is waited for under the loader's lock. Linux before 5.14
/// refuses, and then reads them as they are touched.
fn prefault(addresses: &Range<usize>) {
    let start = addresses.start & !(crate::sys::process::page_size() - 1);
    // SAFETY: the advice changes no byte, and fails if the range is no longer mapped.
    unsafe { libc::madvise(start as _, addresses.end - start, libc::MADV_POPULATE_READ) };
}

/// Calls `visit` with the object that holds `address`, while no object can be unloaded. It must not panic.
pub(super) fn while_mapped<T>(address: usize, mut visit: impl FnMut(Elf<'_>) -> Option<T>) -> Option<T> {
    let (_section, mut result) = (CriticalSection::enter(), None);
    elf::for_each_loaded(|object| {
        if !object.holds(address) {
            return ControlFlow::Continue(());
        }
        result = visit(object);
        ControlFlow::Break(())
    });
    result
}

/// Tells loaded objects apart: a path, and the address at which it was mapped.
pub type ObjectId = (CString, usize);

/// The symbols with this prefix that objects import, sorted and each once. It leaves out ours and those in `seen`, to
/// which it adds the others: reading every object's relocations takes milliseconds in a large program.
pub fn imports(prefix: &[u8], seen: &mut HashSet<ObjectId>) -> Vec<CString> {
    let (section, mut names) = (CriticalSection::enter(), Vec::new());
    elf::for_each_loaded(|object| {
        if !object.is_own() && seen.insert((object.path.into(), object.bias)) {
            let all = object.imports().map(|(_, import)| import.name());
            names.extend(all.filter(|name| name.to_bytes().starts_with(prefix)).map(CString::from));
        }
        ControlFlow::Continue(())
    });
    drop(section);
    names.sort_unstable();
    names.dedup();
    names
}

/// Whether a loaded library whose file's name starts so exports this symbol. Unlike `dlsym`, it does not wait for
/// another thread's `dlopen`.
pub fn is_defined(file: &[u8], name: &CStr) -> bool {
    if super::missing_import().is_some() {
        return false;
    }
    let (_section, mut is_found) = (CriticalSection::enter(), false);
    elf::for_each_loaded(|object| {
        let is_it = object.path.to_bytes().rsplit(|byte| *byte == b'/').next().is_some_and(|it| it.starts_with(file));
        is_found = is_it && object.definition(name).is_some();
        if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    is_found
}

/// The definition that one of our exports hides, where that is certain without asking `dlsym`. It is either in an object
/// that the process started with, or the only one after ours and in the object that holds the address `pinned`.
pub fn certain_next_symbol(name: &CStr, pinned: Option<usize>) -> Option<usize> {
    if super::missing_import().is_some() {
        return None;
    }
    let (_section, mut found) = (CriticalSection::enter(), None);
    // Objects come in the order of their loading. Those before libc are all in the global scope, and searched in that order.
    let (mut is_after_ours, mut is_after_libc) = (false, false);
    elf::for_each_loaded(|object| {
        if is_after_ours && let Some(address) = object.definition(name) {
            let is_pinned = pinned.is_some_and(|pinned| object.holds(pinned));
            found = if !is_after_libc || is_pinned { Some(address) } else { None };
            // After libc, the pinned object's is certain only if no later one has another.
            if !(is_after_libc && is_pinned) {
                return ControlFlow::Break(());
            }
        }
        is_after_ours |= object.is_own();
        is_after_libc = is_after_libc || object.definition(c"__libc_start_main").is_some();
        ControlFlow::Continue(())
    });
    found
}

/// The size of all objects' thread-local variables.
pub fn thread_local_bytes() -> usize {
    let (_section, mut bytes) = (CriticalSection::enter(), 0);
    elf::for_each_loaded(|object| {
        bytes += object.segments(libc::PT_TLS).map(|(addresses, _)| addresses.len()).sum::<usize>();
        ControlFlow::Continue(())
    });
    bytes
}

/// How many objects have been loaded so far, those that were unloaded again included. It makes no system call.
pub fn load_count() -> u64 {
    let (_section, mut count) = (CriticalSection::enter(), 0);
    elf::iterate(|info| {
        count = info.dlpi_adds;
        ControlFlow::Break(())
    });
    count
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::sys::loader::symbol_from;

    #[test]
    fn a_new_library_adds_to_the_count_and_to_the_imports() {
        let folder = tempfile::tempdir().unwrap();
        let source = "void probe_called(void); __attribute__((weak)) void probe_taken(void);
            void *probe_defined(void) { probe_called(); probe_called(); return probe_taken; }";
        std::fs::write(folder.path().join("probe.c"), source).unwrap();
        let arguments = "-shared -fPIC -Wl,-z,lazy probe.c -o probe.so".split(' ');
        assert!(Command::new("cc").args(arguments).current_dir(folder.path()).status().unwrap().success());

        let (before, mut seen) = (load_count(), HashSet::new());
        assert!(imports(b"probe_", &mut seen).is_empty());
        let path = CString::new(folder.path().join("probe.so").to_str().unwrap()).unwrap();
        symbol_from(&path, c"probe_defined").unwrap();
        assert!(load_count() > before);
        assert_eq!(imports(b"probe_", &mut seen), [c"probe_called", c"probe_taken"].map(CString::from));
        assert!(imports(b"probe_", &mut seen).is_empty());
    }
}
