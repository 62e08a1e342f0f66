//! Tells the user's own code from that of installed packages, toolkits and code generators, by its path.

use crate::format::names::file_name;
use crate::model::snapshot::{CallTree, Frame, Location, StackId};

/// Parts of the paths of Python's packages and standard library, and of files that compilers generate.
const INSTALLED_PYTHON: [&str; 6] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    "/torchinductor_",
    "/torch_compile_cache/",
];
/// Code without a file has a name in angle brackets. These start the names of what a user typed.
const TYPED_PYTHON: [&str; 3] = ["<stdin>", "<python-input", "<ipython-input"];

/// Starts of the paths of installed libraries and of their sources.
const SYSTEM_FOLDERS: [&str; 8] =
    ["/lib/", "/lib64/", "/usr/lib", "/usr/include/", "/usr/local/cuda", "/opt/cuda", "/opt/nvidia/", "/rustc/"];
/// Parts of such paths anywhere else, and of the files that nvcc generates.
const INSTALLED_NATIVE: [&str; 13] = [
    "/site-packages/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/rustlib/",
    "/include/c++/",
    "/include/crt/",
    "/include/cuda_runtime",
    "/include/cccl/",
    "/thrust/",
    "/cub/",
    "tmpxft_",
    ".cudafe1.",
    "/sysdeps/",
];
/// Starts of the file names of NVIDIA's libraries.
const NVIDIA_LIBRARIES: [&str; 5] = ["libcu", "libnccl", "libnv", "libnpp", "libtensorrt"];
/// Starts of the names of functions that are linked into a program, and are not its own.
const LINKED_IN: [&str; 6] = ["cuda", "__cuda", "libcudart_static_", "__device_stub_", "_start", "std::"];

pub fn is_own(frame: &Frame) -> bool {
    let file = frame.file.as_deref();
    let Some(code) = &frame.native else { return file.is_some_and(is_own_python) };
    if is_installed_object(&code.object) {
        return false;
    }
    match (file, &frame.function) {
        (Some(file), _) => !is_installed_native(file),
        (None, Some(function)) => !LINKED_IN.iter().any(|start| function.starts_with(start)),
        (None, None) => false,
    }
}

fn is_own_python(file: &str) -> bool {
    if file.starts_with('<') {
        TYPED_PYTHON.iter().any(|start| file.starts_with(start))
    } else {
        !INSTALLED_PYTHON.iter().any(|part| file.contains(part)) && !is_made_by_inductor(file)
    }
}

/// Wherever its cache is, `torch.compile` names a file `c` and a hash in base 32, in a folder of the hash's first letters.
fn is_made_by_inductor(file: &str) -> bool {
    let mut parts = file.rsplit('/');
    let hash = parts.next().and_then(|name| name.strip_prefix('c')?.strip_suffix(".py"));
    hash.zip(parts.next())
        .is_some_and(|(hash, folder)| hash.len() == 51 && folder.len() == 2 && hash.starts_with(folder))
}

pub(super) fn is_installed_object(path: &str) -> bool {
    is_installed_native(path) || NVIDIA_LIBRARIES.iter().any(|start| file_name(path).starts_with(start))
}

fn is_installed_native(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|start| path.starts_with(start))
        || INSTALLED_NATIVE.iter().any(|part| path.contains(part))
}

/// The innermost frame of a stack that is the user's own.
pub fn location(tree: &CallTree, stack: Option<StackId>) -> Option<Location> {
    // nvcc gives each kernel a host function of its name, which calls a stub. The line of the launch is its caller's.
    let is_stub = |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.contains("__device_stub_"));
    let frames = Vec::from_iter(tree.frames_of(stack));
    let callers =
        &frames[frames.iter().rposition(|frame| is_stub(frame)).map_or(0, |stub| frames.len().min(stub + 2))..];
    let frame = callers.iter().find(|frame| is_own(frame))?;
    Some(Location { file: frame.path()?.clone(), line: frame.line, function: frame.function.clone() })
}
