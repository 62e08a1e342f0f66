//! Links the unwinder in. libgcc_s would have to be loaded into every program, and musl cannot.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Whole, since the standard library needs it and comes later on the linker's line.
    println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
}
