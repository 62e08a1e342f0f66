//! `diff`.

use serde_json::{Value, json};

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
    unsure["processes"][0]["gpu_time_seconds_error"] = 0.02.into();
    unsure["processes"][0]["kernels"][0]["gpu_time_seconds_error"] = 0.02.into();
    let (status, text) = diff(&before, &unsure, "--fail-over 10");
    assert_eq!(status, 0);
    assert_has(&text, "within the error of sampling:\n  GPU time of a launch of big: 1.00 ms to 1.20 ms, ~+20.0%");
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
        assert_eq!(status, 2);
        assert_has(&text, "nothing can be compared");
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
        serde_json::from_value::<warpmeter::analysis::report::Report>(json!({"schema": 1, "processes": [process]}))
            .unwrap()
    };
    for _ in 0..300 {
        let (a, b) = (any(), any());
        assert!(!warpmeter::analysis::report::diff::Diff::of([&a, &b]).render().is_empty());
        assert!(warpmeter::analysis::report::diff::Diff::of([&a, &a]).regressions(0.0).concat().is_empty());
    }
}
