//! Tells whose code a kernel is. Two kinds are left alone: NVIDIA's binary-only kernels, whose licence forbids taking
//! them apart, and kernels that communicate with other GPUs.

mod mangling;
mod names;

use warpmeter_proto::Origin;
use warpmeter_sass::image;

pub use names::{are_nvidias, of_symbol};

/// Why NVIDIA's binary-only kernels have no counts.
pub const LEFT_ALONE: &str = "it is part of an NVIDIA library, which may not be rewritten";

/// The starts of file names. The multi-process libraries have names that start as their single-process ones do.
const COMMUNICATION_LIBRARIES: [&str; 7] =
    ["libnccl", "libnvshmem", "libcublasmp", "libcudss_commlayer", "libcufftMp", "libcusolverMp", "libcutensorMp"];
const LIBRARIES: [&str; 24] = [
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcudensitymat",
    "libcue_ops",
    "libcufft",
    "libcufile",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcustatevec",
    "libcutensor",
    "libnpp",
    "libnvblas",
    "libnvcomp",
    "libnvcuvid",
    "libnvidia-",
    "libnvinfer",
    "libnvjpeg",
    "libnvoptix",
    "libnvtiff",
    "libnvvpi",
    "libtensorrt_rtx",
];

/// Open projects ship some of NVIDIA's kernels as bare cubins, whereas what they compile from source is in fatbins.
/// TensorRT-LLM holds those cubins in its libraries. The ones that it makes at run time are compiled from source.
const CUBIN_HOLDERS: [&str; 2] = ["libtensorrt_llm", "libth_common"];
/// These modules of FlashInfer's download them, and load no other cubin.
const CUBIN_LOADERS: [&str; 5] =
    ["fmha_gen.", "fmha_cudnn_gen.", "fused_moe_trtllm_sm", "trtllm_gemm", "trtllm_low_latency_gemm"];

/// Where an image came from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// It is part of the object with this path.
    HeldBy(&'a str),
    /// It is on the heap or in a file, and these objects are on the stack that loads it, the nearest first.
    LoadedBy(&'a [String]),
}

/// Why the kernels of an origin that is left alone have no counts.
pub fn reason(origin: Origin) -> &'static str {
    match origin {
        Origin::Communication => "it waits for other GPUs, so a slower twin would hold up every rank",
        _ => LEFT_ALONE,
    }
}

/// Whose code an image holds. Of its bytes, only the names of a bare cubin's kernels are read.
pub fn of_image(bytes: &[u8], source: Source<'_>) -> Origin {
    let (by_library, ships_cubins) = match source {
        Source::HeldBy(path) => (of_library(path), is_among(path, &CUBIN_HOLDERS)),
        Source::LoadedBy(paths) => (
            paths.iter().map(|path| of_library(path)).find(|origin| *origin != Origin::Program).unwrap_or_default(),
            paths.iter().any(|path| is_among(path, &CUBIN_LOADERS)),
        ),
    };
    let is_bare_cubin = image::built_for(bytes).is_some();
    if by_library != Origin::Program || !is_bare_cubin {
        return by_library;
    }
    let is_prebuilt =
        ships_cubins || image::kernels(bytes).is_ok_and(|it| it.into_iter().any(names::is_prebuilt_as_cubin));
    if is_prebuilt { Origin::Nvidia } else { Origin::Program }
}

fn of_library(path: &str) -> Origin {
    if is_among(path, &COMMUNICATION_LIBRARIES) {
        Origin::Communication
    } else if is_among(path, &LIBRARIES) {
        Origin::Nvidia
    } else {
        Origin::Program
    }
}

fn is_among(path: &str, prefixes: &[&str]) -> bool {
    let file = path.rsplit('/').next().unwrap_or(path);
    prefixes.iter().any(|prefix| file.starts_with(prefix))
}
