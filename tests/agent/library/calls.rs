//! The FLOPs of calls of cuBLAS and cuDNN, on fakes of those libraries.

use serde_json::{Value, json};

use super::built::built;
use super::built_libraries::LIBRARIES;
use super::rig::*;
use crate::support::*;

const BF16: &str = "nvjet_sm90_tst_256x128";
const FP32: &str = "cutlass_80_simt_sgemm";

fn run(line: &str, flags: &str) -> Outcome {
    let path = std::env::join_paths([LIBRARIES.clone(), built("")]).unwrap();
    let outcome = host(&format!("libraries/{line}")).with("LD_LIBRARY_PATH", path).unharmed(flags);
    assert!(outcome.status.success(), "{line}: {}", outcome.stderr);
    outcome
}

/// Checks that all of a kernel's FLOPs are of one type.
#[track_caller]
fn assert_flops(kernel: &Value, kind: &str, wanted: u64) {
    let all = kernel["flops"].as_object().unwrap_or_else(|| panic!("{kernel:#}"));
    let total: f64 = all.values().filter_map(Value::as_f64).sum();
    assert_eq!((all[kind].as_f64(), total), (Some(wanted as f64), wanted as f64), "{kernel:#}");
}

#[test]
fn each_kind_of_product_has_the_formulas_count_however_the_program_is_linked() {
    for (program, flags) in [("lazy", SAMPLING), ("now", SAMPLING), ("now", COUNTS)] {
        let outcome = run(&format!("{program} products"), flags);
        for (symbol, kind, flops, operation) in [
            (BF16, "tensor_bf16", 2 * 50257 * 8192 * 1024, "gemm bf16 8192x50257x1024"),
            ("cutlass_80_tensorop_s1688gemm", "tensor_tf32", 2 * 128 * 256 * 8192, "gemm fp32 256x128x8192"),
            ("splitKreduce_kernel", "tensor_tf32", 0, "gemm fp32 256x128x8192"),
            (FP32, "fp32", 2 * 100 * 200 * 300, "gemm fp32 200x100x300"),
            (
                "sm90_xmma_gemm_cf64cf64_tensor16x8x8",
                "tensor_fp64",
                (8 * 2 * 3) << 32,
                "gemm complex128 2x4294967296x3",
            ),
            ("nvjet_sm90_qqtst_128x128", "tensor_fp8", 2 * 10 * 64 * 32 * 16, "gemm fp8 10x32x64x16"),
            ("gemv2T_kernel", "fp32", 2 * 300 * 70, "gemv fp32 70x300"),
        ] {
            assert_flops(outcome.kernel(symbol), kind, flops);
            assert_like(outcome.kernel(symbol), json!({"operation": operation, "flops_source": "call"}));
        }
        let bytes = 10 * (64 * 16 + 16 * 32 + 2 * 64 * 32);
        assert_eq!(outcome.kernel("nvjet_sm90_qqtst_128x128")["requested_bytes"].as_f64(), Some(bytes.into()));
        assert_like(outcome.kernel("axpy_kernel"), json!({"flops": null, "operation": null}));
    }
}

#[test]
fn calls_that_are_unknown_or_fail_lower_the_coverage() {
    let outcome = run("now partly_known", TIMING);
    assert_flops(outcome.kernel(FP32), "fp32", 2 * 10 * 20 * 30);
    assert_like(outcome.kernel(FP32), json!({"launches": 4, "calls": {"launches": 1}}));
    let shapes = outcome.kernel(FP32)["shapes"].as_array().unwrap();
    let sum = |field: &str, is_outside: bool| -> f64 {
        let chosen = shapes.iter().filter(|shape| (shape["outside_calls"] == true) == is_outside);
        chosen.map(|shape| shape[field].as_f64().unwrap()).sum()
    };
    // Two launches are of unknown calls. One of the other two is of a call that then failed.
    assert_eq!([sum("launches", true), sum("launches", false)], [2.0; 2]);
    let (outside, inside) = (sum("gpu_time_seconds", true), sum("gpu_time_seconds", false));
    assert_like(&outcome.processes()[0], json!({"launches": 4, "flops_coverage": 0.5 * inside / (inside + outside)}));
}

#[test]
fn one_kernel_with_many_sizes_in_many_threads_has_their_exact_sum_and_the_commonest() {
    let (outcome, rows) = (run("now many_sizes", SAMPLING), 750 * 512 + (2..252).sum::<u64>());
    assert_flops(outcome.kernel(BF16), "tensor_bf16", 12 * 2 * 64 * 64 * rows);
    assert_like(outcome.kernel(BF16), json!({"launches": 12_000, "operation": "gemm bf16 512x64x64"}));
}

/// In rising order, for the shapes that have any.
fn launches_of_shapes(line: &str, symbol: &str) -> Vec<u64> {
    let outcome = run(line, SAMPLING);
    let shapes = outcome.kernel(symbol)["shapes"].as_array().unwrap();
    let mut launches = Vec::from_iter(shapes.iter().map(|shape| shape["launches"].as_u64().unwrap()));
    launches.retain(|count| *count > 0);
    launches.sort_unstable();
    launches
}

#[test]
fn a_node_of_an_unknown_call_joins_the_shape_of_the_launches_outside_graphs() {
    assert_eq!(launches_of_shapes("now unknown_node", FP32), [1, 2 + 5]);
}

#[test]
fn calls_of_different_sizes_with_one_grid_are_different_shapes() {
    // There are 15 classes. Each thread's first launch of one has a record of its own, and is its only one in two.
    let eager = launches_of_shapes("now many_sizes", BF16);
    assert_eq!((eager.len(), eager.last()), (15 + 13, Some(&(12 * 749))));
    assert_eq!(launches_of_shapes("now captured_products updated", BF16), [3, 5, 8]);
}

#[test]
fn cublaslt_gives_its_sizes_in_layouts_unless_they_are_on_the_device() {
    for (variant, operation) in [("plain", "gemm fp16 3x24x40x96"), ("row_major", "gemm fp16 3x40x24x96")] {
        let outcome = run(&format!("lazy layouts {variant}"), SAMPLING);
        assert_flops(outcome.kernel(BF16), "tensor_fp16", 2 * 3 * 24 * 40 * 96);
        assert_eq!(outcome.kernel(BF16)["operation"], operation);
    }
    assert_eq!(run("lazy layouts grouped", SAMPLING).kernel(BF16)["flops"], Value::Null);
}

#[test]
fn a_captured_call_counts_at_each_launch_of_its_graph() {
    for variant in ["updated", "child"] {
        let outcome = run(&format!("now captured_products {variant}"), SAMPLING);
        assert_flops(outcome.kernel(BF16), "tensor_bf16", 2 * 64 * ((3 * 8 + 5 * 32) * 64 + 8 * 16 * 8192));
        assert_flops(outcome.kernel("splitKreduce_kernel"), "tensor_bf16", 0);
    }
}

#[test]
fn two_versions_at_once_each_get_their_own_calls_and_an_unknown_one_is_left_alone() {
    for (line, thousands) in
        [("looked_up 12 13 99", 11), ("plugins now", 22), ("plugins lazy", 22), ("plugins reloaded", 22)]
    {
        assert_flops(run(&format!("unlinked {line}"), SAMPLING).kernel(FP32), "fp32", 2000 * thousands);
    }
}

#[test]
fn a_program_that_probes_for_the_libraries_does_not_find_them_where_they_are_absent() {
    assert_eq!(run("unlinked absent", SAMPLING).stdout, "0 0\nan error\n");
}

#[test]
fn a_programs_pointers_to_functions_stay_as_they_are() {
    assert_eq!(run("by-pointer pointers", SAMPLING).stdout, "its own\n1 1\n");
}

#[test]
fn a_product_with_block_scales_has_the_type_of_its_narrow_values() {
    let outcome = run("now block_scaled", SAMPLING);
    let kernel = outcome.kernel("nvjet_sm90_qqtst_128x128");
    assert_flops(kernel, "tensor_fp8", 2 * 256 * 128 * 512);
    assert_eq!(kernel["requested_bytes"].as_f64(), Some(((256 + 128) * 512 + 2 * 256 * 128).into()));
}

#[test]
fn imports_are_not_patched_under_the_loaders_hands() {
    assert_eq!(run("unlinked patched_while_loading", SAMPLING).stdout, "done\n");
}

#[test]
fn convolutions_have_the_formulas_count() {
    let (outcome, each) = (run("lazy convolutions", SAMPLING), 2 * 32 * 128 * 28 * 28 * 16 * 3 * 3);
    for (pass, kind, times) in [("fprop", "conv", 2), ("wgrad", "conv_wgrad", 1), ("dgrad", "conv_dgrad", 1)] {
        let kernel = outcome.kernel(&format!("sm90_xmma_{pass}_warpgroupsize1x1x1"));
        assert_flops(kernel, "tensor_fp16", times * each);
        assert_eq!(kernel["operation"], format!("{kind} fp16 32x64x56x56 by 128x3x3"));
    }
    assert_flops(outcome.kernel("nchwToNhwcKernel"), "tensor_fp16", 0);
    assert_flops(outcome.kernel("bn_fw_tr_kernel"), "fp32", 6 * 32 * 128 * 28 * 28);
}

#[test]
fn attention_has_the_whole_tiles_that_its_mask_leaves() {
    let attention = |variant| run(&format!("now attention {variant}"), SAMPLING).kernel("cudnn_generated_sdpa").clone();
    let tile = 4 * 8 * 16 * 128 * 128 * 64;
    for (variant, tiles, source) in [
        ("dense", 64, "call"),
        ("single", 64, "call"),
        ("causal", 36, "call"),
        ("serialized", 36, "call"),
        ("window", 15, "call"),
        ("padded", 36, "call_upper_bound"),
    ] {
        let kernel = attention(variant);
        assert_flops(&kernel, "tensor_bf16", tiles * tile);
        assert_like(&kernel, json!({"flops_source": source, "operation": "attention bf16 8x16x1024x1024x64"}));
    }
    assert_flops(&attention("short"), "tensor_bf16", 4 * tile);
    // Four heads share eight tiles, which have an eighth of the usual rows.
    assert_flops(&attention("decoding"), "tensor_bf16", tile / 4);
    for variant in ["foreign", "reshaped"] {
        assert_eq!(attention(variant)["flops"], Value::Null, "{variant}");
    }
}
