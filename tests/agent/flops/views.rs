//! FLOPs in the text report, the page, `top` and `diff`.

use std::fs;

use serde_json::{Value, json};
use warpmeter::analysis::report::Report;
use warpmeter::sinks::{html, text};

use super::*;
use crate::daemon::OFFER;
use crate::support::*;

const ATTENTION: &str = "nvidia=sdpa shape=132 launch=100 time=250000 time=250000 \
    operation=attention,bf16,tensor_bf16,8x16x1024x1024x64,bound calls=100,1e13,1e9";

fn top(sandbox: &Sandbox, flags: &str, width: u32) -> String {
    stdout_of(sandbox.warpmeter(&format!("top {flags}")).env("COLUMNS", width.to_string()).env("LINES", "40"))
}

/// The words of the line that has `name`, with one space between.
fn row(shown: &str, name: &str) -> String {
    let line = shown.lines().find(|line| line.contains(name)).unwrap_or_else(|| panic!("{name} is not in\n{shown}"));
    Vec::from_iter(line.split_whitespace()).join(" ")
}

#[test]
fn every_view_shows_operations_and_marks_an_upper_bound() {
    let sandbox = Sandbox::new();
    let printed =
        stderr_of(&mut sandbox.run_job("--html page.html", &format!("{CARD} {GEMM} {NORM} {ATTENTION} offer")));
    assert_has(&row(&printed, "gemm bf16 8192x4096x1024: nvjet"), "100 495 T 50% -");
    assert_has(&row(&printed, "attention bf16"), "100 <=400 T <=40% -");
    assert_has(&row(&printed, "tensor_bf16 99%, fp32 1%"), "100.0% <=59.9 T");
    assert_has(&printed, "<= marks an upper bound");
    assert!(
        printed.lines().filter(|line| line.contains("gemm")).all(|line| line.find(": nvjet") <= Some(120)),
        "{printed}"
    );

    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    for part in ["<code>gemm bf16 8192x4096x1024: nvjet", "<td>495 T</td>", "&lt;=40.4%", "<dt>FLOP coverage</dt>"] {
        assert_has(&page, part);
    }
    for width in [80, 120] {
        let screen = top(&sandbox, "--replay report.json", width);
        assert_has(&row(&screen, "gemm bf16 8192x4096x1024"), "495 T 50%");
        assert_has(&row(&screen, "attention bf16"), "<=400 T <=40%");
        assert_eq!(screen.contains("tensor utilisation"), screen.contains("FLOP coverage 100.0%"));
        assert!(width < 120 || screen.contains("tensor utilisation"), "{screen}");
    }
}

#[test]
fn a_report_says_why_a_figure_is_missing_and_keeps_an_operation_as_text() {
    let sandbox = Sandbox::new();
    let printed = |steps: &str| stderr_of(&mut sandbox.run_job("", &format!("{steps} offer")));
    assert_has(&printed(&format!("{CARD} {GEMM} launch=9900")), "FLOPs are known for only 1.0% of the GPU time");
    assert_has(&printed(&format!("device=1 {GEMM}")), "not in warpmeter's table of peaks");

    let mut stored = sandbox.report();
    stored["processes"][0]["kernels"][0]["operation"] = "<b>\u{1b}[2J".into();
    let report: Report = serde_json::from_value(stored).unwrap();
    assert_has(&text::render(&report), r"<b>\u{1b}[2J: nvjet");
    assert_has(&html::render(&report), r"&lt;b&gt;\u{1b}[2J: nvjet");
}

#[test]
fn a_job_without_the_library_gets_nvmls_estimate_marked_as_such() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    sandbox.process(77, b"bare", 1, "libcuda.so.1");
    sandbox.gpus(&format!("gpu=1 {H200}\nprocess=77 on=1 bytes=1000"));
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent --interval 50ms"));
    let _job = Running::start(&mut sandbox.job(&format!("name=counted {CARD} {GEMM} calls=0,1e20,0 {OFFER} pause")));
    let wanted = json!({"devices": [{"tensor_activity": 0.75}], "processes": [{}], "unmeasured_processes": [{}]});
    sandbox.snapshot_like(wanted);
    let screen = top(&sandbox, "", 120);
    // The GPU runs at 1,605 of 1,980 MHz.
    assert_has(&row(&screen, "bare"), "- ~61% -");
    assert!(!row(&screen, "counted").contains('~'), "{screen}");
    assert_has(&stdout_of(&mut sandbox.warpmeter("report --duration 1ms")), "about 61%, by NVML's estimate");
}

#[test]
fn diff_compares_them() {
    let sandbox = Sandbox::new();
    for (name, more) in [("a.json", ""), ("b.json", "calls=0,24.735e12,0")] {
        succeed(&mut sandbox.run_job("", &format!("{CARD} {GEMM} {more} offer")));
        let mut report = sandbox.report();
        (report["processes"][0]["flops_per_second"], report["processes"][0]["tensor_utilization"]) =
            if more.is_empty() { (2e14.into(), 0.2.into()) } else { (3e14.into(), 0.3.into()) };
        sandbox.file(name, report.to_string());
    }
    let printed = stdout_of(&mut sandbox.warpmeter("diff a.json b.json --json diff.json"));
    assert_eq!(row(&printed, "300 T"), "B 300 T 30.0% 100.0% 74.2 T");
    assert_has(&row(&printed, "gemm bf16 8192x4096x1024: nvjet"), "495 T > 742 T");
    let compared: Value = serde_json::from_slice(&fs::read(sandbox.path("diff.json")).unwrap()).unwrap();
    assert_like(&compared["flops"], json!([{"flops_per_second": 2e14}, {"tensor_utilization": 0.3}]));
}
