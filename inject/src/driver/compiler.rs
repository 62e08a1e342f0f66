//! The driver's PTX compiler, through the interface of `nvPTXCompiler.h`.
//!
//! `cuLink*` would be simpler, but compiles as if for linking, and so gives other instructions
//! than the driver runs: up to 40% more, for a kernel that calls functions.

use std::ffi::{CStr, CString, c_char};

use warpmeter_sass::Decline;

use super::JitOption;
use crate::sys::exit;
use crate::sys::loader::{self, Object};

const LIBRARY: &CStr = c"libnvidia-ptxjitcompiler.so.1";
const FUNCTIONS: [&CStr; 5] = [
    c"nvPTXCompilerCreate",
    c"nvPTXCompilerCompile",
    c"nvPTXCompilerGetCompiledProgramSize",
    c"nvPTXCompilerGetCompiledProgram",
    c"nvPTXCompilerDestroy",
];

const NO_COMPILER: Decline = Decline::Unsupported("it is PTX, and this driver's compiler cannot be called");
const EXITING: Decline = Decline::Unsupported("the program ended before its PTX was compiled");

/// The assembler's flag for a `CUjit_option` that changes the code.
fn flag((option, value): JitOption) -> Option<String> {
    match (option, value as u32) {
        (0, registers @ 1..) => Some(format!("--maxrregcount={registers}")),
        (7, level) => Some(format!("--opt-level={}", level.min(3))),
        (11, 1..) => Some("--device-debug".into()),
        (14, 1) => Some("--def-load-cache=cg".into()),
        (14, 2) => Some("--def-load-cache=ca".into()),
        (31, blocks @ 1..) => Some(format!("--minnctapersm={blocks}")),
        (32, threads @ 1..) => Some(format!("--maxntid={threads}")),
        (33, 1..) => Some("--override-directive-values".into()),
        _ => None,
    }
}

/// Compiles PTX as the driver did, with the options that its fatbin and its load call gave.
///
/// If the program exits meanwhile, this may never return: see [`exit::interruptible`].
pub fn compile(ptx: &[u8], capability: u32, recorded: &str, given: &[JitOption]) -> Result<Vec<u8>, Decline> {
    let ptx = ptx.split(|byte| *byte == 0).next().unwrap_or_default();
    let specific = format!("sm_{capability}a");
    let mut targets = ptx.split(|byte| *byte == b'\n').filter_map(|line| line.trim_ascii().strip_prefix(b".target"));
    let is_specific = targets.next().is_some_and(|target| target.trim_ascii().starts_with(specific.as_bytes()));
    let target = format!("--gpu-name=sm_{capability}{}", if is_specific { "a" } else { "" });
    let flags = [target]
        .into_iter()
        .chain(recorded.split_whitespace().map(String::from))
        .chain(given.iter().copied().filter_map(flag));
    let flags: Vec<_> = flags.filter_map(|flag| CString::new(flag).ok()).collect();

    let load = || FUNCTIONS.map(|name| loader::symbol_from(LIBRARY, name));
    let functions = exit::interruptible(0..0, load).ok_or(EXITING)?;
    let [Some(create), Some(compile), Some(size), Some(fetch), Some(destroy)] = functions else {
        return Err(NO_COMPILER);
    };
    let code = Object::holding(compile).ok_or(NO_COMPILER)?.segment;

    // SAFETY: the addresses are those of `FUNCTIONS`.
    let cubin = exit::interruptible(code, || unsafe { run([create, compile, size, fetch, destroy], ptx, &flags) });
    cubin.ok_or(EXITING)?.ok_or(Decline::Unsupported("the driver's compiler did not take its PTX a second time"))
}

unsafe fn run([create, compile, size, fetch, destroy]: [usize; 5], ptx: &[u8], flags: &[CString]) -> Option<Vec<u8>> {
    use std::mem::transmute;
    type Create = unsafe extern "C" fn(*mut usize, usize, *const u8) -> i32;
    type Compile = unsafe extern "C" fn(usize, i32, *const *const c_char) -> i32;
    type Get<T> = unsafe extern "C" fn(usize, *mut T) -> i32;
    type Destroy = unsafe extern "C" fn(*mut usize) -> i32;

    let (text, flags): (_, Vec<_>) = ([ptx, &[0]].concat(), flags.iter().map(|flag| flag.as_ptr()).collect());
    let (mut compiler, mut length) = (0, 0);
    // SAFETY: these are the header's signatures, and each buffer has the length that goes with it.
    unsafe {
        let status = transmute::<usize, Create>(create)(&raw mut compiler, ptx.len(), text.as_ptr());
        if status != 0 {
            return None;
        }
        let compiled = transmute::<usize, Compile>(compile)(compiler, flags.len() as i32, flags.as_ptr()) == 0
            && transmute::<usize, Get<usize>>(size)(compiler, &raw mut length) == 0;
        let mut cubin = vec![0; length];
        let fetched = compiled && transmute::<usize, Get<u8>>(fetch)(compiler, cubin.as_mut_ptr()) == 0;
        transmute::<usize, Destroy>(destroy)(&raw mut compiler);
        if fetched { Some(cubin) } else { None }
    }
}
