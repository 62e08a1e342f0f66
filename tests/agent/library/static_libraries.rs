//! No kernel of a statically linked NVIDIA library reaches the rewriter. The library is a fake of ours.

use serde_json::json;

use super::rig::*;
use crate::support::*;

const KERNELS: [&str; 7] = [
    "scale_rows",
    "nvjet_sm90_tst_64x8_64x16_1x2_h_bz_TNT",
    "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_execute_kernel",
    "cutlass_80_simt_sgemm_128x32_8x5_nn_align1",
    "ncclDevKernel_Sum",
    "_ZN8cublasLt6reduceEPyj",
    "_ZN6nvjpeg6decodeEPyj",
];

#[test]
fn only_the_programs_own_kernel_is_rewritten() {
    for place in ["mapped", "heap"] {
        for flags in MODES {
            let program = host(&format!("linked static_library {place} {}", KERNELS.join(" ")));
            let outcome = program.with("WARPMETER_LOG", "1").measure(flags);
            // The rewriter can handle each of these kernels, so it would have made a twin of any that it got.
            let made = outcome.stderr.lines().filter(|line| line.contains("made a "));
            let rewritten: Vec<_> = made.filter_map(|line| line.rsplit(' ').next()).collect();
            assert!(rewritten.iter().all(|symbol| *symbol == "add"), "{place} {flags}: {rewritten:?}");
            assert!(flags == SAMPLING || !rewritten.is_empty(), "{}", outcome.stderr);
            for symbol in KERNELS {
                assert_like(outcome.kernel(symbol), json!({"launches": 3, "warp_instructions": null}));
                // Without `--exact`, the program may end before a kernel's neighbours have been looked at.
                if flags != SAMPLING {
                    let reason = if symbol.starts_with("nccl") { "waits for other GPUs" } else { "NVIDIA library" };
                    outcome.assert_not_counted(symbol, reason);
                    assert_ne!(outcome.kernel(symbol)["origin"], "program");
                }
            }
        }
    }
}
