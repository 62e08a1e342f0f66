//! The findings that follow from FLOPs, each on a slow job and on mended and healthy ones.

use serde_json::{Value, json};

use super::*;
use crate::support::*;

fn advise(steps: &str) -> Value {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.run_job("", &format!("{steps} offer")));
    sandbox.report()["advice"].take()
}

#[track_caller]
fn check(steps: &str, kind: &str, seconds: f64, words: &[&str]) {
    let advice = advise(steps);
    assert_like(&advice, json!([{"kind": kind, "seconds_at_stake": seconds}]));
    words.iter().for_each(|part| assert_has(&advice.to_string(), part));
}

#[track_caller]
fn check_none(jobs: &[String]) {
    for steps in jobs {
        assert_eq!(advise(steps), json!([]), "{steps}");
    }
}

/// A library's kernel with 100 launches of 1 ms.
fn calls(name: &str, operation: &str, flops: f64, bytes: f64) -> String {
    format!(
        "nvidia={name} shape=4096 launch=100 time=1000000 time=1000000 operation={operation} calls=100,{flops},{bytes}"
    )
}

#[test]
fn large_fp32_products_leave_the_tensor_cores_unused() {
    let sgemm = |name: &str| calls(name, "gemm,fp32,fp32,4096x4096x4096", 5e12, 7e9);
    // No one of these has the share of the time that a finding needs.
    let many = Vec::from_iter((0..8).map(|number| sgemm(&format!("sgemm{number}")))).join(" ");
    let words = ["800 ms in 8 kernels", "gemm fp32 4096x4096x4096 runs at 50.0 TFLOP/s", "is 989 T", "TF32"];
    check(&format!("{CARD} {many}"), "no_tensor_cores", 0.8 - 4e13 / BF16_PEAK, &words);
    let convolution = calls("k", "conv,fp32,fp32,32x64x56x56x128x3x3", 65e10, 1e9);
    check(&format!("card=1,40,Tesla_T4 {convolution}"), "no_tensor_cores", 0.09, &["Compute in fp16"]);
    check_none(&[
        format!("{CARD} {}", calls("tf32", "gemm,fp32,tensor_tf32,4096x4096x4096", 3e13, 4e10)),
        format!("{CARD} {}", calls("decode", "gemm,bf16,fp32,1x50257x1024", 1e11, 1e11)),
        format!("{CARD} {}", calls("gemv", "gemv,fp32,fp32,50257x1024", 1e11, 2e11)),
        format!("{CARD} {}", calls("thin", "gemm,fp32,fp32,4x50257x1024", 4e11, 2e11)),
        format!("{CARD} {}", calls("small", "gemm,fp32,fp32,256x256x256", 3e9, 8e7)),
        format!("{CARD} {} {GEMM} launch=900 calls=900,4e14,1e11", sgemm("rare")),
        // Nothing says that this card has tensor cores.
        format!("device=1 {}", sgemm("k")),
    ]);
}

#[test]
fn an_unaligned_size_matters_if_the_product_is_slow() {
    let logits =
        |sizes: &str, flops| format!("{CARD} {}", calls("k", &format!("gemm,bf16,tensor_bf16,{sizes}"), flops, 2e10));
    let words = ["of 50,257", "multiple of 64: 50,304", "runs at 98.9 TFLOP/s"];
    check(&logits("1000x50257x1024,50257", 9.894e12), "unaligned_matmul", 0.09, &words);
    check_none(&[
        logits("1000x50304x1024", 9.894e12),
        logits("1000x50257x1024,50257", 6e13),
        logits("1x50257x1024,50257", 2e10),
        format!("{CARD} {}", calls("first_layer", "conv,bf16,tensor_bf16,32x3x224x224x64x7x7,3", 5e12, 1e10)),
    ]);
}

/// An open kernel with 100 launches of 1 ms, and these FLOPs and sectors in each.
fn open(name: &str, blocks: u32, flops: &str, sectors: u64) -> String {
    let counts = format!("100000000,3200000000,{sectors},{sectors}");
    format!("kernel={name} shape={blocks} launch=100 flops={flops} count={counts} time=1000000 time=1000000")
}

#[test]
fn fp64_matters_by_the_time_that_its_units_need() {
    let job = |card: &str, flops: &str| format!("{card} {}", open("k", 4096, flops, 1000));
    check(&job(CARD, "fp64:26.8e9"), "double_precision", 0.1 * (1.0 - 33.5 / 66.9), &["100% of", "2 times", "float32"]);
    // A few are enough on a card that is slow at them.
    let (geforce, few) = ("card=1,128,NVIDIA_GeForce_RTX_4090", "fp64:1.032e9,fp32:9e9");
    check(&job(geforce, few), "double_precision", 0.1 * (1.0 - 1.29 / 82.6), &["10% of", "64 times"]);
    // Units that are mostly idle put only their own time at stake.
    check(&job(geforce, "fp64:0.3225e9,fp32:9e9"), "double_precision", 0.025 * (1.0 - 1.29 / 82.6), &["64 times"]);
    check_none(&[
        job(CARD, "fp32:26.8e9"),
        job(CARD, few),
        job("device=1", "fp64:26.8e9"),
        format!("{CARD} {}", calls("dgemm", "gemm,fp64,tensor_fp64,4096x4096x4096", 6e12, 2e10)),
    ]);
}

#[test]
fn advice_on_arithmetic_is_in_the_terms_of_the_programs_framework() {
    let sgemm = calls("k", "gemm,fp32,fp32,4096x4096x4096", 5e12, 7e9);
    for (kernel, for_fp32, for_fp64) in [
        ("triton_poi_fused_add_0", "torch.autocast", ".float()"),
        ("loop_add_fusion", "jnp.bfloat16", "jax_enable_x64"),
        ("cupy_add", "CUPY_TF32=1", "dtype=cupy.float32"),
        ("my_fusion", "CUBLAS_TF32_TENSOR_OP_MATH", "without its f"),
    ] {
        let advice = advise(&format!("{CARD} {sgemm} {}", open(kernel, 4096, "fp64:26.8e9", 1000)));
        assert_has(advice[0]["suggestion"].as_str().unwrap(), for_fp32);
        assert_has(advice[1]["suggestion"].as_str().unwrap(), for_fp64);
    }
}

#[test]
fn streaming_kernels_of_one_grid_could_be_fused() {
    const STREAMS: u64 = 120_000_000;
    let chain = |card: &str, kernels: &[(u32, &str, u64)]| {
        let kernel = |((blocks, flops, sectors), name): (&(u32, &str, u64), &str)| open(name, *blocks, flops, *sectors);
        format!("{card} {}", Vec::from_iter(kernels.iter().zip(["scale", "shift", "relu"]).map(kernel)).join(" "))
    };
    let pass = (4096, "fp32:1e8", STREAMS);
    check(&chain(CARD, &[pass; 3]), "memory_bound", 0.2, &["3 kernels", "3.84 TB a second, 80%", "scale, shift, relu"]);
    check_none(&[
        chain(CARD, &[pass]),
        chain(CARD, &[pass, pass, (8192, "fp32:1e8", STREAMS)]),
        chain(CARD, &[(4096, "fp32:1e8", STREAMS / 3); 3]),
        chain(CARD, &[(4096, "tensor_bf16:1e10", STREAMS); 3]),
        chain("device=1", &[pass; 3]),
    ]);
}

#[test]
fn their_examples_compile() {
    let sandbox = Sandbox::new();
    let sources = ["no_tensor_cores", "unaligned_matmul", "double_precision", "memory_bound"]
        .map(|name| repository().join(format!("examples/advice/{name}.cu")));
    succeed(
        sandbox
            .command(cuda().join("bin/nvcc"))
            .args(["-arch=sm_90", "-ptx", "-I"])
            .arg(tool("library-headers"))
            .args(sources),
    );
}
