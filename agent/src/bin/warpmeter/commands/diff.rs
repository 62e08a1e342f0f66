//! `warpmeter diff`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use warpmeter::analysis::report;
use warpmeter::analysis::report::diff::{Diff, Gate, Outcome};
use warpmeter::format::json;
use warpmeter::os::stdout;

use super::outputs;

/// The statuses of diff(1), so that a CI job can tell a regression from a file that is missing.
const REGRESSED: i32 = 1;
pub const FAILED: i32 = 2;
const UNDECIDED: i32 = 3;

#[derive(Debug, Args)]
pub struct Options {
    /// The report from before
    #[arg(value_name = "A.json")]
    before: PathBuf,
    /// The report from after
    #[arg(value_name = "B.json")]
    after: PathBuf,
    /// End with status 1 if the GPU time, a kernel's or the wall time grew by more than this, and 3 if that is unclear
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    /// Also write the comparison, with every kernel, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn parse_percent(text: &str) -> Result<f64> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    percent.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0).context("it is not a percentage, such as 5")
}

/// What `--json` writes.
#[derive(Serialize)]
struct Comparison<'a> {
    gate: Option<&'a Gate>,
    #[serde(flatten)]
    diff: &'a Diff,
}

pub fn run(options: &Options) -> Result<i32> {
    let diff = Diff::of([&report::file::read(&options.before)?, &report::file::read(&options.after)?]);
    let gate = options.fail_over.map(|limit| Gate::of(&diff, limit));
    if let Some(path) = &options.json {
        let is_input = [&options.before, &options.after].into_iter().any(|input| outputs::would_replace(path, input));
        ensure!(!is_input, "{} is a report to compare, and would be replaced", path.display());
        let text = json::render(&Comparison { gate: gate.as_ref(), diff: &diff });
        outputs::write(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if options.json.as_deref() != Some(Path::new("/dev/stdout")) {
        stdout::print((diff.render() + &gate.as_ref().map(Gate::render).unwrap_or_default()).as_bytes())?;
    }
    Ok(match gate.map(|gate| gate.outcome) {
        None | Some(Outcome::Pass) => 0,
        Some(Outcome::Regression) => REGRESSED,
        Some(Outcome::Undecided) => UNDECIDED,
    })
}
