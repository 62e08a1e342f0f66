//! `warpmeter diff`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use warpmeter::analysis::report;
use warpmeter::analysis::report::diff::Diff;
use warpmeter::os::stdout;

/// The statuses of diff(1), so that a CI job can tell a regression from a file that is missing.
const REGRESSED: i32 = 1;
pub const FAILED: i32 = 2;

#[derive(Debug, Args)]
pub struct Options {
    /// The report from before
    #[arg(value_name = "A.json")]
    before: PathBuf,
    /// The report from after
    #[arg(value_name = "B.json")]
    after: PathBuf,
    /// End with status 1 if the GPU time, or that of a kernel's launch, grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
}

fn parse_percent(text: &str) -> Result<f64> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    percent.filter(|percent: &f64| percent.is_finite() && *percent >= 0.0).context("it is not a percentage, such as 5")
}

pub fn run(options: &Options) -> Result<i32> {
    let diff = Diff::of([&report::file::read(&options.before)?, &report::file::read(&options.after)?]);
    let mut text = diff.render();
    let Some(limit) = options.fail_over else { return stdout::print(text.as_bytes()).map(|()| 0) };
    let [sure, unsure] = diff.regressions(limit);
    let headings = [
        format!("Grew by more than {limit}%:"),
        format!("May have grown by more than {limit}%, but within the error of sampling:"),
    ];
    for (heading, sentences) in headings.iter().zip([&sure, &unsure]).filter(|(_, sentences)| !sentences.is_empty()) {
        text += &format!("\n{heading}\n  {}\n", sentences.join("\n  "));
    }
    if diff.can_judge() && sure.is_empty() && unsure.is_empty() {
        text += &format!("\nNothing grew by more than {limit}%.\n");
    }
    stdout::print(text.as_bytes())?;
    ensure!(diff.can_judge(), "nothing can be compared: the reports have no GPU time or instructions in common");
    Ok(if sure.is_empty() { 0 } else { REGRESSED })
}
