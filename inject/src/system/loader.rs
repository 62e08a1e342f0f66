//! Symbols, and the objects that the dynamic loader has mapped.

mod musl;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use musl::is_musl;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The oldest version of glibc's symbols on this processor.
const FIRST_VERSION: &CStr = if cfg!(target_arch = "aarch64") { c"GLIBC_2.17" } else { c"GLIBC_2.2.5" };

/// A `dlsym` that `find` gives, remembered in `known`.
///
/// It can be asked for before any constructor has run, so it takes no lock and allocates nothing.
fn remembered(known: &AtomicUsize, find: impl FnOnce() -> *mut c_void) -> Dlsym {
    if known.load(Relaxed) == 0 {
        known.store(find() as usize, Relaxed);
    }
    // SAFETY: the address is that of a function named `dlsym`.
    unsafe { std::mem::transmute::<usize, Dlsym>(known.load(Relaxed)) }
}

/// For our own look-ups. Another library's hook could answer with a wrapper that leads back to us.
fn libc_dlsym() -> Dlsym {
    static LIBC: AtomicUsize = AtomicUsize::new(0);
    remembered(&LIBC, || {
        if is_musl() {
            return musl::dlsym();
        }
        // SAFETY: the arguments are C strings. Every glibc has this version of `dlsym`.
        unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) }
    })
}

/// The `dlsym` that ours stands in front of: another preloaded library's, or libc's.
pub fn next_dlsym() -> Dlsym {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the name is a C string.
    remembered(&NEXT, || unsafe { libc_dlsym()(libc::RTLD_NEXT, c"dlsym".as_ptr()) })
}

/// Leaves no error behind for the program's `dlerror` to find.
fn found(address: *mut c_void) -> Option<usize> {
    if address.is_null() {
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

/// A symbol of a library that is loaded already. The library then stays loaded for good.
pub fn symbol_in(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: `library` is a C string, and with RTLD_NOLOAD no code is run.
    let handle = found(unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })?;
    // SAFETY: the handle is the loader's, and `name` is a C string.
    found(unsafe { libc_dlsym()(handle as *mut c_void, name.as_ptr()) })
}

/// The same for a library that may need loading. Its symbols stay out of the program's sight.
pub fn symbol_from(library: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: `library` is a C string, and names one of NVIDIA's libraries, which are made to be loaded so.
    found(unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) })?;
    symbol_in(library, name)
}

/// The executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Empty for the executable.
    pub path: String,
    /// The mapped part of it that was asked about.
    segment: Range<usize>,
    pub writable: bool,
}

impl Object {
    pub fn holding(address: usize) -> Option<Self> {
        let mut result = None;
        while_mapped(address, &mut |object| result = Some(object));
        result
    }

    pub fn is_ours(address: usize) -> bool {
        Self::holding(address).is_some_and(|object| object.segment.contains(&(next_dlsym as fn() -> Dlsym as usize)))
    }

    /// Shows `read` bytes of this object, unless it has been unloaded. The loader is locked meanwhile.
    pub fn read<T>(&self, addresses: Range<usize>, read: impl Fn(&[u8]) -> T) -> Option<T> {
        let mut result = None;
        while_mapped(addresses.start, &mut |object| {
            if object == *self && addresses.end <= object.segment.end {
                // SAFETY: the range lies in a readable segment, which the loader's lock keeps mapped.
                let bytes = unsafe { std::slice::from_raw_parts(addresses.start as *const u8, addresses.len()) };
                // A panic must not cross the loader.
                result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(bytes))).ok();
            }
        });
        result
    }
}

/// Calls `visit` with the object that holds `address`, while no object can be unloaded.
fn while_mapped(address: usize, visit: &mut dyn FnMut(Object)) {
    type Search<'a> = (usize, &'a mut dyn FnMut(Object));

    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, with its headers and name, and our pointer.
        let (info, headers, path, (address, visit)) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, headers, CStr::from_ptr(info.dlpi_name), &mut *search.cast::<Search<'_>>())
        };
        for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0)
        {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            let segment = start..start + header.p_memsz as usize;
            if segment.contains(address) {
                visit(Object {
                    path: path.to_string_lossy().into_owned(),
                    segment,
                    writable: header.p_flags & libc::PF_W != 0,
                });
                return 1;
            }
        }
        0
    }

    let mut search: Search<'_> = (address, visit);
    // SAFETY: `search` outlives the call, and `each` knows its type.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut search).cast()) };
}

/// The objects whose code is on this thread's stack, the nearest first.
pub fn callers() -> impl Iterator<Item = Object> {
    let mut frames = [std::ptr::null_mut(); 24];
    // SAFETY: the buffer has room for the number of frames given.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    frames.into_iter().take(depth as usize).filter_map(|address| Object::holding(address as usize))
}
