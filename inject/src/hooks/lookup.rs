//! `dlsym` and `cuGetProcAddress`, which give wrappers for the functions that have hooks.

use std::ffi::{CStr, c_char, c_void};

use super::call::Call;
use super::table::{HOOKS, KNOWN_VERSION};
use crate::cuda::{self, Status};
use crate::monitor::is_set;
use crate::system::loader::{self, Dlsym, Object};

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

/// The hook of an exported name, and whether that name takes a null stream for the thread's own.
fn exported(name: &CStr) -> Option<(&'static super::table::Hook, bool)> {
    HOOKS.iter().find_map(|hook| {
        hook.exports.iter().find(|(export, _)| *export == name).map(|(_, per_thread)| (*hook, *per_thread))
    })
}

unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: `dlsym` takes a C string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    match name
        .filter(|name| name.to_bytes().starts_with(b"cu") && handle != libc::RTLD_NEXT && exported(name).is_some())
    {
        Some(_) if !loader::is_musl() => find_hooked,
        _ => loader::next_dlsym(),
    }
}

unsafe extern "C" fn find_hooked(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the arguments are those of the program's `dlsym`.
    let (found, symbol) = unsafe { (loader::next_dlsym()(handle, name), CStr::from_ptr(name)) };
    let Some((hook, per_thread)) = exported(symbol).filter(|_| !found.is_null()) else { return found };
    if !Object::is_ours(found as usize) {
        let inert = is_set(warpmeter_proto::env::DISABLE);
        return if inert { found } else { hook.wrap(found as usize, per_thread) as *mut c_void };
    }
    // Our export must not make a program believe that a driver is loaded, or has this function.
    let in_own_scope = handle == libc::RTLD_DEFAULT && cuda::driver_symbol(symbol).is_some();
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
    const PER_THREAD_STREAM: u64 = 2;
    if !call.forward() {
        return;
    }
    // SAFETY: the call succeeded, so it read the name and wrote the address.
    let (symbol, address) = unsafe { (CStr::from_ptr(name), *found) };
    let hook = HOOKS
        .iter()
        .find(|hook| hook.names.iter().any(|(known, versions)| *known == symbol && versions.contains(&version)));
    let Some(hook) = hook.filter(|_| address != 0 && !Object::is_ours(address)) else { return };

    // A later CUDA may give the name a new signature. It then has a new address too.
    if version > KNOWN_VERSION {
        type First = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64) -> Status;
        type Second = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut i32) -> Status;
        let mut known = 0;
        // SAFETY: the target has the signature that `has_status` says.
        unsafe {
            if has_status {
                std::mem::transmute::<usize, Second>(call.target)(
                    name,
                    &raw mut known,
                    KNOWN_VERSION,
                    flags,
                    std::ptr::null_mut(),
                );
            } else {
                std::mem::transmute::<usize, First>(call.target)(name, &raw mut known, KNOWN_VERSION, flags);
            }
        }
        if known != address {
            return;
        }
    }
    let per_thread = flags & PER_THREAD_STREAM != 0 && hook.exports.iter().any(|(_, per_thread)| *per_thread);
    // SAFETY: as above.
    unsafe { *found = hook.wrap(address, per_thread) };
}
