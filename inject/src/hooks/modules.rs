//! The calls that load code and find functions in it.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use warpmeter_sass::image;

use super::call::{Call, Light};
use super::libraries::patch_imports;
use crate::driver::{Context, Device, Function, JitOption, Module, Status};
use crate::launch::hook_cost;
use crate::registry::{ImageSource, Question};
use crate::runtime::Runtime;

/// The compiler wraps a fatbin in a structure with this magic, and the fatbin's address at byte 8.
const WRAPPER_MAGIC: u32 = 0x4662_43B1;

#[derive(Clone, Copy)]
pub enum Source {
    Memory(*const c_void),
    File(*const c_char),
}

#[derive(Clone, Copy)]
pub struct Options {
    pub count: u32,
    pub keys: *const u32,
    pub values: *const usize,
}

impl Options {
    pub const NONE: Self = Self { count: 0, keys: std::ptr::null(), values: std::ptr::null() };

    unsafe fn read(self) -> Vec<JitOption> {
        let count = if self.keys.is_null() || self.values.is_null() { 0 } else { self.count as usize };
        // SAFETY: both lists have `count` entries.
        (0..count).map(|index| unsafe { (*self.keys.add(index), *self.values.add(index)) }).collect()
    }
}

/// The bytes of an image that the driver has accepted, and so has read to its end.
unsafe fn accepted<'a>(mut start: *const u8) -> Option<&'a [u8]> {
    // SAFETY: every image is longer than a magic number, and its headers say how much follows.
    unsafe {
        if start.cast::<u32>().read_unaligned() == WRAPPER_MAGIC {
            start = start.add(8).cast::<*const u8>().read_unaligned();
        }
        if start.is_null() {
            return None;
        }
        let first = |length| std::slice::from_raw_parts(start, length);
        Some(image::length(first).ok()?.map_or_else(|| CStr::from_ptr(start.cast()).to_bytes(), first))
    }
}

/// # Safety
/// The arguments are those of the call, as for the function below.
pub unsafe fn load(call: &Call<'_>, handle: *mut Module, is_library: bool, source: Source, options: Options) {
    // SAFETY: the caller's promise. The driver overwrites some values, so they are read first.
    let options = unsafe { options.read() };
    let Some(waited) = forward_load(call) else { return };
    patch_imports();
    // SAFETY: the call succeeded, so it read the source and wrote the handle.
    let (handle, loaded) = unsafe {
        let loaded = match source {
            Source::Memory(image) => accepted(image.cast()).map(ImageSource::Memory),
            Source::File(path) => {
                std::fs::read(OsStr::from_bytes(CStr::from_ptr(path).to_bytes())).ok().map(ImageSource::File)
            }
        };
        (*handle, loaded.unwrap_or(ImageSource::Unreadable))
    };
    call.runtime.modules.loaded(handle, is_library, loaded, options);
    call.runtime.after_load(None, waited);
}

/// A twin that is being loaded uses its original's handles, and does so with the gate closed.
pub fn unload(call: &Call<'_>, module: Module) {
    let _inside = call.runtime.quiesce.gate.enter();
    call.runtime.modules.unloading(module);
}

pub unsafe fn by_name(call: &Call<'_>, handle: *mut Function, from: Module, name: *const c_char, is_kernel: bool) {
    load_function(call, || {
        // SAFETY: the call succeeded, so it read the name and wrote the handle.
        let (handle, name) = unsafe { (*handle, CStr::from_ptr(name)) };
        call.runtime.modules.got_by_name(handle, from, &name.to_string_lossy(), is_kernel);
        // Naming a library's kernel loads nothing.
        if is_kernel { None } else { Some(handle) }
    });
}

pub unsafe fn from_kernel(call: &Call<'_>, handle: *mut Function, kernel: Function) {
    ask(call, Question::Handle(kernel), || {
        // SAFETY: the call succeeded, so it wrote the handle.
        let handle = unsafe { *handle };
        call.runtime.modules.got_from_kernel(handle, kernel);
        handle
    });
}

/// The program may have the address of a variable from now on.
pub unsafe fn expose(call: &Call<'_>, module: Module, name: *const c_char) {
    if forward_load(call).is_some() {
        // SAFETY: the call succeeded, so it read the name.
        call.runtime.modules.expose(module, &unsafe { CStr::from_ptr(name) }.to_string_lossy());
    }
}

pub fn attribute(call: &Call<'_>, function: Function, device: Option<Device>) {
    ask(call, Question::Attribute(function, device), || function);
}

/// A question about a function, which makes lazy loading load it. If it succeeded, `loaded` says which that was.
fn ask(call: &Call<'_>, question: Question, loaded: impl FnOnce() -> Function) {
    let key = question.key();
    if key.is_some_and(|key| key.was_answered()) {
        return;
    }
    load_function(call, || Some(loaded()));
    // The call has been made, so this only asks for its outcome.
    if let Some(key) = key
        && call.forward()
    {
        key.note_answered();
    }
}

/// Makes the call if the driver has answered this question before, so that it loads nothing now.
#[inline(always)]
pub fn ask_again(call: Light<impl FnOnce() -> Status>, question: Question) -> Option<Status> {
    // Before the first launch, the library may have yet to look up the driver's calls, which needs a guard.
    Runtime::active()?.existing_region()?;
    hook_cost::count_other_call();
    if question.key()?.was_answered() { Some((call.original)()) } else { None }
}

/// Makes a call in which the driver may load a function. If it succeeded, `loaded` says which.
pub fn load_function(call: &Call<'_>, loaded: impl FnOnce() -> Option<Function>) {
    let _first_use = Context::current().and_then(|context| call.runtime.lazy_loads.begin(context));
    if let Some(waited) = forward_load(call) {
        call.runtime.after_load(loaded(), waited);
    }
}

/// Makes a call in which the driver may load code. If it succeeded, gives the time that it took.
fn forward_load(call: &Call<'_>) -> Option<Duration> {
    let (_loading, started) = (call.runtime.quiesce.hazards.program_load(), Instant::now());
    if call.forward() { Some(started.elapsed()) } else { None }
}
