//! Code of each format, through each call that loads it.

use std::fs;

use super::built::built;
use super::rig::*;
use crate::support::*;

fn loads(ways: &[&str]) {
    for way in ways {
        host(&format!("linked load_by {way}")).is_measured(&[("add", 2)]);
    }
}

#[test]
fn cubins() {
    loads(&["file kernels.cubin", "data kernels.cubin", "library kernels.cubin", "library-file kernels.cubin"]);
}

#[test]
fn plain_and_compressed_fatbins() {
    let size = |name| fs::metadata(built(name)).unwrap().len();
    assert!(size("zstd.fatbin") < size("lz4.fatbin") && size("lz4.fatbin") < size("plain.fatbin"));
    loads(&["fatbinary plain.fatbin", "data lz4.fatbin", "wrapper zstd.fatbin", "file zstd.fatbin"]);
}

#[test]
fn ptx_as_text_and_in_a_fatbin() {
    loads(&["options kernels.ptx", "file kernels.ptx", "library ptx.fatbin"]);
}

#[test]
fn loads_that_fail_keep_their_errors() {
    host("linked load_rejected").is_measured(&[("add", 1)]);
}

#[test]
fn kernels_and_functions_by_every_route() {
    host("linked handles_by_every_route").is_measured(&[("add", 3), ("add_too", 28)]);
}

#[test]
fn a_handle_means_another_kernel_after_an_unload() {
    for kind in ["module", "library"] {
        host(&format!("linked unload_and_reuse {kind}")).is_measured(&[("add", 200), ("add_too", 100)]);
    }
}

#[test]
fn an_image_in_a_plugin() {
    for place in ["mapped", "heap"] {
        host(&format!("linked plugin {place} libplugin.so")).is_measured(&[("add", 3)]);
    }
    let closed = host("linked plugin closed libplugin.so").launches(COUNTS, &[("add", 3)]);
    closed.assert_not_counted("add", "the library that held its image has been unloaded");
}

#[test]
fn ptx_is_compiled_with_the_programs_options() {
    let outcome = host("linked load_by options kernels.ptx").with("FAKE_PTX_VERBOSE", "1").measure(COUNTS);
    assert_eq!(outcome.stderr.matches("compiling with --gpu-name=sm_90 --maxrregcount=64\n").count(), 1);
}

/// The first twin uses up the allowance, and the library's thread compiles the others.
#[test]
fn a_context_or_the_program_ends_while_ptx_is_compiled() {
    host("linked leave_during_compilation exit").launches("--budget 100", &[("add", 12)]);
    host("linked leave_during_compilation destroy").launches("--budget 100", &[("add", 72)]);
}

#[track_caller]
fn assert_left_alone(outcome: &Outcome, symbol: &str, origin: &str) {
    assert_eq!(outcome.roles(), ["original"]);
    outcome.assert_not_counted(symbol, if origin == "nvidia" { "NVIDIA library" } else { "waits for other GPUs" });
    assert_like(outcome.kernel(symbol), serde_json::json!({"origin": origin, "theoretical_occupancy": 1.0}));
    assert!(outcome.kernel(symbol)["gpu_time_seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn kernels_of_nvidias_libraries_are_timed_and_never_rewritten() {
    let libraries = [
        ("mapped libcublas.so.13", "nvidia"),
        ("heap libcublas.so.13", "nvidia"),
        ("heap libnccl.so.2", "communication"),
        ("mapped libcublasmp.so.0", "communication"),
        ("mapped libtensorrt_llm.so", "nvidia"),
        ("heap fmha_gen.so", "nvidia"),
    ];
    for flags in MODES {
        for (library, origin) in libraries {
            assert_left_alone(&host(&format!("linked plugin {library}")).launches(flags, &[("add", 3)]), "add", origin);
        }
        for (name, origin) in [("ampere_sgemm_32x32_nn", "nvidia"), ("ncclDevKernel_Sum", "communication")] {
            assert_left_alone(
                &host(&format!("linked launch_names {name}")).launches(flags, &[(name, 3)]),
                name,
                origin,
            );
        }
    }
}

#[test]
fn a_process_that_is_never_idle_keeps_no_image_of_an_unloaded_module() {
    let program = host("linked unload_while_never_idle").with("FAKE_CUDA_GPUS", "90,90");
    assert!(program.with("FAKE_CUDA_MICROS", "500").measure(SAMPLING).status.success());
}
