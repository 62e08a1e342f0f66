//! Wrappers for the calls of cuBLAS, cuBLASLt and cuDNN whose work [`crate::calls`] adds up.
//!
//! The library exports none of these names. A program that links to one has its import [patched](loader::Redirector), and
//! one that asks `dlsym` gets the wrapper. Each wrapper stands for one function of one loaded library, and forwards all
//! arguments untouched. A library of a version that is not listed here gets none.

mod cublas;
mod cublas_lt;
mod cudnn;
mod cudnn_legacy;
mod wrappers;

use std::ffi::CStr;
use std::ops::RangeInclusive;

use wrappers::{Arguments, Binding, Forward};

use crate::sys::loader::{self, Exporter, Redirector, Rules};

struct Library {
    /// Its soname up to `.so`.
    name: &'static str,
    /// The major versions that have the signatures which the tests check.
    versions: RangeInclusive<u32>,
    /// The functions that its handlers call themselves.
    getters: &'static [&'static CStr],
    find: fn(&str) -> Option<Function>,
}

/// A function whose arguments are integers, pointers and at most two of type `double`, and whose result is 0 for success.
#[derive(Clone, Copy)]
struct Function {
    /// The names of its parameters.
    parameters: &'static [&'static str],
    /// It must call `forward` exactly once, from frames that own nothing with a destructor, and give its result.
    handler: unsafe fn(&Binding, Arguments<'_>, forward: &Forward<'_>) -> i32,
    variant: Variant,
}

/// Tells a handler which of its functions this is, and where the arguments are that it reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    /// The handler has no other function.
    Only,
    Product(cublas::Variant),
    Legacy(cudnn_legacy::Variant),
}

const LIBRARIES: [&Library; 3] = [&cublas::LIBRARY, &cublas_lt::LIBRARY, &cudnn::LIBRARY];

/// Also takes a soname to which a Python wheel has added a hash, as in `libcublas-3b81d170.so.12.1`.
fn library(soname: &CStr) -> Option<&'static Library> {
    let (name, version) = soname.to_str().ok()?.split_once(".so.")?;
    let (name, major) = (name.split('-').next()?, version.split('.').next()?.parse().ok()?);
    LIBRARIES.into_iter().find(|it| it.name == name && it.versions.contains(&major))
}

pub fn is_hooked(name: &CStr) -> bool {
    let name = name.to_bytes();
    let name = if name.starts_with(b"cublas") || name.starts_with(b"cudnn") { str::from_utf8(name).ok() } else { None };
    name.is_some_and(|name| LIBRARIES.iter().any(|library| (library.find)(name).is_some()))
}

fn wrap(exporter: Exporter<'_>, name: &CStr) -> Option<usize> {
    let library = library(exporter.soname()?)?;
    let function = (library.find)(name.to_str().ok()?)?;
    let getters = std::array::from_fn(|index| library.getters.get(index).and_then(|name| exporter.definition(name)));
    wrappers::wrap(Binding { target: exporter.definition(name)?, function, getters })
}

/// For a function that `dlsym` has found.
pub fn wrapper_for(name: &CStr, address: usize) -> Option<usize> {
    if loader::missing_import().is_some() {
        return None;
    }
    Exporter::holding(
        address,
        |exporter| if exporter.definition(name) == Some(address) { wrap(exporter, name) } else { None },
    )
}

/// Patches the imports of the objects that have been loaded since the last time.
///
/// A library uses the driver before it computes anything, so the hooks of look-ups and of modules call this in time. The
/// library's own thread does too, for an object that comes when all that is done.
pub fn patch_imports() {
    static REDIRECTOR: Redirector = Redirector::new();
    REDIRECTOR.update(&Rules {
        is_library: |soname| library(soname).is_some(),
        // That includes cuDNN's parts, which export the same names as it does.
        has_own_version: |soname| LIBRARIES.iter().any(|it| soname.to_bytes().starts_with(it.name.as_bytes())),
        is_function: is_hooked,
        wrap,
    });
}
