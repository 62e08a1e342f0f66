//! Tells whose a kernel is by its symbol, for code that is linked statically or comes from a file.

use warpmeter_proto::Origin;

use super::mangling::{Identifiers, identifiers};

/// The starts of identifiers that only NCCL's and NVSHMEM's own kernels have, in their names or their types.
const COMMUNICATION: [&str; 5] = ["ncclDevKernel", "ncclKernel", "ncclSymDevKernel", "ncclSymk", "nvshmemi_"];

/// The starts of the names of NVIDIA's kernels and namespaces. Their public types, which any kernel may use, start so too.
const LIBRARIES: [&str; 11] = [
    "cublas",
    "cudnn",
    "cudss",
    "cufft",
    "cusolver",
    "cusparse",
    "custatevec",
    "cutensor",
    "nvcomp",
    "nvinfer",
    "nvjpeg",
];
/// Header libraries, which are compiled into the program's own kernels.
const OPEN_NAMESPACES: [&str; 5] = ["cublasdx", "cufftdx", "cusolverdx", "nvcompdx", "cudnn_frontend"];
/// What marks one of those libraries' types as private, as in `cublasGemvParams` and `cudnnTensorStruct`.
const PRIVATE_TYPE_WORDS: [&str; 2] = ["Params", "Struct"];

/// The starts of identifiers that only NVIDIA's builds have, in names and types alike. The open CUTLASS library's
/// types have no architecture after `cutlass_`.
const PRIVATE: [&str; 7] =
    ["xmma", "cask_", "cutlass_80_", "cutlass_75_", "cutlass_70_", "ForEachPixel", "ForEachTuple"];

/// Words in the names of NVIDIA's kernels. Among types they prove nothing: the open CUTLASS library has its kernels'
/// configurations named `cutlass3x_sm…`, as cuBLAS has its kernels.
const KERNELS: [&str; 29] = [
    "nvjet_",
    "xmma",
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

/// Hand-tuned kernels start with an architecture's name. They end with the layout of their operands, or name a library.
const ARCHITECTURES: [&str; 7] = ["maxwell_", "volta_", "turing_", "ampere_", "hopper_", "blackwell_", "cutlass__"];
const LAYOUTS: [&str; 9] = ["_nn", "_nt", "_tn", "_tt", "_cn", "_nc", "_ct", "_tc", "_cc"];

/// Attention kernels that TensorRT, TensorRT-LLM and others ship as cubins: fmha_v2's, and XQA's `kernel_mha`.
const PREBUILT_AS_CUBINS: [&str; 4] = ["fmha_v2_", "fmha_mhca_", "fused_multihead_attention", "kernel_mha"];

/// Whose code a kernel is, by its symbol alone.
pub fn of_symbol(symbol: &str) -> Origin {
    // torch.compile names its kernels after the operators around them, which may be cuDNN's.
    if symbol.starts_with("triton_") {
        return Origin::Program;
    }
    let Identifiers { own, types } = identifiers(symbol);
    if own.iter().chain(&types).any(|name| starts_with_any(name, &COMMUNICATION)) {
        Origin::Communication
    } else if own.iter().any(|name| is_nvidias_name(name)) || types.iter().any(|name| is_private_type(name)) {
        Origin::Nvidia
    } else {
        Origin::Program
    }
}

/// Whether a kernel of this name is NVIDIA's binary if it comes as a bare cubin. The same projects also compile kernels
/// of these names from source, into fatbins.
pub fn is_prebuilt_as_cubin(symbol: &str) -> bool {
    starts_with_any(symbol, &PREBUILT_AS_CUBINS)
}

/// Whether a module with these kernels is NVIDIA's, those with ordinary names too. A program may well name one of its
/// own after the library that it is compared with, so it takes most of them.
pub fn are_nvidias(symbols: &[&str]) -> bool {
    /// A module can have thousands, each with a name of kilobytes.
    const MAX_LOOKED_AT: usize = 64;
    /// NPP's kernels have little in common but a public type, which says something only if many have it.
    const MIN_KERNELS_OF_NPP: usize = 8;
    let is_npps = |symbol| symbols.len() >= MIN_KERNELS_OF_NPP && identifiers(symbol).types.contains(&"NppiSize");
    let sample = symbols.iter().step_by(symbols.len().div_ceil(MAX_LOOKED_AT).max(1));
    2 * sample.clone().filter(|symbol| of_symbol(symbol) == Origin::Nvidia || is_npps(symbol)).count() > sample.len()
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn is_of_a_library(name: &str) -> bool {
    starts_with_any(name.trim_start_matches('_'), &LIBRARIES) && !starts_with_any(name, &OPEN_NAMESPACES)
}

fn is_nvidias_name(name: &str) -> bool {
    // The compiler names an anonymous namespace after its file.
    if name.starts_with("_GLOBAL__N") {
        return false;
    }
    let mut words = std::iter::once(name).chain(name.match_indices('_').map(|(at, _)| &name[at + 1..]));
    is_of_a_library(name)
        || starts_with_any(name, &PRIVATE)
        || words.any(|from_word| starts_with_any(from_word, &KERNELS))
        || is_hand_tuned(name)
        || is_trtllm_gen(name)
}

fn is_private_type(name: &str) -> bool {
    let is_marked = !name.ends_with("_t") && PRIVATE_TYPE_WORDS.iter().any(|word| name.contains(word));
    starts_with_any(name, &PRIVATE) || (is_of_a_library(name) && is_marked)
}

fn is_hand_tuned(name: &str) -> bool {
    starts_with_any(name, &ARCHITECTURES)
        && (LAYOUTS.iter().any(|layout| name.ends_with(layout)) || LIBRARIES.iter().any(|it| name.contains(it)))
}

/// The kernels of trtllm-gen, a generator that is not published: `fmhaSm100fKernel_…`, and `bmm_Bfloat16_…_sm100f`.
fn is_trtllm_gen(name: &str) -> bool {
    let is_followed = |prefix, by: fn(char) -> bool| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(by));
    let is_product =
        ["gemm_", "Gemm_", "bmm_", "Bmm_"].into_iter().any(|it| is_followed(it, |c| c.is_ascii_uppercase()));
    let target = name.rsplit_once("_sm").map(|(_, target)| target.trim_end_matches(['a', 'f']));
    is_followed("fmhaSm", |c| c.is_ascii_digit()) || (is_product && target.is_some_and(|it| it.parse::<u32>().is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_all(origin: Origin, symbols: &[&str]) {
        for symbol in symbols {
            assert_eq!(of_symbol(symbol), origin, "{symbol}");
        }
    }

    #[test]
    fn binary_only_kernels_are_known_by_their_names_or_private_types() {
        assert_all(
            Origin::Nvidia,
            &[
                "cudnn_generated_fort_native_sdpa",
                "_Z16cudnn_sm100_sdpaPf",
                "volta_scudnn_128x64_relu_v1",
                "sm90_xmma_gemm_f16",
                "cutlass3x_sm100_simt_sgemm_f32",
                "_ZN7cutlass7Kernel2I21cutlass_80_simt_sgemmEEvNT_6ParamsE",
                "_ZN8internal5gemvx6kernelIfEEvT_",
                "_Z10dot_kernelIfLi128E15cublasDotParamsIfEEvT1_",
                "fmhaSm100fKernel_QkvBfloat16OBfloat16H64PagedKv",
                "bmm_E4m3_E4m3E4m3_Fp32_t128x8x128_sm103a",
                "Gemm_Bfloat16_E2m1E2m1_Fp32_t128x128x128_sm100f",
            ],
        );
        assert_all(Origin::Communication, &["_Z17ncclDevKernel_SumPv", "_Z7barrierIL22nvshmemi_threadgroup_t1EEvi"]);
    }

    #[test]
    fn open_kernels_may_mention_nvidias_libraries() {
        assert_all(
            Origin::Program,
            &[
                "triton_poi_fused__scaled_dot_product_cudnn_attention_view_3",
                "compare_with_cublas",
                "_Z9transpose17cublasOperation_tPf",
                "_Z5scaleIL17cublasOperation_t1EEvP13cublasContext",
                "_Z6resize8NppiSizeN8nvinfer16Dims64E",
                "_Z5blockIN7cufftdx3FFTEEvPf",
                "_ZN7cutlass13device_kernelI23cutlass3x_sm90_tensoropEEvNT_6ParamsE",
                "_ZN25_GLOBAL__N__1_gemvx_cu_ab3addEPf",
                "_Z9allreduce11ncclDevComm",
                "gemm_bf16_sm90",
                "fmha_v2_flash_attention_fp16_sm90_kernel",
            ],
        );
    }

    #[test]
    fn a_module_is_nvidias_only_if_most_of_its_kernels_are() {
        assert!(!are_nvidias(&[]) && !are_nvidias(&["multiply", "cublas_baseline"]));
        assert!(are_nvidias(&["multiply", "gemv2N_kernel", "gemv2T_kernel"]));
        assert!(are_nvidias(&[["multiply"; 500], ["gemv2N_kernel"; 500], ["gemv2T_kernel"; 500]].concat()));
        assert!(!are_nvidias(&["_Z6resize8NppiSize"]) && are_nvidias(&["_Z6resize8NppiSize"; 20]));
    }
}
