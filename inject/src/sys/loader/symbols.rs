//! Looks symbols up, without going through any hook on `dlsym`.
//!
//! Each look-up waits for any other thread's `dlopen`, whose constructors may use CUDA or wait for a thread that does. So
//! hold no lock meanwhile, and on the program's threads look up only as CUDA starts.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::elf;
use super::linkage::has_symbol;
use super::musl::is_musl;
use crate::sys::fork::CriticalSection;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The oldest version of glibc's symbols on this processor.
const FIRST_VERSION: &CStr = if cfg!(target_arch = "aarch64") { c"GLIBC_2.17" } else { c"GLIBC_2.2.5" };

/// A `dlsym` that `find` gives, remembered in `known`.
///
/// It can be asked for before any constructor has run, so it takes no lock and allocates nothing.
fn remembered(known: &AtomicUsize, find: impl FnOnce() -> *mut c_void) -> Dlsym {
    extern "C" fn finds_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        std::ptr::null_mut()
    }

    if known.load(Relaxed) == 0 {
        known.store(find() as usize, Relaxed);
    }
    // SAFETY: the address is null, or that of a function named `dlsym`.
    unsafe { std::mem::transmute::<usize, Option<Dlsym>>(known.load(Relaxed)) }.unwrap_or(finds_nothing)
}

/// For our own look-ups. Another library's hook could answer with a wrapper that leads back to us.
fn libc_dlsym() -> Dlsym {
    static LIBC: AtomicUsize = AtomicUsize::new(0);
    remembered(&LIBC, || {
        if is_musl() || !has_symbol!("dlvsym") {
            return dlsym_from_tables();
        }
        // SAFETY: the arguments are C strings. Every glibc has this version of `dlsym`.
        unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) }
    })
}

/// libc's `dlsym` where there is no `dlvsym` to ask: the one beside the function that starts a program, or else the last.
fn dlsym_from_tables() -> *mut c_void {
    let mut found = 0;
    elf::for_each_loaded(|object| {
        if !object.is_own()
            && let Some(address) = object.definition(c"dlsym")
        {
            found = address;
            if object.definition(c"__libc_start_main").is_some() {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    });
    found as *mut c_void
}

/// The `dlsym` that ours stands in front of: another preloaded library's, or libc's.
pub fn next_dlsym() -> Dlsym {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the name is a C string.
    remembered(&NEXT, || unsafe { libc_dlsym()(libc::RTLD_NEXT, c"dlsym".as_ptr()) })
}

/// Leaves no error behind for the program's `dlerror` to find.
fn found(address: *mut c_void) -> Option<usize> {
    if address.is_null() && has_symbol!("dlerror") {
        // SAFETY: it takes no argument, and its result is not used.
        unsafe { libc::dlerror() };
    }
    Some(address as usize).filter(|address| *address != 0)
}

/// The definition that one of our exports hides.
pub fn next_symbol(name: &CStr) -> Option<usize> {
    // SAFETY: `name` is a C string.
    found(unsafe { libc_dlsym()(libc::RTLD_NEXT, name.as_ptr()) })
}

/// The first definition in the global scope.
pub fn global_symbol(name: &CStr) -> Option<usize> {
    // SAFETY: `name` is a C string.
    found(unsafe { libc_dlsym()(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// A symbol of a library that is loaded already. The library then stays loaded for good.
pub fn symbol_in(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: with RTLD_NOLOAD no code is run.
    let handle = unsafe { open(library, libc::RTLD_NOLOAD) }?;
    // SAFETY: the handle is the loader's, and `name` is a C string.
    found(unsafe { libc_dlsym()(handle as *mut c_void, name.as_ptr()) })
}

/// The same for a library that may need loading. Its symbols stay out of the program's sight.
pub fn symbol_from(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: `library` names one of NVIDIA's libraries, which are made to be loaded so.
    unsafe { open(library, libc::RTLD_LOCAL) }?;
    symbol_in(library, name)
}

/// # Safety
/// Any constructors that this runs are safe to run here.
unsafe fn open(library: &CStr, mode: c_int) -> Option<usize> {
    if !has_symbol!("dlopen") {
        return None;
    }
    // A child would inherit a library that is half loaded. `dlsym` needs no section: it changes nothing, and glibc
    // resets its lock in the child.
    let _section = CriticalSection::enter();
    // SAFETY: the caller's promise, and `library` is a C string.
    found(unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | mode) })
}
