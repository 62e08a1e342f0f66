//! Lets a program that was built with AddressSanitizer start, whatever its `ASAN_OPTIONS` hold.

use std::ffi::c_char;

/// AddressSanitizer insists on being the first library, for fear that an earlier one replaces `malloc`. This one does
/// not. The sanitizer calls this before any constructor has run, and a program's own definition takes precedence.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
