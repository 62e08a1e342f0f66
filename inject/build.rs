//! Links the library so that any libc can load it. agent/build finishes that work.

use std::env;
use std::process::{Command, Stdio};

/// Each is given to a linker that takes it. One that does not is too old to need it, or links for an old glibc itself.
const OPTIONS: [&str; 3] = [
    // Before glibc 2.34, threads and dlopen are in libraries of their own. Later ones keep these as empty stubs.
    "-Wl,--no-as-needed,-l:libpthread.so.0,-l:libdl.so.2,--as-needed",
    // Some distributions turn on kinds of relocation that only glibc 2.36 understands.
    "-Wl,-z,nopack-relative-relocs",
    "-Wl,-z,nomark-plt",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The unwinder is linked in: libgcc_s would have to be loaded into every program, and musl cannot.
    // Whole, since the standard library needs it and comes later on the linker's line.
    println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    for option in OPTIONS {
        if linker_takes(option) {
            println!("cargo::rustc-link-arg-cdylib={option}");
        }
    }
}

/// Links an empty library, with the linker that Cargo will use.
fn linker_takes(option: &str) -> bool {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["-", "--crate-type=cdylib", "--crate-name=probe", "--target", &variable("TARGET")]);
    rustc.args(["--out-dir", &variable("OUT_DIR"), &format!("-Clink-arg={option}")]);
    // Linkers only warn of a `-z` that they do not know.
    if option.starts_with("-Wl,-z") {
        rustc.arg("-Clink-arg=-Wl,--fatal-warnings");
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
}
