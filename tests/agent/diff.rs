//! `diff`.

use serde_json::{Value, json};
use warpmeter::analysis::report::Report;
use warpmeter::analysis::report::diff::{Diff, Gate, Outcome};

use crate::support::*;

/// A report of kernels, each as its name, launches, and microseconds a launch.
fn report(kernels: &[(&str, u64, f64)]) -> Value {
    let seconds = |(_, launches, micros): &(&str, u64, f64)| *launches as f64 * micros / 1e6;
    let kernel = |it: &(&str, u64, f64)| json!({"name": it.0, "launches": it.1, "gpu_time_seconds": seconds(it)});
    let process = json!({
        "launches": kernels.iter().map(|it| it.1).sum::<u64>(), "gpu_time_seconds": kernels.iter().map(seconds).sum::<f64>(),
        "kernels": Vec::from_iter(kernels.iter().map(kernel)),
    });
    json!({"schema": 1, "processes": [process]})
}

fn diff(a: &Value, b: &Value, flags: &str) -> (i32, String) {
    let sandbox = Sandbox::new();
    sandbox.file("a.json", a.to_string());
    sandbox.file("b.json", b.to_string());
    let output = sandbox.warpmeter(&format!("diff a.json b.json {flags}")).output().unwrap();
    (output.status.code().unwrap(), text(&output.stdout) + &text(&output.stderr))
}

#[test]
fn the_comparison_replaces_neither_report() {
    let one = report(&[("k", 2, 1e6)]);
    for path in ["a.json", "./b.json"] {
        let (status, text) = diff(&one, &one, &format!("--json {path}"));
        assert_eq!(status, 2);
        assert_has(&text, "would be replaced");
    }
}

#[test]
fn the_text_is_the_stored_one() {
    let mut a = report(&[("gather", 100, 400.0), ("scan\x1b[2J", 100, 100.0), ("old", 10, 50.0)]);
    let mut b = report(&[("gather", 100, 100.0), ("scan\x1b[2J", 200, 125.0), ("fresh", 10, 20.0)]);
    for (report, sectors) in [(&mut a, 800), (&mut b, 200)] {
        let gather = &mut report["processes"][0]["kernels"][0];
        (gather["sectors"], gather["ideal_sectors"]) = (sectors.into(), 200.into());
    }
    let (status, text) = diff(&a, &b, "--fail-over 10%");
    assert_eq!((status, diff(&a, &b, "").0), (1, 0));
    assert_stored("tests/agent/stored/diff.txt", &text);
}

#[test]
fn it_fails_only_on_a_growth_that_matters() {
    let before = report(&[("big", 100, 1000.0), ("mid", 100, 100.0), ("tiny", 1, 10.0)]);
    let status = |kernels: &[(&str, u64, f64)]| diff(&before, &report(kernels), "--fail-over 10").0;
    assert_eq!(status(&[("big", 100, 1100.0), ("mid", 100, 110.0), ("tiny", 1, 11.0)]), 0, "just the limit");
    assert_eq!(status(&[("big", 100, 500.0), ("mid", 100, 111.0)]), 1, "one kernel, although the whole shrank");
    assert_eq!(status(&[("big", 100, 1000.0), ("tiny", 1, 90.0)]), 0, "a kernel that does not matter");
    assert_eq!(status(&[("big", 150, 1000.0)]), 1, "more launches");
    assert_eq!(status(&[("renamed", 100, 2000.0)]), 1, "a new kernel");

    let mut busier = report(&[("big", 900, 1000.0)]);
    busier["interval_seconds"] = 30.into();
    assert_eq!(diff(&before, &busier, "--fail-over 10").0, 0, "an interval with more requests");

    let mut unsure = report(&[("big", 100, 1200.0)]);
    unsure["processes"][0]["kernels"][0]["gpu_time_seconds_error"] = 0.02.into();
    let (status, text) = diff(&before, &unsure, "--fail-over 10");
    assert_eq!(status, 3);
    assert_has(&text, "GPU time of a launch of big: 1.00 ms to 1.20 ms, ~+20.0%, or up to +80%. Run both for longer");
}

/// The report with these fields of its process, or of its first kernel if they begin with `k/`.
fn with(mut report: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().unwrap() {
        match name.strip_prefix("k/") {
            Some(name) => report["processes"][0]["kernels"][0][name] = value.clone(),
            None => report["processes"][0][name] = value.clone(),
        }
    }
    report
}

#[test]
fn a_large_error_never_passes_and_does_not_hide_a_tenfold_growth() {
    let rough =
        |micros: f64| with(report(&[("k", 200, micros)]), json!({"k/gpu_time_seconds_error": 0.45 * 200e-6 * micros}));
    for (micros, status) in [(1000.0, 3), (2000.0, 3), (10_000.0, 1)] {
        assert_eq!(diff(&rough(1000.0), &rough(micros), "--fail-over 5").0, status, "{micros}");
    }
}

#[test]
fn an_interval_is_compared_for_the_same_work() {
    let status = |a: &[(&str, u64, f64)], b: &[(&str, u64, f64)]| {
        let [mut a, mut b] = [report(a), report(b)];
        (a["interval_seconds"], b["interval_seconds"]) = (30.into(), 30.into());
        diff(&a, &b, "--fail-over 5").0
    };
    let before = [("kept", 100, 100.0), ("old", 100, 100.0)];
    assert_eq!(status(&before, &[("kept", 50, 100.0), ("new", 50, 300.0)]), 1, "replaced");
    assert_eq!(status(&before, &[("kept", 900, 100.0), ("new", 900, 100.0)]), 0, "renamed, and busier");
    assert_eq!(status(&before, &[("kept", 90, 100.0), ("old", 90, 100.0), ("new", 90, 20.0)]), 1, "added");
    assert_eq!(status(&[("old", 300, 100.0)], &[("new", 100, 300.0)]), 1, "the only kernel is replaced");
}

#[test]
fn the_wall_time_counts_beyond_what_runs_differ_by() {
    let lasting = |seconds: f64| with(report(&[("k", 10, 100.0)]), json!({"wall_seconds": seconds}));
    for (from, to, status) in [(10.0, 30.0, 1), (10.0, 12.0, 1), (10.0, 10.9, 3), (10.0, 10.4, 0), (0.02, 0.06, 0)] {
        assert_eq!(diff(&lasting(from), &lasting(to), "--fail-over 5").0, status, "{from} to {to}");
    }
    let exact = |seconds| with(lasting(seconds), json!({"exact": "timing"}));
    assert_eq!(diff(&exact(10.0), &exact(30.0), "--fail-over 5").0, 0);
}

#[test]
fn kernels_without_a_time_are_compared_by_their_counts() {
    let once = |instructions: Option<f64>| {
        let counts = json!({"k/gpu_time_seconds": null, "k/warp_instructions": instructions.map(|it| it as u64)});
        with(report(&[("once", 1, 0.0), ("library", 10, 1000.0)]), counts)
    };
    let status = |a, b| diff(&once(a), &once(b), "--fail-over 5").0;
    assert_eq!(
        [status(Some(1e9), Some(1e10)), status(Some(1e9), Some(1e9)), status(Some(10.0), Some(99.0))],
        [1, 0, 0]
    );
    assert_eq!(status(Some(1e9), None), 3);
}

#[test]
fn times_of_different_gpus_are_not_judged() {
    let on = |name: &str, micros| {
        let mut report = with(report(&[("k", 10, micros)]), json!({"k/device": "GPU-1"}));
        report["devices"] = json!([{"uuid": "GPU-1", "name": name}, {"uuid": "GPU-2", "name": "unused"}]);
        report
    };
    let (status, text) = diff(&on("H100", 100.0), &on("L4", 900.0), "--fail-over 5");
    assert_eq!((status, diff(&on("L4", 100.0), &on("L4", 900.0), "--fail-over 5").0), (3, 1));
    assert_has(&text, "The GPUs differ: H100 in A, and L4 in B.");
}

#[test]
fn the_json_has_the_outcome_and_every_change() {
    let (status, text) = diff(&report(&[("k", 2, 1e6)]), &report(&[("k", 2, 3e6)]), "--fail-over 5 --json /dev/stdout");
    let change = |from, to| json!({"measure": "gpu_time", "from": {"value": from, "error": 0.0}, "to": {"value": to}});
    let kernel = json!({"name": "k", "totals": [{"launches": 2}, {"launches": 2}], "change": change(1.0, 3.0)});
    let gate = json!({"outcome": "regression", "limit_percent": 5.0, "doubts": []});
    assert_like(
        &serde_json::from_str(&text).unwrap(),
        json!({"gate": gate, "changes": [change(2.0, 6.0)], "kernels": [kernel]}),
    );
    assert_eq!(status, 1);
}

/// Each kernel's time is off by its stated error, which is that of so many samples.
#[test]
fn sampling_errors_let_no_slower_run_pass_and_fail_hardly_any_equal_one() {
    let mut outcomes = Vec::new();
    for seed in 0..1000 {
        let (mut random, slowdown) = (fastrand::Rng::with_seed(seed), [1.0, 1.2][seed as usize % 2]);
        let samples = [2.0, 10.0, 100.0, 1000.0][random.usize(..4)];
        let times = Vec::from_iter((0..random.usize(1..40)).map(|_| (6.0 * random.f64()).exp()));
        let mut run = |slowdown: f64| {
            let kernels = times.iter().enumerate().map(|(name, time)| {
                let error = slowdown * time * 0.2 / f64::sqrt(samples);
                let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
                json!({"name": name.to_string(), "launches": 9, "gpu_time_seconds": slowdown * time + normal * error,
                    "gpu_time_seconds_error": error})
            });
            serde_json::from_value::<Report>(json!({"schema": 1, "processes": [{"kernels": Vec::from_iter(kernels)}]}))
        };
        let diff = Diff::of([&run(1.0).unwrap(), &run(slowdown).unwrap()]);
        outcomes.push((slowdown > 1.0, Gate::of(&diff, 5.0).outcome, samples >= 100.0));
    }
    let count = |is_slower, outcome| outcomes.iter().filter(|it| (it.0, it.1) == (is_slower, outcome)).count();
    assert_eq!(count(true, Outcome::Pass), 0);
    assert!(count(false, Outcome::Regression) <= 10, "{}", count(false, Outcome::Regression));
    assert!(outcomes.iter().filter(|it| it.2 && it.1 == Outcome::Undecided).count() <= 25);
}

#[test]
fn exact_reports_are_compared_by_instructions_and_not_with_timed_ones() {
    let sandbox = Sandbox::new();
    let measured = |flags, steps: &str| {
        succeed(&mut sandbox.run_job(flags, &format!("device=1 kernel=k shape=1 launch=1 {steps} offer")));
        sandbox.report()
    };
    let [a, b, timed] =
        [measured("--exact", "count=100"), measured("--exact", "count=103"), measured("--exact=timing", "time=9")];
    let (status, text) = diff(&a, &b, "--fail-over 2");
    assert_eq!((status, diff(&b, &a, "--fail-over 0").0), (1, 0));
    assert_has(&text, "instructions of a launch of k: 100 to 103, +3.0%");
    for other in [timed, report(&[])] {
        let (status, text) = diff(&a, &other, "--fail-over 2");
        assert_eq!(status, 3);
        assert_has(&text, "no GPU time or instructions in common");
    }
}

#[test]
fn files_are_read_as_editors_save_them_and_others_are_refused() {
    let sandbox = Sandbox::new();
    let plain = format!("{:#}", report(&[("k", 1, 5.0)]));
    sandbox.file("a.json", &plain);
    sandbox.file("b.json", format!("\u{feff}\r\n{}\r\n\r\n", plain.replace('\n', "\r\n")));
    assert_has(&stdout_of(&mut sandbox.warpmeter("diff a.json b.json --fail-over 0")), "Nothing grew");

    let mut diff = sandbox.warpmeter("diff a.json b.json");
    sandbox.file("b.json", plain.replacen('{', r#"{"later": 1, "advice": [{"kind": "later"}],"#, 1));
    succeed(&mut diff);
    for (content, why) in
        [("", "EOF"), ("{}", "missing field"), (&plain[..40], "EOF"), (r#"{"schema":2,"processes":[]}"#, "schema 2")]
    {
        sandbox.file("b.json", content);
        refuse(&mut diff, 2, why);
    }
    std::fs::File::create(sandbox.path("b.json")).unwrap().set_len(1 << 40).unwrap();
    refuse(&mut diff, 2, "cannot read b.json: a report may have 512 MiB at most");
    refuse(&mut sandbox.warpmeter("diff a.json none.json"), 2, "cannot read none.json");
    refuse(&mut sandbox.warpmeter("diff a.json a.json --fail-over nan"), 2, "not a percentage");
}

#[test]
fn no_figures_make_it_panic_and_no_report_differs_from_itself() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut any = || {
        let mut kernel = || {
            let (count, seconds) = (
                [json!(0), json!(1), json!(u64::MAX)],
                [json!(null), json!(0), json!(-1), json!(1e-300), json!(1e300)],
            );
            json!({"name": random.choice(["", "a", "b"]), "launches": random.choice(&count), "warp_instructions": random.choice(&count),
                "gpu_time_seconds": random.choice(&seconds), "gpu_time_seconds_error": random.choice(&seconds)})
        };
        let mut process = kernel();
        process["kernels"] = json!([kernel(), kernel(), kernel()]);
        serde_json::from_value::<Report>(json!({"schema": 1, "processes": [process]})).unwrap()
    };
    for _ in 0..300 {
        let (a, b) = (any(), any());
        assert!(!Diff::of([&a, &b]).render().is_empty());
        assert!(Gate::of(&Diff::of([&a, &a]), 0.0).regressions.is_empty());
        assert!(!Gate::of(&Diff::of([&a, &b]), 0.0).render().is_empty());
    }
}
