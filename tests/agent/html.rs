//! `run --html`.

use std::fs;

use warpmeter::analysis::report::Report;

use crate::report::MIXED;
use crate::support::*;

#[test]
fn the_page_has_every_kernel_and_needs_nothing_else() {
    let sample = fs::read(repository().join("tests/agent/stored/train-h200.json")).unwrap();
    let report: Report = serde_json::from_slice(&sample).unwrap();
    let page = warpmeter::sinks::html::render(&report);
    assert_eq!(page.matches("<code>").count(), report.snapshot.processes[0].kernels.len());
    for part in
        ["<dd>85,944</dd>", "Where the GPU time went", "52 more kernels", "NVIDIA H200", "power 259 W (peak 456 W)"]
    {
        assert_has(&page, part);
    }
    assert!(["<script", "src=", "href=", "url(", "@import", "NaN"].iter().all(|part| !page.contains(part)));
}

#[test]
fn names_stay_text() {
    let sandbox = Sandbox::new();
    let name = "</title><blink a=\"b\" c='d'>&lt;";
    let mut run = sandbox.run_job("--html page.html", "");
    run.args([&format!("name={name}"), "device=1", &format!("kernel={name}"), &format!("reason={name}")]);
    succeed(run.args(["shape=1", "launch=1", "time=5", "offer"]));
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert_has(&page, "&lt;/title&gt;&lt;blink a=&quot;b&quot; c=&#39;d&#39;&gt;&amp;lt;");
    assert!(["<blink", "\"b\"", "'d'"].iter().all(|part| !page.contains(part)), "{page}");
}

#[test]
fn a_bad_path_is_found_first_and_a_late_one_loses_nothing() {
    let sandbox = Sandbox::new();
    refuse(&mut sandbox.run_script("--html none/page.html", "echo ran"), 125, "cannot write none/page.html");
    for path in ["report.json", "./report.json", "/proc/self/cwd/report.json"] {
        refuse(&mut sandbox.run_script(&format!("--html {path}"), "echo ran"), 125, "name the same file");
    }

    sandbox.folder("out", 0o755);
    let stderr = stderr_of(&mut sandbox.run_script("--html out/page.html", &format!("$FAKE_JOB {MIXED}; rmdir out")));
    let rescued = stderr.split("the report is in ").nth(1).unwrap().trim();
    assert!(rescued.ends_with(".html"));
    assert_has(&fs::read_to_string(rescued).unwrap(), "sm90_gemm");
}
