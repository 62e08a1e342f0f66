//! The library, as this machine built it, in programs whose glibc is older or lacks something.

use std::fs;
use std::process::Command;

use super::built::{C_FLAGS, built, sources};
use super::rig::*;
use crate::preload::library_of;
use crate::support::*;

/// Builds programs that run under that glibc's own loader and libraries, as in a container. Gives their folder's name.
fn compile_for(version: &str) -> String {
    let (name, processor) = (format!("glibc-{version}"), std::env::consts::ARCH);
    let root = tool(&name).join(format!("{processor}-conda-linux-gnu/sysroot"));
    let (folder, root) = (built(&name), root.display());
    fs::create_dir_all(&folder).unwrap();
    for file in ["kernels.cubin", "kernels.ptx"] {
        fs::copy(built(file), folder.join(file)).unwrap();
    }
    let linked =
        "hosts/scenario.c hosts/linked/gpu.c hosts/linked/launches.c hosts/linked/images.c hosts/linked/exits.c";
    for (output, inputs, flags) in [
        ("libcuda.so.1", "fakes/cuda", "-shared -Wl,-Bsymbolic,-z,nodelete,-soname,libcuda.so.1"),
        ("libnvidia-ptxjitcompiler.so.1", "fakes/ptx_compiler.c", "-shared"),
        ("libcublas.so.13", "hosts/libraries/plugin.c", "-shared libcuda.so.1 -ldl"),
        ("libbroken-clock.so", "hosts/libraries/broken_clock.c", "-shared -ldl"),
        ("linked", linked, "libcuda.so.1 -ldl -lrt"),
        ("unlinked", "hosts/scenario.c hosts/unlinked/lookups.c", "-ldl -lrt"),
        ("plain", "hosts/plain.c", "-Wl,--as-needed"),
    ] {
        let mut cc = Command::new("cc");
        cc.current_dir(&folder).args(C_FLAGS.split(' ')).arg("-isystem").arg(cuda().join("include"));
        cc.args([format!("--sysroot={root}"), format!("-B{root}/usr/lib64"), format!("-L{root}/lib64")]);
        cc.arg("-include").args(sources("hosts/old_glibc.h"));
        // Unlike a RUNPATH, an RPATH also holds for what the preloaded library needs.
        cc.arg(format!("-Wl,--disable-new-dtags,-rpath,{}:{root}/lib64", folder.display()));
        cc.arg(format!("-Wl,--dynamic-linker={root}/lib64/ld-{version}.so"));
        succeed(cc.args(inputs.split(' ').flat_map(sources)).args(flags.split(' ')).args(["-o", output]));
    }
    name
}

fn works_under(version: &str) {
    let folder = compile_for(version);
    let old = |line: &str| host(&format!("{folder}/{line}")).with("BUILT", built(&folder));
    assert_eq!(old("plain").unharmed(SAMPLING).stdout, format!("glibc {version}\n"));
    old("linked launch_times 3").is_measured(&[("add", 3)]);
    old("unlinked by_dlsym local").is_measured(&[("add", 3)]);
    old("linked load_by file kernels.ptx").is_measured(&[("add", 2)]);
    old("linked thread_destructors").is_measured(&[("add", 2), ("add_too", 3)]);

    // These two need the unwinder: to find who loads an image, and to catch a panic.
    old("linked plugin heap libcublas.so.13").launches(COUNTS, &[("add", 3)]).assert_not_counted("add", "NVIDIA");
    let sandbox = Sandbox::new();
    let libraries = [library_of(&mut sandbox.warpmeter("env")), built(&folder).join("libbroken-clock.so")];
    let mut command = old("linked launch_times 3").preloaded(&sandbox);
    let output = succeed(command.env("LD_PRELOAD", std::env::join_paths(libraries).unwrap()));
    assert_eq!(text(&output.stdout), "sum 1536\n");
    assert_has(&text(&output.stderr), "turned off in this process by a fault of its own");
}

#[test]
#[ignore = "needs the glibc that tests/run fetches with micromamba"]
fn it_works_under_glibc_2_17() {
    works_under("2.17");
}

#[test]
#[ignore = "needs the glibc that tests/run fetches with micromamba"]
fn it_works_under_glibc_2_28() {
    works_under("2.28");
}

#[test]
fn it_asks_for_no_version_after_2_17() {
    let sandbox = Sandbox::new();
    let listed =
        stdout_of(Command::new("readelf").arg("--version-info").arg(library_of(&mut sandbox.warpmeter("env"))));
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.split('.').next()?.parse::<u32>().ok();
    assert_eq!(listed.split_whitespace().filter_map(minor).max(), Some(17), "{listed}");
}

/// A copy of the library asks for one function under a name that no libc has.
#[test]
fn without_one_of_its_imports_it_only_passes_calls_on() {
    let sandbox = Sandbox::new();
    let intact = fs::read(library_of(&mut sandbox.warpmeter("env"))).unwrap();
    for import in ["pthread_create", "__register_atfork", "clock_gettime", "dl_iterate_phdr", "dlopen", "dlvsym"] {
        let (mut library, name) = (intact.clone(), format!("\0{import}\0"));
        let at = library.windows(name.len()).position(|bytes| bytes == name.as_bytes()).unwrap();
        library[at + 1] = b'X';
        fs::write(sandbox.path("libwarpmeter.so"), library).unwrap();
        let run = |line| succeed(host(line).preloaded(&sandbox).env("LD_PRELOAD", sandbox.path("libwarpmeter.so")));

        let output = run("unlinked no_cuda");
        assert_eq!((text(&output.stdout), text(&output.stderr)), ("threads 1, region 0\n".into(), String::new()));
        for line in ["linked launch_times 3", "unlinked by_dlsym local", "unlinked by_proc_address second"] {
            let output = run(line);
            let said = text(&output.stderr);
            assert_eq!((text(&output.stdout), said.lines().count()), ("sum 1536\n".into(), 1), "{said}");
            assert_has(&said, "turned off in this process: its C library lacks");
            assert_has(&said, &import[1..]);
        }
    }
}
