//! NVIDIA's compiler and disassembler, and the corpus that they build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use warpmeter_sass::{Arch, Decline, Kernel};

/// Where every variable is said to be.
pub const ADDRESS: u64 = 0x7123_4567_8900;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// A path that no other test uses.
pub fn scratch(extension: &str) -> PathBuf {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("sass-{}-{}.{extension}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// Runs a tool of the toolkit on `input`, which is given as its last argument.
pub fn run(tool: &str, arguments: &[&str], input: &Path) -> String {
    let toolkit = std::env::var_os("WARPMETER_TEST_CUDA").map_or(root().join("target/tools/cuda"), PathBuf::from);
    let output = Command::new(toolkit.join("bin").join(tool)).args(arguments).arg(input).output();
    let output =
        output.unwrap_or_else(|error| panic!("{tool} is not in {}: {error}; run tests/run", toolkit.display()));
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && (tool != "nvdisasm" || complaints.is_empty()), "{tool}: {complaints}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Runs a tool on bytes.
pub fn inspect(tool: &str, arguments: &[&str], bytes: &[u8]) -> String {
    let path = scratch("cubin");
    std::fs::write(&path, bytes).unwrap();
    let text = run(tool, arguments, &path);
    std::fs::remove_file(path).unwrap();
    text
}

fn nvcc(flags: &str, source: &Path) -> Vec<u8> {
    let path = scratch("out");
    run("nvcc", &flags.split(' ').chain(["-o", path.to_str().unwrap()]).collect::<Vec<_>>(), source);
    let bytes = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    bytes
}

pub fn compile(flags: &str, source: &str) -> Vec<u8> {
    let path = scratch("cu");
    std::fs::write(&path, source).unwrap();
    let bytes = nvcc(flags, &path);
    std::fs::remove_file(path).unwrap();
    bytes
}

/// The kernels that the GPU suite runs.
pub static CORPUS: LazyLock<Vec<(&str, Vec<u8>)>> = LazyLock::new(|| {
    let kernels = root().join("tests/gpu/kernels");
    let callee = format!("-cubin -arch=sm_90 -rdc=true -dlink {}", kernels.join("linked_callee.cu").display());
    let builds = [
        ("reference", "-cubin -arch=sm_90"),
        ("memory", "-cubin -arch=sm_90"),
        ("control", "-cubin -arch=sm_90"),
        ("resources", "-cubin -arch=sm_90"),
        ("hopper", "-cubin -arch=sm_90"),
        ("wgmma", "-cubin -gencode=arch=compute_90a,code=sm_90a"),
        ("linked", &callee),
    ];
    builds.map(|(name, flags)| (name, nvcc(flags, &kernels.join(name).with_extension("cu")))).into()
});

pub fn cubin(name: &str) -> &'static [u8] {
    &CORPUS.iter().find(|(known, _)| *known == name).unwrap().1
}

pub fn extract(cubin: &[u8], symbol: &str) -> Result<Kernel, Decline> {
    Kernel::extract(Arch::of(90).unwrap(), cubin, symbol)
}

/// Where a section's bytes lie in a cubin, by cuobjdump's table of sections.
pub fn section(cubin: &[u8], name: &str) -> std::ops::Range<usize> {
    let table = inspect("cuobjdump", &["-elf"], cubin);
    let row = table.lines().find(|line| line.split_whitespace().last() == Some(name)).unwrap();
    let [offset, size] =
        [1, 2].map(|column| usize::from_str_radix(row.split_whitespace().nth(column).unwrap(), 16).unwrap());
    offset..offset + size
}
