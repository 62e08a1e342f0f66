//! Tells NVIDIA's own kernels from others. Their licence forbids taking them apart.

use warpmeter_proto::Origin;

/// Why their kernels have no counts.
pub const LEFT_ALONE: &str = "it is part of an NVIDIA library, which may not be rewritten";

const COMMUNICATION_LIBRARIES: [&str; 2] = ["libnccl", "libnvshmem"];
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

/// Parts of names, for libraries that were linked statically.
const COMMUNICATION_NAMES: [&str; 5] = ["ncclDevKernel", "ncclKernel", "ncclSymDevKernel", "ncclSymk", "nvshmemi_"];
const NAMES: [&str; 47] = [
    "cublas",
    "cudnn",
    "cufft",
    "cusolver",
    "cusparse",
    "cutensor",
    "custatevec",
    "cudss",
    "nvcomp",
    "nvinfer",
    "nvjpeg",
    "NppiSize",
    "ForEachPixel",
    "ForEachTuple",
    "nvjet_",
    "xmma",
    "cask_",
    "cutlass_80_",
    "cutlass_75_",
    "cutlass_70_",
    "cutlass3x_sm",
    "magma_sgemmEx",
    "gemv2N_kernel",
    "gemv2T_kernel",
    "gemvNSP_kernel",
    "gemvx",
    "gemmk1_kernel",
    "gemmSN_",
    "splitKreduce_kernel",
    "implicit_convolve_",
    "regular_fft",
    "vector_fft",
    "composite_2way_fft",
    "prime_fft",
    "lean_fft",
    "bluestein_fft",
    "dpRadix",
    "spRadix",
    "getrf_pivot",
    "getrf_wo_pivot",
    "geqr2_gmem_domino",
    "sytrd4_",
    "gen_quasi",
    "gen_mt19937",
    "gen_sequenced",
    "gen_mtgp",
    "generate_seed_pseudo",
];
/// Hand-tuned kernels start with an architecture's name, and end with the layout of their operands.
const ARCHITECTURES: [&str; 6] = ["maxwell_", "volta_", "turing_", "ampere_", "hopper_", "blackwell_"];
const LAYOUTS: [&str; 9] = ["_nn", "_nt", "_tn", "_tt", "_cn", "_nc", "_ct", "_tc", "_cc"];

/// Whose code a shared library holds.
pub fn of_library(path: &str) -> Origin {
    let file = path.rsplit('/').next().unwrap_or(path);
    classify(|prefix| file.starts_with(prefix), &COMMUNICATION_LIBRARIES, &LIBRARIES)
}

/// Whose code a kernel is, by its name alone.
pub fn of_symbol(symbol: &str) -> Origin {
    // torch.compile names its kernels after the operators around them, which may be cuDNN's.
    if symbol.starts_with("triton_") {
        return Origin::Program;
    }
    if ARCHITECTURES.iter().any(|name| symbol.starts_with(name))
        && LAYOUTS.iter().any(|layout| symbol.ends_with(layout))
    {
        return Origin::Nvidia;
    }
    classify(|part| symbol.contains(part), &COMMUNICATION_NAMES, &NAMES)
}

/// Whether a module with these kernels is NVIDIA's, those with ordinary names too. A program may well name one of its
/// own after the library that it is compared with, so it takes most of them.
pub fn are_nvidias(symbols: &[&str]) -> bool {
    /// A module can have thousands, each with a name of kilobytes.
    const LOOKED_AT: usize = 64;
    let sample = symbols.iter().step_by(symbols.len().div_ceil(LOOKED_AT).max(1));
    2 * sample.clone().filter(|symbol| of_symbol(symbol) != Origin::Program).count() > sample.len()
}

fn classify(matches: impl Fn(&str) -> bool, communication: &[&str], others: &[&str]) -> Origin {
    let lists = [(communication, Origin::Communication), (others, Origin::Nvidia)];
    lists.into_iter().find(|(list, _)| list.iter().any(|it| matches(it))).map_or(Origin::Program, |(_, origin)| origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiled_kernel_may_be_named_after_an_operator_of_nvidias() {
        assert_eq!(of_symbol("triton_poi_fused__scaled_dot_product_cudnn_attention_view_3"), Origin::Program);
        assert_eq!(of_symbol("cudnn_generated_fort_native_sdpa"), Origin::Nvidia);
    }

    #[test]
    fn a_module_is_nvidias_only_if_most_of_its_kernels_are() {
        assert!(!are_nvidias(&[]) && !are_nvidias(&["multiply", "compare_with_cublas"]));
        assert!(are_nvidias(&["multiply", "gemv2N_kernel", "gemv2T_kernel"]));
        assert!(are_nvidias(&[["multiply"; 500], ["gemv2N_kernel"; 500], ["gemv2T_kernel"; 500]].concat()));
    }
}
