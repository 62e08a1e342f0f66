//! Builds the preloaded library, for the binary to carry. Stable Cargo cannot depend on a cdylib.

#[path = "build/mod.rs"]
mod editing;

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["inject", "sass/src", "sass/Cargo.toml", "proto/src", "proto/Cargo.toml", "Cargo.toml", "Cargo.lock"]
    {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    let out = PathBuf::from(variable("OUT_DIR"));
    // Clippy links nothing, so it needs no library. Cargo runs this script again when the variable changes.
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let library = match env::var_os("CLIPPY_ARGS") {
        Some(_) => Vec::new(),
        // Its hooks are written for two processors. Elsewhere the binary still reads the host and its GPUs.
        None if !["x86_64", "aarch64"].contains(&variable("CARGO_CFG_TARGET_ARCH").as_str()) => Vec::new(),
        None => build(&variable("CARGO"), &workspace, &variable("TARGET"), &out.join("nested")),
    };

    let mut hasher = DefaultHasher::new();
    hasher.write(&library);
    println!("cargo::rustc-env=WARPMETER_LIBRARY_HASH={:016x}", hasher.finish());
    fs::write(out.join("libwarpmeter.so"), library).expect("OUT_DIR is writable");
}

fn build(cargo: &str, workspace: &Path, target: &str, folder: &Path) -> Vec<u8> {
    let status = Command::new(cargo)
        .args(["build", "--profile=library", "--package", "warpmeter-inject", "--target", target, "--manifest-path"])
        .arg(workspace.join("Cargo.toml"))
        // The outer build holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", folder)
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .env("CARGO_ENCODED_RUSTFLAGS", portable_flags())
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "the preloaded library did not build");
    let library = fs::read(folder.join(target).join("library/libwarpmeter_inject.so")).expect("the library was built");
    editing::make_portable(library)
}

/// The user's flags for rustc, with any request for packed relocations undone, since an old glibc cannot apply those.
fn portable_flags() -> String {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    flags.replace("-z,pack-relative-relocs", "-z,nopack-relative-relocs").replace("relocs=relr", "relocs=none")
}
