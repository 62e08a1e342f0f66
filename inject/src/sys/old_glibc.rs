//! The library's own copies of functions that it is linked to, and that glibc 2.17 lacks.
//!
//! The standard library and the unwinder call these when they are built against a newer glibc. Everything else that
//! such a build imports is either in glibc 2.17 or optional, and loader/linkage.rs catches the exceptions.

use std::ffi::{c_char, c_int, c_void};

use super::loader;

/// Defines `name` for this library alone. `#[no_mangle]` would export it to the program.
macro_rules! supply {
    ($($name:literal => $function:path),* $(,)?) => {$(
        std::arch::global_asm!(
            concat!(".pushsection .text.supplied.", $name, ",\"ax\",%progbits"),
            ".balign 4",
            concat!(".globl ", $name),
            concat!(".hidden ", $name),
            concat!(".type ", $name, ",%function"),
            concat!($name, ":"),
            jump!(),
            ".popsection",
            function = sym $function,
        );
    )*};
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {function}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "bti c; b {function}"
    };
}

supply! {
    // Since 2.33. On both processors, each pair shares the kernel's own structure.
    "fstat" => fstat, "fstat64" => fstat,
    "fstatat" => fstatat, "fstatat64" => fstatat,
    "lstat" => lstat, "lstat64" => lstat,
    "stat" => stat, "stat64" => stat,
    // Since 2.35.
    "_dl_find_object" => loader::find_object,
}

unsafe extern "C" fn fstat(file: c_int, status: *mut c_void) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_fstat, file, status) as c_int }
}

unsafe extern "C" fn fstatat(folder: c_int, path: *const c_char, status: *mut c_void, flags: c_int) -> c_int {
    // SAFETY: as above.
    unsafe { libc::syscall(libc::SYS_newfstatat, folder, path, status, flags) as c_int }
}

unsafe extern "C" fn lstat(path: *const c_char, status: *mut c_void) -> c_int {
    // SAFETY: as above.
    unsafe { fstatat(libc::AT_FDCWD, path, status, libc::AT_SYMLINK_NOFOLLOW) }
}

unsafe extern "C" fn stat(path: *const c_char, status: *mut c_void) -> c_int {
    // SAFETY: as above.
    unsafe { fstatat(libc::AT_FDCWD, path, status, 0) }
}
