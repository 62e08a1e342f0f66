//! Which of a call's kernels does its arithmetic, and on which unit.
//!
//! A call's types do not tell the unit: a product with one row runs on the plain cores even in bfloat16. The kernel's
//! name does. It decides only that, and never how many FLOPs there are.

use warpmeter_proto::{Element, FlopType};

use super::Description;

/// Parts of the names of kernels that prepare or finish another's work. They often carry its name too.
const HELPERS: &[&str] = &[
    "splitKreduce",
    "split_k_kernel",
    "ReduceSplitK",
    "reduce_wgrad",
    "init_device_workspace",
    "nchwToNhwc",
    "nhwcToNchw",
    "AddPadding",
    "tensorTransform",
    "convertTensor",
    "ComputeOffsets",
    "ComputeBOffsets",
    "reduce_1Block",
    "reduce_head",
    "dot_do_o",
    "convert_dq",
    "fft2d_r2c",
    "fft2d_c2r",
];
const PLAIN_CORES: &[&str] = &[
    "gemv",
    "simt",
    "MmaSimt",
    "ffma",
    "sgemm",
    "dgemm",
    "cgemm",
    "zgemm",
    "hgemm",
    "igemm_int8",
    "scudnn",
    "gemmSN",
    "gemmk1",
    "dot_kernel",
    "_direct_kernel",
    "c1_k1",
    "depthwise",
    "convolve",
    "grad_engine",
    "wgrad_alg",
    "dgrad2d",
    "wgrad2d",
    "fft",
    "mult_and_sum_complex",
    "magma",
];
/// These count before [`PLAIN_CORES`], since a name may have both.
const TENSOR_CORES: &[&str] = &[
    "nvjet",
    "tensorop",
    "TensorOp",
    "warpgroup",
    "_tensor8x",
    "_tensor16x",
    "wmma",
    "gmma",
    "hmma",
    "imma",
    "tf32",
    "884gemm",
    "884cudnn",
    "1688gemm",
    "1688cudnn",
    "16816",
    "i8816",
    "16832",
    "sdpa",
];

/// A call's main kernel is the first with the highest role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelRole {
    Helper,
    #[default]
    Unknown,
    PlainCores,
    TensorCores,
}

impl KernelRole {
    pub fn of(symbol: &str) -> Self {
        let tables = [(HELPERS, Self::Helper), (TENSOR_CORES, Self::TensorCores), (PLAIN_CORES, Self::PlainCores)];
        let found = tables.into_iter().find(|(parts, _)| parts.iter().any(|part| symbol.contains(part)));
        found.map_or(Self::Unknown, |(_, role)| role)
    }

    /// That of the FLOPs of a call whose main kernel has this role. `None` for integers on the plain cores.
    pub(super) fn flop_type(self, call: &Description) -> Option<FlopType> {
        let is_narrow = call.element.bits() < 32;
        let is_tensor = match self {
            Self::TensorCores => true,
            Self::PlainCores => false,
            Self::Helper | Self::Unknown => is_narrow && call.kind.suits_tensor_cores(),
        };
        Some(match (call.element, is_tensor) {
            (Element::Fp64 | Element::Complex128, true) => FlopType::TensorFp64,
            (Element::Fp64 | Element::Complex128, false) => FlopType::Fp64,
            (Element::Fp32 | Element::Complex64, true) => FlopType::TensorTf32,
            (Element::Fp16, true) => FlopType::TensorFp16,
            (Element::Bf16, true) => FlopType::TensorBf16,
            (Element::Fp8 | Element::Fp4, true) => FlopType::TensorFp8,
            (Element::Int8, true) => FlopType::TensorInt8,
            (Element::Int8, false) => return None,
            (_, false) => FlopType::Fp32,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_product_of_an_fft_convolution_is_its_main_kernel_and_dp4a_is_no_tensor_work() {
        assert!(KernelRole::of("fft2d_r2c_32x32") < KernelRole::of("volta_cgemm_32x32_tn"));
        assert_eq!(KernelRole::of("ampere_igemm_int8_128x128_ldg4_nn"), KernelRole::PlainCores);
    }

    #[test]
    fn names_that_an_h100_has_run_have_their_roles() {
        for (role, symbols) in [
            (
                KernelRole::TensorCores,
                "nvjet_sm90_hsh_128x128_64x6_2x1_v_badd_NNT cutlass_75_tensorop_s1688gemm_bf16_64x64_nt_align1
                sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32_warpgroupsize1x1x1_execute_segment_k_on_kernel
                cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16_knob_26",
            ),
            (
                KernelRole::PlainCores,
                "cutlass_80_simt_sgemm_128x32_8x5_nn_align1 _Z13gemmk1_kernelIifLi256E30cublasGemvTensorStridedBatched
                sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize32x32x8_stage3_warpsize1x2x1_ffma_aligna4_execute_kernel",
            ),
            (
                KernelRole::Helper,
                "_ZN8cublasLt19splitKreduce_kernelILi32E _ZN5cudnn3cnn24reduce_wgrad_nchw_helperIffEEvPvPKvT_ii
                sm90_xmma_wgrad_indexed_implicit_gemm_f32f32_tf32f32_warpgroupsize1x1x1_execute_split_k_kernel",
            ),
            (KernelRole::Unknown, "_ZN5cudnn21bn_bw_1C11_singlereadIfLi512E"),
        ] {
            symbols.split_whitespace().for_each(|symbol| assert_eq!(KernelRole::of(symbol), role, "{symbol}"));
        }
    }
}
