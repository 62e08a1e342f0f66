//! A musl program, which inherits LD_PRELOAD like any other, and is left alone.
//!
//! It can reach only our `dlsym`, as agent/build/musl.rs sees to, and that passes every call on.

use super::linkage::has_symbol;

/// `__dls3` is a stage of musl's loader. Layers that imitate glibc on musl add `gnu_get_libc_version`.
pub fn is_musl() -> bool {
    has_symbol!("__dls3") || !has_symbol!("gnu_get_libc_version")
}
