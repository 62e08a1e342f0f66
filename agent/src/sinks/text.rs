//! The report as plain text.

use std::collections::BTreeMap;

use warpmeter_proto::Counter;

use super::opening::{Opening, Verdict};
use super::outline::Outline;
use super::summary::{
    CounterWords, NAME_WIDTH, counter_words, figures, gaps, period, readings, remarks, sickness, title, used_devices,
};
use super::{flop_words, provenance, time_words};
use crate::analysis::advice::{self, Finding};
use crate::analysis::report::Report;
use crate::format::names::{printable, short};
use crate::format::numbers::{counted, duration, grouped, metric, percent, show, table, whole_percent, wrap};
use crate::model::ratios::CounterRatios;
use crate::model::snapshot::{Device, Kernel, Process};

const TOP_KERNELS: usize = 12;
/// Kernels named under one reason for not being counted.
const EXAMPLES: usize = 3;
const ADVICE_WIDTH: usize = 110;
const TOP_LINES: usize = 8;
const PLACE_WIDTH: usize = 90;
const BAR_WIDTH: usize = 60;
/// For compute, communication, copies and idle.
const BAR_MARKS: [&str; 4] = ["#", "=", "~", "."];

/// The verdicts, a heading, the jobs, processes with their top lines and kernels, the devices that they used, and last,
/// where the eye lands, the advice.
pub fn render(report: &Report) -> String {
    let snapshot = &report.snapshot;
    let outline = Outline::of(report);
    let opening = Opening::of(report, &outline);
    let mut blocks = Vec::from_iter(opening.verdicts.iter().map(verdict));
    blocks.push(opening.note.into_iter().collect());
    if !snapshot.processes.is_empty() {
        blocks.push(
            provenance::facts(snapshot)
                .iter()
                .map(|(name, value)| format!("{:<5} {value}", format!("{name}:")))
                .collect(),
        );
    }
    let Outline { tables, in_full, note, .. } = outline;
    blocks.extend(tables.into_iter().map(|it| [vec![it.title], table(&it.rows)].concat()));
    blocks.extend(in_full.into_iter().map(process));
    blocks.push(note.into_iter().collect());
    blocks.push(used_devices(snapshot).flat_map(|it| device(it, &period(report))).collect());
    blocks.push(findings(&report.advice));
    blocks.push(remarks(report));
    blocks.retain(|block| !block.is_empty());
    let lines = blocks.join(&String::new());
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

fn verdict(verdict: &Verdict<'_>) -> Vec<String> {
    let Verdict { who, sentence, split, flop_rate, first_fix } = verdict;
    let mut lines = wrap(sentence, ADVICE_WIDTH);
    lines.push(format!("  {who}"));
    if let Some(split) = split {
        let bar = BAR_MARKS.iter().zip(split.cells(BAR_WIDTH)).map(|(mark, cells)| mark.repeat(cells));
        let keys = BAR_MARKS.iter().zip(split.legend()).filter_map(|(mark, words)| Some(format!("{mark} {}", words?)));
        lines.push(format!("  [{}]", String::from_iter(bar)));
        lines.push(format!("  {}", Vec::from_iter(keys).join("   ")));
    }
    lines.extend(flop_rate.as_ref().map(|words| format!("  {words}")));
    lines.extend(first_fix.as_ref().map(|words| format!("  Fix first: {words}")));
    lines
}

fn heaviest_lines(process: &Process) -> Vec<String> {
    let heaviest = time_words::heaviest_lines(process, TOP_LINES);
    if heaviest.is_empty() {
        return Vec::new();
    }
    let mut rows = vec![Vec::from(["GPU time", "idle time", "share"].map(str::to_owned))];
    rows.extend(heaviest.iter().map(|it| it.times(process).into_iter().chain([percent(it.share)]).collect()));
    let places = heaviest.iter().map(|it| time_words::place(&it.line.location, PLACE_WIDTH));
    let places = ["line".to_owned()].into_iter().chain(places);
    table(&rows).into_iter().zip(places).map(|(row, place)| format!("{row}  {place}")).collect()
}

fn figure_table(figures: Vec<(&str, String)>) -> Vec<String> {
    let (headings, values) = figures.into_iter().map(|(name, value)| (name.to_owned(), value)).unzip();
    table(&[headings, values])
}

fn process(process: &Process) -> Vec<String> {
    let mut lines = vec![title(process)];
    lines.extend(figure_table(figures(process)));
    let flops = flop_words::figures(process);
    if !flops.is_empty() {
        lines.push(String::new());
        lines.extend(figure_table(flops));
    }
    if let Some(CounterWords { source, figures }) = process.hardware_counters.as_ref().map(counter_words) {
        lines.extend([String::new(), format!("  {source}")]);
        if !figures.is_empty() {
            lines.extend(figure_table(figures));
        }
    }
    let sentences = [time_words::kinds_sentence(process), time_words::host_calls(process)];
    let blocks = [
        heaviest_lines(process),
        sentences.into_iter().flatten().map(|sentence| format!("  {sentence}")).collect(),
        if process.kernels.is_empty() { Vec::new() } else { kernels(process) },
        [not_counted(process), gaps(process)].concat(),
    ];
    for block in blocks.into_iter().filter(|block| !block.is_empty()) {
        lines.push(String::new());
        lines.extend(block);
    }
    lines
}

/// A column of the kernels' table: the two lines of its heading, and its cell.
type Column = ([&'static str; 2], fn(&Process, &Kernel) -> String);

const TIME_COLUMNS: &[Column] = &[
    (["", "GPU time"], |_, kernel| show(kernel.totals.gpu_time_seconds, duration)),
    (["", "share"], |process, kernel| show(process.time_share(kernel), percent)),
    (["", "launches"], |_, kernel| grouped(kernel.totals.launches)),
];
const FLOP_COLUMNS: &[Column] = &[
    (["", "FLOP/s"], |_, kernel| flop_words::kernel_rate(kernel)),
    (["of", "peak"], |_, kernel| flop_words::peak_share(kernel, whole_percent)),
];
const COUNT_COLUMNS: &[Column] = &[
    (["warp", "instr."], |_, kernel| show(kernel.totals.count(Counter::WarpInstructions), metric)),
    (["achieved", "occupancy"], |_, kernel| show(kernel.totals.occupancy, percent)),
    (["its", "limit"], |_, kernel| show(kernel.theoretical_occupancy, percent)),
    (["", "coalescence"], |_, kernel| show(kernel.totals.coalescence, percent)),
    (["branch", "divergence"], |_, kernel| show(kernel.totals.branch_divergence, percent)),
];

fn kernels(process: &Process) -> Vec<String> {
    let flop_columns = if process.totals.flops.is_some() { FLOP_COLUMNS } else { &[] };
    let columns = [TIME_COLUMNS, flop_columns, COUNT_COLUMNS].concat();
    let top = &process.kernels[..process.kernels.len().min(TOP_KERNELS)];
    let headings = [0, 1].map(|line| Vec::from_iter(columns.iter().map(|(heading, _)| heading[line].to_owned())));
    let row = |kernel| columns.iter().map(|(_, cell)| cell(process, kernel)).collect();
    let name = |kernel: &Kernel| {
        let label = flop_words::label(kernel, NAME_WIDTH);
        match process.devices.len() {
            0 | 1 => label,
            _ => format!("{label} on {}", kernel.device.get(..12).unwrap_or(&kernel.device)),
        }
    };
    let rows: Vec<_> = headings.into_iter().chain(top.iter().map(row)).collect();
    let names = ["", "kernel"].map(str::to_owned).into_iter().chain(top.iter().map(name));
    let mut lines: Vec<_> = table(&rows).into_iter().zip(names).map(|(row, name)| format!("{row}  {name}")).collect();
    if let more @ 1.. = process.kernels.len() - top.len() {
        lines.push(format!("  and {}; --json lists them all", counted(more as u64, "more kernel", "more kernels")));
    }
    lines
}

/// Each reason once, that of the heaviest kernel first.
fn not_counted(process: &Process) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<usize>>::new();
    for (index, kernel) in process.kernels.iter().enumerate() {
        if let Some(reason) = &kernel.not_counted {
            groups.entry(reason).or_default().push(index);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| members[0]);

    let mut lines = Vec::new();
    for (reason, members) in groups {
        lines.push(format!("  {} not counted: {reason}", counted(members.len() as u64, "kernel", "kernels")));
        let named = members.iter().take(EXAMPLES).map(|index| short(&process.kernels[*index].name, NAME_WIDTH));
        lines.extend(named.map(|name| format!("    {name}")));
        if members.len() > EXAMPLES {
            lines.push(format!("    and {} more", members.len() - EXAMPLES));
        }
    }
    lines
}

fn device(device: &Device, period: &str) -> Vec<String> {
    let readings: Vec<_> = readings(device).map(|reading| reading.words).collect();
    let mut lines = vec![
        format!("{} ({}), over {period}:", device.name.as_deref().unwrap_or("GPU"), device.uuid),
        format!("  {}", if readings.is_empty() { "no readings".to_owned() } else { readings.join(", ") }),
    ];
    lines.extend(sickness(device).map(|words| format!("  {words}")));
    lines
}

fn findings(advice: &[Finding]) -> Vec<String> {
    if advice.is_empty() {
        return Vec::new();
    }
    let mut lines = vec!["Advice:".to_owned()];
    for (finding, number) in advice.iter().take(advice::SHOWN).zip(1..) {
        let stake = finding.stake().map_or(String::new(), |stake| format!("; {stake}"));
        lines.push(format!("  {number}. {}{stake}", finding.headline()));
        let location = finding.subject.location.as_ref();
        lines.extend(location.map(|location| format!("     At {}", time_words::place(location, ADVICE_WIDTH))));
        let paragraphs = [finding.evidence.clone(), format!("Try: {}", finding.suggestion)];
        lines.extend(paragraphs.iter().flat_map(|it| wrap(it, ADVICE_WIDTH)).map(|line| format!("     {line}")));
    }
    if let more @ 1.. = advice.len().saturating_sub(advice::SHOWN) {
        lines.push(format!("  and {more} more; --json lists them all"));
    }
    lines
}
