//! `dlsym` and `cuGetProcAddress`, which give wrappers for the functions that have hooks.

use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;

use warpmeter_proto::env;

use super::call::{self, Call};
use super::libraries;
use super::stream_calls::{self, Effect};
use super::table::{self, KNOWN_VERSION};
use crate::driver::{self, Status};
use crate::quiesce::UNSEEN_CALL;
use crate::runtime;
use crate::sys::loader::{self, Dlsym, Object};

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the hook on dlsym is written for x86-64 and aarch64 alone");

/// `dlsym` finds `RTLD_NEXT` and `RTLD_DEFAULT` from its caller's address. So this one asks
/// [`route`] which function should answer, and jumps there with the return address untouched.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rdi",
        "push rsi",
        "push rax",
        ".cfi_adjust_cfa_offset 24",
        "call {route}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        ".cfi_adjust_cfa_offset -24",
        "jmp rax",
        ".cfi_endproc",
        route = sym route,
    );
    // Where branch targets are checked, a function must start with `bti c`, which accepts a jump only through x16 or x17.
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "bti c",
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "bl {route}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        route = sym route,
    );
}

/// A wrapper for the function of this exported name. `None` if the name needs none.
fn wrapper_for_export(symbol: &CStr, target: usize) -> Option<usize> {
    if libraries::is_hooked(symbol) {
        return libraries::wrapper_for(symbol, target);
    }
    let wrapper = if let Some((hook, per_thread)) = table::exported(symbol) {
        hook.wrap(target, per_thread)
    } else if let Some((effect, per_thread)) = stream_calls::exported(symbol.to_str().ok()?) {
        stream_calls::wrap(target, effect, per_thread)
    } else {
        stream_calls::wrap(target, Effect::Unknown, stream_calls::unknown(symbol)?)
    };
    or_lose_track(wrapper)
}

fn or_lose_track(wrapper: Option<usize>) -> Option<usize> {
    if wrapper.is_none() {
        note_unseen_call();
    }
    wrapper
}

/// The program has a function of the driver whose calls no hook will see.
fn note_unseen_call() {
    runtime::guard(|_| {
        if let Some(runtime) = call::start_runtime() {
            runtime.quiesce.hazards.lose_track(UNSEEN_CALL);
        }
    });
}

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: `dlsym` takes a C string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    if !name.to_bytes().starts_with(b"cu") || loader::is_musl() {
        return loader::next_dlsym();
    }
    // The global scope comes first for every caller.
    if handle == libc::RTLD_DEFAULT && libraries::is_hooked(name) && loader::global_symbol(name).is_some() {
        return find_hooked;
    }
    let is_exported = table::exported(name).is_some() || name.to_str().ok().and_then(stream_calls::exported).is_some();
    let depends_on_caller = handle == libc::RTLD_NEXT || handle == libc::RTLD_DEFAULT && !is_exported;
    if !depends_on_caller {
        return find_hooked;
    }
    if !is_exported && stream_calls::unknown(name).is_some() {
        note_unseen_call();
    }
    loader::next_dlsym()
}

unsafe extern "C" fn find_hooked(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the arguments are those of the program's `dlsym`.
    let (found, symbol) = unsafe { (loader::next_dlsym()(handle, name), CStr::from_ptr(name)) };
    if found.is_null() {
        return found;
    }
    if !Object::is_ours(found as usize) {
        let wrapper = if env::is_on(env::DISABLE) { None } else { wrapper_for_export(symbol, found as usize) };
        return wrapper.map_or(found, |wrapper| wrapper as *mut c_void);
    }
    // Our export must not make a program believe that a driver is loaded, or has this function.
    let in_own_scope = handle == libc::RTLD_DEFAULT && driver::driver_symbol(symbol).is_some();
    if in_own_scope || loader::next_symbol(symbol).is_some() {
        return found;
    }
    // SAFETY: as above. This fails, and leaves the error that `dlerror` should give.
    unsafe { loader::next_dlsym()(libc::RTLD_NEXT, name) };
    // As a tail call it would search from the program, and find our export.
    std::ptr::null_mut()
}

/// # Safety
/// The arguments are those of the call, which `has_status` says is the second version.
pub unsafe fn proc_address(
    call: &Call<'_>,
    name: *const c_char,
    found: *mut usize,
    version: i32,
    flags: u64,
    has_status: bool,
) {
    /// Copies and fills took addresses and sizes of 32 bits before it.
    const FIRST_WITH_64_BITS: i32 = 3020;
    const LEGACY_STREAM: u64 = 1;
    const PER_THREAD_STREAM: u64 = 2;
    type First = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64) -> Status;
    type Second = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut i32) -> Status;
    if !call.forward() {
        return;
    }
    libraries::patch_imports();
    // SAFETY: the call succeeded, so it read the name and wrote the address.
    let (symbol, address) = unsafe { (CStr::from_ptr(name), *found) };
    let Ok(text) = symbol.to_str() else { return };
    let look_up = |version, flags| {
        let mut address = 0;
        // SAFETY: the target has the signature that `has_status` says.
        unsafe {
            if has_status {
                transmute::<usize, Second>(call.target)(name, &raw mut address, version, flags, std::ptr::null_mut());
            } else {
                transmute::<usize, First>(call.target)(name, &raw mut address, version, flags);
            }
        }
        address
    };
    // A later CUDA may give a name a new signature. It then has a new address too.
    let is_newer = version > KNOWN_VERSION && look_up(KNOWN_VERSION, flags) != address;
    let per_thread = flags & PER_THREAD_STREAM != 0;
    let wrapper = match (table::by_version(symbol, version), stream_calls::by_base_name(text)) {
        _ if address == 0 => return,
        (None, None) if !is_newer => return,
        _ if Object::is_ours(address) => return,
        (Some(hook), _) if !is_newer => hook.wrap(address, per_thread && hook.exports.iter().any(|export| export.1)),
        (_, Some(effect)) if is_newer || version < FIRST_WITH_64_BITS => {
            stream_calls::wrap(address, effect.without_signature(), per_thread)
        }
        (_, Some(effect)) => stream_calls::wrap(address, effect, per_thread),
        _ if stream_calls::is_harmless(text) => return,
        _ if look_up(version, LEGACY_STREAM) == look_up(version, PER_THREAD_STREAM) => return,
        _ => stream_calls::wrap(address, Effect::Unknown, per_thread),
    };
    if let Some(wrapper) = or_lose_track(wrapper) {
        // SAFETY: as above.
        unsafe { *found = wrapper };
    }
}
