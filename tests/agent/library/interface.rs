//! The library's exports, and its declarations of the driver, held against NVIDIA's headers.
//!
//! The declarations are private to a cdylib, so they are read from its source, and become assertions in C++.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::preload::library_of;
use crate::support::*;

const PRELUDE: &str = "
    #define __CUDA_API_VERSION_INTERNAL
    #include <cuda.h>
    #include <cudaTypedefs.h>
    #include <type_traits>
    template <int...> struct Sizes {};
    template <class... Arguments> Sizes<sizeof(Arguments)...> sizes_of(CUresult (*)(Arguments...));
    #define TAKES(Type, ...) static_assert(std::is_same_v<decltype(sizes_of((Type)0)), Sizes<__VA_ARGS__>>, #Type);
";

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

/// What stands between `opening` and the next brace at the start of a line, in a file of the library.
fn block(file: &str, opening: &str) -> String {
    let source = read(repository().join("inject/src").join(file));
    source.split_once(opening).unwrap().1.split_once("\n}").unwrap().0.to_owned()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The bytes in each of a list of Rust parameters or types.
fn sizes(list: &str) -> String {
    let size = |parameter: &str| {
        let kind = parameter.rsplit(':').next().unwrap().trim();
        if ["i32", "u32", "Device", "DeviceAttribute", "FunctionAttribute"].contains(&kind) { "4" } else { "8" }
    };
    Vec::from_iter(list.split(',').filter(|it| !it.trim().is_empty()).map(size)).join(",")
}

#[track_caller]
fn assert_compiles(assertions: &[String]) {
    assert!(assertions.len() > 10, "the source was not understood");
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("check.cpp"), PRELUDE.to_owned() + &assertions.join("\n")).unwrap();
    let mut compiler = sandbox.command("c++");
    succeed(compiler.args(["-std=c++17", "-fsyntax-only", "check.cpp", "-isystem"]).arg(cuda().join("include")));
}

struct Hook {
    sizes: String,
    exports: Vec<String>,
    per_thread_exports: Vec<String>,
    names: Vec<(String, std::ops::Range<u32>)>,
}

fn hooks() -> Vec<Hook> {
    let table = ["GUARDED:", "LIGHT:"].map(|list| block("hooks/table.rs", &format!("\n    {list}"))).concat();
    let table = String::from_iter(table.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("#[")));
    let mut hooks = Vec::new();
    let mut rest = table.as_str();
    while rest.contains('(') {
        let mut take = |from: &str, to: &str| {
            let (inside, after) = rest.split_once(from).unwrap().1.split_once(to).unwrap();
            rest = after;
            inside
        };
        let (parameters, _handler, exports, names) = (take("(", ")"), take("|", ";\n"), take("[", "]"), take("[", "]"));
        let (exports, per_thread) = exports.split_once(';').unwrap_or((exports, ""));
        let name = |entry| {
            let [name, _, from, to] = Vec::from_iter(words(entry)).try_into().unwrap();
            (name.to_owned(), from.parse().unwrap()..to.parse().unwrap_or(u32::MAX))
        };
        hooks.push(Hook {
            sizes: sizes(parameters),
            exports: words(exports).map(String::from).collect(),
            per_thread_exports: words(per_thread).map(String::from).collect(),
            names: names.split(',').map(name).collect(),
        });
    }
    hooks
}

/// The exported names of the calls that are hooked by name alone.
fn stream_calls() -> Vec<String> {
    let list = block("hooks/stream_calls.rs", "\ncalls! {");
    let groups = list.split(';').filter_map(|group| group.split_once('[')?.1.split_once("]:"));
    let variants =
        groups.flat_map(|(suffix, names)| words(names).flat_map(move |it| [it.into(), format!("{it}{suffix}")]));
    variants.collect()
}

/// Else work could reach a stream between the check that the process is idle and a twin's load.
#[test]
fn every_call_that_takes_a_stream_is_hooked_or_gives_it_no_work() {
    let typed = hooks().into_iter().flat_map(|hook| hook.exports.into_iter().chain(hook.per_thread_exports));
    let hooked = BTreeSet::from_iter(typed.chain(stream_calls()));
    let harmless = block("hooks/stream_calls.rs", "const HARMLESS");
    let harmless = Vec::from_iter(words(harmless.split_once("];\n").unwrap().0).filter(|word| word.starts_with("cu")));

    // With per-thread default streams, the header declares each such call under its name with a suffix.
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("all.c"), PRELUDE.split("#include <cudaTypedefs").next().unwrap()).unwrap();
    let declared = stdout_of(sandbox.command("cc").args(["-E", "all.c", "-isystem"]).arg(cuda().join("include")));
    let variants = BTreeSet::from_iter(words(&declared).filter(|it| it.ends_with("_ptsz") || it.ends_with("_ptds")));
    assert!(variants.len() > 80, "the header was not understood");
    for variant in variants.into_iter().filter(|name| !harmless.iter().any(|start| name.starts_with(start))) {
        let legacy = &variant[..variant.len() - "_ptsz".len()];
        assert!(hooked.contains(variant) && hooked.contains(legacy), "{variant} has no hook");
    }
}

#[test]
fn the_library_exports_its_hooks_and_nothing_else() {
    let sandbox = Sandbox::new();
    let library = library_of(&mut sandbox.warpmeter("env"));
    let listed = stdout_of(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library));
    let found = BTreeSet::from_iter(listed.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()));
    let hooked = hooks().into_iter().flat_map(|hook| [hook.exports, hook.per_thread_exports].concat());
    let hooked = hooked.chain(stream_calls());
    assert_eq!(found, hooked.chain(["dlsym", "__asan_default_options"].map(String::from)).collect());
}

#[test]
fn hooks_have_the_signature_of_each_name_and_version_that_they_stand_for() {
    let (typedefs, mut assertions) = (read(cuda().join("include/cudaTypedefs.h")), Vec::new());
    let is_per_thread = |name: &str| name.ends_with("_ptsz") || name.ends_with("_ptds");
    for Hook { sizes, exports, per_thread_exports, names } in hooks() {
        assert!(per_thread_exports.iter().all(|it| is_per_thread(it)) && !exports.iter().any(|it| is_per_thread(it)));
        let exported = exports.iter().chain(&per_thread_exports);
        assertions.extend(exported.map(|name| format!("TAKES(decltype(&{name}), {sizes})")));
        for (name, versions) in names {
            let prefix = format!("PFN_{name}_v");
            let version = |typedef: &str| typedef.strip_prefix(&prefix)?.split('_').next()?.parse::<u32>().ok();
            let known = Vec::from_iter(words(&typedefs).filter_map(|typedef| Some((typedef, version(typedef)?))));
            let is_boundary = |bound| [0, u32::MAX].contains(&bound) || known.iter().any(|it| it.1 == bound);
            assert!(!known.is_empty() && is_boundary(versions.start) && is_boundary(versions.end), "{name}");
            for (typedef, _) in known.iter().filter(|(_, version)| versions.contains(version)) {
                assert!(!is_per_thread(typedef) || !per_thread_exports.is_empty(), "{typedef}");
                assertions.push(format!("TAKES({typedef}, {sizes})"));
            }
        }
    }
    assert_compiles(&assertions);
}

#[test]
fn the_librarys_own_calls_have_the_drivers_signatures() {
    let assertion = |line: &str| {
        let (name, parameters) = line.trim().strip_suffix(");")?.split_once('(')?;
        Some(format!("TAKES(decltype(&{name}), {})", sizes(parameters)))
    };
    assert_compiles(&Vec::from_iter(block("driver/table.rs", "\ntable! {").lines().filter_map(assertion)));
}

#[test]
fn faults_and_launch_attributes_have_the_drivers_numbers() {
    let faults = [
        "CONTAINED",
        "ILLEGAL_ADDRESS",
        "HARDWARE_STACK_ERROR",
        "ILLEGAL_INSTRUCTION",
        "MISALIGNED_ADDRESS",
        "INVALID_ADDRESS_SPACE",
        "INVALID_PC",
        "LAUNCH_FAILED",
        "TENSOR_MEMORY_LEAK",
    ];
    let attributes =
        ["COOPERATIVE", "CLUSTER_DIMENSION", "DEVICE_UPDATABLE_KERNEL_NODE", "PREFERRED_SHARED_MEMORY_CARVEOUT"];
    let listed = block("driver/mod.rs", "const FAULTS");
    let listed = listed.split_once("= [").unwrap().1.split_once(']').unwrap().0;
    let mut assertions = Vec::new();
    for (prefix, names, source) in [
        ("CUDA_ERROR", &faults[..], listed),
        ("CU_LAUNCH_ATTRIBUTE", &attributes, &block("driver/mod.rs", "mod launch_attribute {")),
    ] {
        let numbers = Vec::from_iter(words(source).filter_map(|word| word.parse::<u32>().ok()));
        assert_eq!(numbers.len(), names.len());
        assertions
            .extend(names.iter().zip(numbers).map(|(name, it)| format!("static_assert({prefix}_{name} == {it});")));
    }
    assert_compiles(&assertions);
}

#[test]
fn attributes_have_the_drivers_numbers() {
    let device = [
        ("Sms", "MULTIPROCESSOR_COUNT"),
        ("ThreadsPerSm", "MAX_THREADS_PER_MULTIPROCESSOR"),
        ("CapabilityMajor", "COMPUTE_CAPABILITY_MAJOR"),
        ("CapabilityMinor", "COMPUTE_CAPABILITY_MINOR"),
        ("RegistersPerSm", "MAX_REGISTERS_PER_MULTIPROCESSOR"),
        ("SharedBytesPerSm", "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        ("ReservedSharedBytes", "RESERVED_SHARED_MEMORY_PER_BLOCK"),
        ("BlocksPerSm", "MAX_BLOCKS_PER_MULTIPROCESSOR"),
        ("MpsEnabled", "MPS_ENABLED"),
    ];
    let function = [
        ("SharedBytes", "SHARED_SIZE_BYTES"),
        ("LocalBytes", "LOCAL_SIZE_BYTES"),
        ("Registers", "NUM_REGS"),
        ("MaxDynamicSharedBytes", "MAX_DYNAMIC_SHARED_SIZE_BYTES"),
        ("SharedCarveout", "PREFERRED_SHARED_MEMORY_CARVEOUT"),
        ("ClusterWidth", "REQUIRED_CLUSTER_WIDTH"),
        ("ClusterHeight", "REQUIRED_CLUSTER_HEIGHT"),
        ("ClusterDepth", "REQUIRED_CLUSTER_DEPTH"),
        ("NonPortableCluster", "NON_PORTABLE_CLUSTER_SIZE_ALLOWED"),
        ("ClusterScheduling", "CLUSTER_SCHEDULING_POLICY_PREFERENCE"),
    ];
    let mut assertions = Vec::new();
    for (kind, prefix, names) in [("Device", "DEVICE", &device[..]), ("Function", "FUNC", &function)] {
        let variants = block("driver/mod.rs", &format!("enum {kind}Attribute {{"));
        for (ours, number) in variants.lines().filter_map(|line| line.trim().strip_suffix(',')?.split_once(" = ")) {
            // The header of CUDA 13.0 does not have it yet.
            if ours == "SharedMemoryMode" {
                continue;
            }
            let (_, theirs) = names.iter().find(|it| it.0 == ours).unwrap_or_else(|| panic!("list {ours} above"));
            assertions.push(format!("static_assert(CU_{prefix}_ATTRIBUTE_{theirs} == {number});"));
        }
    }
    assert_compiles(&assertions);
}
