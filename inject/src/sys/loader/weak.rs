//! Keeps our exports from passing for a driver with programs that test a weak reference, as in `if (cuLaunchKernel)`.
//!
//! The loader binds such a reference to our export, where it would have left it null. This makes it null again in the
//! objects that the program starts with. It comes too late for their constructors, and too early for later `dlopen`s.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::mm::{MprotectFlags, mprotect};

use super::elf::{self, Elf};
use super::symbols::next_symbol;
use crate::sys::fork::CriticalSection;
use crate::sys::process::page_size;

/// A word that the loader has filled with the address of one of our exports.
struct Reference {
    slot: usize,
    name: std::ffi::CString,
    /// Whether its page was made read-only after relocation (RELRO).
    is_protected: bool,
}

/// It reads only tables that the loader has just read. Unless it finds such a reference, it allocates nothing and
/// makes no system call.
pub fn unbind_weak_references() {
    let (own, mut references) = (Elf::own(), Vec::new());
    let section = CriticalSection::enter();
    elf::for_each_loaded(|object| {
        for (slot, import) in object.data_imports().filter(|(_, import)| import.is_weak()) {
            // SAFETY: the word is aligned, and in a segment that is mapped for writing, and so for reading.
            if is_data_word(object, slot) && own.holds(unsafe { *(slot as *const usize) }) && !object.is_own() {
                references.push(Reference { slot, name: import.name().into(), is_protected: is_relro(object, slot) });
            }
        }
        ControlFlow::Continue(())
    });
    drop(section);

    // The loader must not be asked while its list is locked. What a program starts with is never unloaded.
    for reference in references.iter().filter(|reference| next_symbol(&reference.name).is_none()) {
        clear(reference);
    }
}

fn is_data_word(object: Elf<'_>, address: usize) -> bool {
    address.is_multiple_of(size_of::<usize>())
        && object.segment_holding(address).is_some_and(|(_, flags)| flags & libc::PF_W != 0)
}

fn page_of(address: usize) -> usize {
    address & !(page_size() - 1)
}

/// The loader rounds both ends of the range down to a page.
fn is_relro(object: Elf<'_>, address: usize) -> bool {
    object.segments(libc::PT_GNU_RELRO).any(|(range, _)| (page_of(range.start)..page_of(range.end)).contains(&address))
}

fn clear(reference: &Reference) {
    // SAFETY: the page holds data alone, stays readable throughout, and ends up as it was.
    let protect = |access| unsafe { mprotect(page_of(reference.slot) as _, page_size(), access) };
    if reference.is_protected && protect(MprotectFlags::READ | MprotectFlags::WRITE).is_err() {
        return;
    }
    // SAFETY: the word is aligned and writable, and null is what it would hold without this library.
    unsafe { AtomicUsize::from_ptr(reference.slot as _) }.store(0, Relaxed);
    if reference.is_protected {
        let _ = protect(MprotectFlags::READ);
    }
}
