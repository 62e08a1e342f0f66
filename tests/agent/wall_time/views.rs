//! The verdict, the lines and the flame graph in the text report, the page and `top`.

use std::fs;

use warpmeter::model::snapshot::{CallTree, Frame, Weighted};
use warpmeter::sinks::{html, text, time_words};
use warpmeter_proto::GpuState::*;

use super::*;
use crate::daemon::OFFER;
use crate::support::*;

const SENTENCE: &str = "Bound by the host: the GPU waits for 70% of the time, chiefly while the host computes.";

fn top(sandbox: &Sandbox, flags: &str) -> String {
    stdout_of(sandbox.warpmeter(&format!("top {flags}")).env("COLUMNS", "120").env("LINES", "45"))
}

/// With one space between words.
fn squeezed(shown: &str) -> String {
    Vec::from_iter(shown.split_whitespace()).join(" ")
}

#[test]
fn every_view_opens_with_the_verdict_and_gives_the_lines() {
    let sandbox = Sandbox::new();
    let printed = stderr_of(&mut sandbox.run_job("--html page.html", &format!("{STARVED} offer")));
    let opening = Vec::from_iter(printed.trim_start().lines().take(6));
    let bar = format!("  [{}{}]", "#".repeat(18), ".".repeat(42));
    let legend = "  # compute 30%   . idle 70% (host 60%, synchronization 10%)";
    let flops = "  198 TFLOP/s, mostly tensor_bf16: 20% of the tensor peak (FLOP coverage 100%)";
    assert_eq!([opening[0], opening[2], opening[3], opening[4]], [SENTENCE, &bar, legend, flops]);
    assert_has(opening[5], "Fix first: GPU waits for the host, at /src/train.py:38 in <module>; up to");
    let parts = [
        "20000 s 0 20.0% /src/net.py:12 in forward",
        "GPU time by kind: matrix 100%.",
        "Copied 4.00 KiB to the GPU (75% pageable); 1,200 waits; 1 allocation or free.",
        "At /src/train.py:38 in <module> In long gaps",
    ];
    parts.iter().for_each(|part| assert_has(&squeezed(&printed), part));

    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert_has(page.split("</section>").next().unwrap(), SENTENCE);
    let parts = [
        "At <code>/src/train.py:38 in &lt;module&gt;</code>",
        "<code>/src/net.py:12 in forward</code></th><td>20000 s</td>",
        "<dt>matrix</dt><dd>100.0%</dd>",
        "<label class=\"own\" title=\"net.py:12 forward&#10;20000 s, 20.0% of all&#10;/src/net.py:12\">",
        "<label class=\"installed\" title=\"__next__ (dataloader.py)",
        "<label class=\"idle\" title=\"idle: the host computes",
    ];
    parts.iter().for_each(|part| assert_has(&page, part));
    assert!(["<script", "src=", "href=", "url(", "NaN"].iter().all(|part| !page.contains(part)));

    let screen = squeezed(&top(&sandbox, "--replay report.json"));
    for part in
        [SENTENCE, "# compute 30%", "20% 20000 s 0 /src/net.py:12 in forward", "at /src/train.py:38 in <module>"]
    {
        assert_has(&screen, part);
    }
}

#[test]
fn top_has_a_verdict_in_each_row_and_the_lines_of_the_selected_process() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _job = Running::start(&mut sandbox.job(&format!("{STARVED} {OFFER} pause")));
    sandbox.snapshot_like(json!({"processes": [{}]}));
    let screen = squeezed(&top(&sandbox, ""));
    for part in ["BOUND TIME", "host ###.......", SENTENCE, "/src/net.py:12 in forward"] {
        assert_has(&screen, part);
    }
}

#[test]
fn a_process_without_a_split_adds_nothing() {
    let mut brief = process(&[(Busy, 0.5)], TORCH);
    (brief.waits, brief.allocations, brief.call_tree) = (Some(0), Some(0), None);
    let report = report_on(vec![brief]);
    for shown in [text::render(&report), html::render(&report)] {
        let noise = ["Too little", "Bound by", "Copied", "by kind", "heaviest lines", "by call stack"];
        assert!(noise.iter().all(|part| !shown.contains(part)), "{shown}");
    }
}

#[test]
fn a_job_has_one_verdict_and_many_processes_have_few() {
    let member = |number: u32| {
        let mut member = process(&[(Busy, 4.0), (if number == 7 { Launches } else { HostWork }, 6.0)], TORCH);
        member.instance = number.into();
        match number {
            ..8 => (member.workload.job, member.workload.rank) = (Some("pretrain".into()), Some(number)),
            _ => member.name = format!("other{number}"),
        }
        member
    };
    let printed = text::render(&report_on((0..8).map(member).collect()));
    assert_eq!(printed.matches("Bound by").count(), 1);
    assert_has(&printed, "app (PID 7, rank 0, 10.0 s), with the verdict of 7 of 8 processes of job pretrain");
    let printed = text::render(&report_on((0..50).map(member).collect()));
    assert_eq!(printed.matches("Bound by").count(), 4);
    assert_has(&printed, "--json has the verdicts of 39 more processes");
}

#[test]
fn paths_and_functions_stay_text() {
    let (sandbox, odd) = (Sandbox::new(), "\"><blink>\u{1b}[2J\n\u{202e}");
    let mut run = sandbox.run_job("--html page.html", "age=100 device=1 kernel=k shape=1 launch=1 time=1000");
    let printed =
        stderr_of(run.args([&format!("at=/{odd}/{odd}.py:7:{odd}"), "site=1", "state=HostWork,1000", "offer"]));
    for shown in [printed, top(&sandbox, "--replay report.json")] {
        assert_has(&shown, r#"<blink>\u{1b}[2J\n\u{202e}.py:7 in "><blink>"#);
        assert!(!shown.contains(['\u{1b}', '\u{202e}']));
    }
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert_has(&page, r"&quot;&gt;&lt;blink&gt;\u{1b}[2J\n\u{202e}.py:7");
    assert!(["<blink", "\u{1b}", "\u{202e}"].iter().all(|part| !page.contains(part)));
}

#[test]
fn the_flame_graph_of_any_tree_is_bounded_and_well_nested() {
    for seed in 0..12 {
        let (mut random, mut subject) = (fastrand::Rng::with_seed(seed), process(&[(Busy, 10.0)], TORCH));
        let frame = |line: u32| {
            let file = if line.is_multiple_of(3) { "/src/train.py" } else { TORCH };
            Frame {
                file: Some(file.into()),
                line: Some(line),
                function: Some(format!("f{line}").into()),
                ..Frame::default()
            }
        };
        // Callers are near, which makes stacks deep, or anywhere. A stored tree may also have cycles and bad indices.
        let reach = [3, 40, 2000][seed as usize % 3];
        let node = |index: u32| ((index + u32::from(seed >= 9)).checked_sub(random.u32(1..reach)), random.u32(..52));
        subject.call_tree =
            Some(CallTree { frames: (0..50).map(frame).collect(), nodes: (0..1500).map(node).collect() });
        subject.kernels[0].shapes[0].stacks =
            (0..300).map(|_| Weighted(Some(random.u32(..1510)), random.f64())).collect();

        let page = html::render(&report_on(vec![subject]));
        let graph = page.split_once("<form class=\"flame\">").unwrap().1.split_once("</form>").unwrap().0;
        assert!((2..=1200).contains(&graph.matches("<label").count()) && !graph.contains("NaN"));
        let mut depth = 0;
        for tag in graph.split('<') {
            depth += i32::from(tag.starts_with("div")) - i32::from(tag.starts_with("/div"));
            assert!((0..=100).contains(&depth));
        }
        assert_eq!(depth, 0);
    }
}

#[test]
fn installed_frames_that_do_not_branch_take_one_box() {
    let sandbox = Sandbox::new();
    let stack = format!("at=a.py:1:main;{TORCH}:1:outer;{TORCH}:2:middle;{TORCH}:3:inner;a.py:2:hook");
    succeed(&mut sandbox.run_job("--html page.html", &format!("{} {stack} site=1 offer", crate::WORK)));
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    let labels = page.split("name=\"zoom\">").skip(1).map(|rest| rest.split_once('<').unwrap().0);
    assert_eq!(Vec::from_iter(labels), ["all", "a.py:1 main", "inner (_tensor.py)", "a.py:2 hook", "scan"]);
    assert_has(&page, "called through 2 installed frames");
}

#[test]
fn start_up_is_shown_apart_from_the_loop() {
    let mut job = process(&[(Busy, 5.0), (HostWork, 1.0), (Pause, 4.0)], TORCH);
    job.totals.flops = Some(warpmeter_proto::Flops::of(warpmeter_proto::FlopType::Fp32, 60e12));
    (job.flop_rates.flops_per_second, job.flop_rates.flops_coverage) = (Some(6e12), Some(1.0));
    let legend = time_words::Split::of(&job).unwrap().legend();
    assert_eq!(legend[3].as_deref(), Some("idle 50% (start-up and pauses 40%, host 10%)"));
    assert_has(&time_words::flop_rate(&job).unwrap(), "6.00 TFLOP/s, mostly fp32; 10.0 TFLOP/s in the loop");
    let lines = Vec::from_iter(time_words::heaviest_lines(&job, 9).iter().filter_map(|it| it.line.location.line));
    assert_eq!(lines, [Busy, HostWork].map(line_of));
}

#[test]
fn a_replayed_kernel_is_on_the_line_of_its_capture_and_not_on_that_of_its_warm_up() {
    let line = |eager_launches: f64| {
        let mut job = process(&[(Busy, 10.0)], TORCH);
        job.kernels[0].shapes[0].stacks[0].1 = eager_launches;
        job.kernels[0].captured_stacks = from_value(json!([[2 * Launches as usize, 1.0]])).unwrap();
        time_words::heaviest_lines(&job, 1)[0].line.location.line
    };
    assert_eq!([line(1.0), line(900.0)], [Launches, Busy].map(|it| Some(line_of(it))));
}
