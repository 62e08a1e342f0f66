//! NVIDIA's binary-only kernels are left alone wherever they come from, and open ones are counted. The code is all ours.

use serde_json::json;

use super::rig::*;
use crate::support::*;

/// Runs a kernel of this name, from a `cubin` or a `fatbin`, and checks whose it is taken for.
#[track_caller]
fn assert_origin(symbol: &str, format: &str, origin: &str) {
    let sandbox = Sandbox::new();
    for format in ["cubin", format] {
        let mut nvcc = sandbox.command(cuda().join("bin/nvcc"));
        nvcc.args(["-arch=sm_90", &format!("-{format}"), &format!("-DNAME={symbol}"), "-o", format]);
        if !sandbox.path(format).exists() {
            succeed(nvcc.arg(repository().join("tests/hosts/named.cu")));
        }
    }
    let program = host(&format!("linked launch_from_file {} {symbol}", sandbox.path(format).display()));
    let outcome = program.with("FAKE_CUDA_CUBIN", sandbox.path("cubin")).launches(COUNTS, &[(symbol, 3)]);
    assert_like(outcome.kernel(symbol), json!({"origin": origin}));
    if origin == "program" {
        assert_like(outcome.kernel(symbol), counts(3));
    } else {
        assert_eq!(outcome.roles(), ["original"]);
        outcome.assert_not_counted(symbol, "NVIDIA library");
    }
}

#[test]
fn generated_kernels_are_known_by_name() {
    assert_origin("fmhaSm100fKernel_QkvBfloat16OBfloat16H128PagedKvCausal", "cubin", "nvidia");
    assert_origin("bmm_Bfloat16_E2m1E2m1_Fp32_t128x16x512_sm100f", "cubin", "nvidia");
    assert_origin("_Z22cudnn_sm100_fprop_sdpaPyj", "cubin", "nvidia");
}

#[test]
fn attention_kernels_are_left_alone_as_bare_cubins_and_counted_when_compiled_from_source() {
    for symbol in ["fmha_v2_flash_attention_fp16_64_128_S_128_sm90_kernel", "kernel_mha"] {
        assert_origin(symbol, "cubin", "nvidia");
        assert_origin(symbol, "fatbin", "program");
    }
}

#[test]
fn an_open_kernel_may_have_nvidias_names_among_its_types() {
    assert_origin("_Z9transpose17cublasOperation_tj", "fatbin", "program");
    assert_origin("_ZN7cutlass13device_kernelI23cutlass3x_sm90_tensoropEEvNT_6ParamsE", "fatbin", "program");
}

/// TensorRT-LLM compiles some open kernels at run time. The cubins that it holds are tested in images.rs.
#[test]
fn a_cubin_that_tensorrt_llm_makes_is_counted() {
    host("linked plugin heap libtensorrt_llm.so").is_measured(&[("add", 3)]);
}
