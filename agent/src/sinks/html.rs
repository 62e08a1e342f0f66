//! The report as one page that needs no other file, and runs no script.

use warpmeter_proto::Counter;

use super::text;
use crate::analysis::advice::{self, Finding};
use crate::analysis::report::Report;
use crate::format::names::{printable, short};
use crate::format::numbers::{counted, duration, grouped, metric, percent, show};
use crate::model::ratios::{CounterRatios, share};
use crate::model::snapshot::{Device, Kernel, Process, Reading};

const STYLE: &str = include_str!("html.css");
/// The kernels with a colour of their own in the chart of GPU time, and those shown before the table is opened.
const COLOURS: usize = 8;
const TOP_KERNELS: usize = 15;
const NAME_WIDTH: usize = 90;

pub fn render(report: &Report) -> String {
    let snapshot = &report.snapshot;
    let names: Vec<_> = snapshot.processes.iter().take(3).map(|process| process.name.as_str()).collect();
    let title = escape(format!("warpmeter: {}", names.join(", ")).trim_end_matches([':', ' ']));
    let host = snapshot.host.name.as_deref().map_or(String::new(), |name| format!(" on {}", escape(name)));
    let processes: String = snapshot.processes.iter().map(|it| process(it, &report.advice)).collect();
    let devices: String = text::used_devices(snapshot).map(device).collect();
    let remarks: String = text::remarks(report).iter().map(|line| note(line)).collect();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
        <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
        <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
        <title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n\
        <h1>warpmeter</h1>\n<p class=\"note\">Measured{host} over {}.</p>\n\
        {}{processes}{devices}{remarks}</body>\n</html>\n",
        text::period(report),
        findings(report),
    )
}

/// Users' text, fit for an element or a quoted attribute.
fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    entities.into_iter().fold(printable(text), |text, (plain, entity)| text.replace(plain, entity))
}

fn note(text: &str) -> String {
    format!("<p class=\"note\">{}</p>\n", escape(text.trim()))
}

/// A bar, with its figure beside it. `mark` is a line across it, such as a limit or a peak.
fn meter(ratio: Option<f64>, mark: Option<f64>, class: &str, figure: &str) -> String {
    let part = |tag: &str, ratio: Option<f64>| {
        ratio.map_or(String::new(), |it| format!("<{tag} style=\"width:{}\"></{tag}>", percent(it.clamp(0.0, 1.0))))
    };
    let (bar, mark) = (part("i", ratio), part("u", mark));
    // An empty track would read as zero.
    let class = if ratio.is_some() { class } else { "unknown" };
    format!("<div class=\"meter\"><span class=\"bar {class}\">{bar}{mark}</span><span>{figure}</span></div>")
}

fn findings(report: &Report) -> String {
    if report.snapshot.processes.is_empty() && report.advice.is_empty() {
        return String::new();
    }
    let item = |finding: &Finding| {
        let stake = finding.stake().map_or(String::new(), |it| meter(finding.share_at_stake, None, "warn", &it));
        let [headline, evidence, suggestion] =
            [&finding.headline(), &finding.evidence, &finding.suggestion].map(|text| escape(text));
        format!("<li><h3>{headline}</h3>{stake}<p>{evidence}</p><p><b>Try:</b> {suggestion}</p></li>\n")
    };
    let items: String = report.advice.iter().take(advice::SHOWN).map(item).collect();
    let rest = match report.advice.len().saturating_sub(advice::SHOWN) {
        _ if items.is_empty() => note("Nothing to advise: no rule found GPU time at stake in what was measured."),
        0 => String::new(),
        more => note(&format!("And {more} more, which --json lists.")),
    };
    format!("<section>\n<h2>Advice</h2>\n<ol class=\"advice\">\n{items}</ol>\n{rest}</section>\n")
}

fn tiles(figures: Vec<(&str, String)>) -> String {
    let tile = |(name, value): (&str, String)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>");
    match figures.into_iter().map(tile).collect::<String>() {
        tiles if tiles.is_empty() => tiles,
        tiles => format!("<dl class=\"tiles\">{tiles}</dl>\n"),
    }
}

fn process(process: &Process, advice: &[Finding]) -> String {
    let mut figures = tiles(text::figures(process));
    if let Some(words) = process.hardware_counters.as_ref().map(text::counter_words) {
        figures += &format!("<h3>{}</h3>\n{}", escape(&words.source), tiles(words.figures));
    }
    let (top, rest) = process.kernels.split_at(process.kernels.len().min(TOP_KERNELS));
    let mut kernels = kernel_table(process, top, 0, advice);
    if !rest.is_empty() {
        let (more, table) = (
            counted(rest.len() as u64, "more kernel", "more kernels"),
            kernel_table(process, rest, TOP_KERNELS, advice),
        );
        kernels += &format!("<details><summary>{more}</summary>\n{table}</details>\n");
    }
    let notes: String = text::gaps(process).iter().map(|line| note(line)).collect();
    let (title, chart) = (escape(&text::title(process)), time_chart(process));
    format!("<section>\n<h2>{title}</h2>\n{figures}{chart}{kernels}{notes}</section>\n")
}

fn time_share(process: &Process, kernel: &Kernel) -> Option<f64> {
    share(kernel.totals.gpu_time_seconds?, process.totals.gpu_time_seconds?)
}

/// The GPU time as one bar, whose colours are those of the table's rows.
fn time_chart(process: &Process) -> String {
    let slice = |(index, kernel): (usize, &Kernel)| {
        let (width, name) = (percent(time_share(process, kernel)?), escape(&short(&kernel.name, NAME_WIDTH)));
        Some(format!("<i class=\"c{index}\" style=\"width:{width}\" title=\"{name}: {width}\"></i>"))
    };
    match process.kernels.iter().take(COLOURS).enumerate().filter_map(slice).collect::<String>() {
        slices if slices.is_empty() => slices,
        slices => format!("<h3>Where the GPU time went</h3>\n<div class=\"stack\">{slices}</div>\n"),
    }
}

fn kernel_table(process: &Process, kernels: &[Kernel], first: usize, advice: &[Finding]) -> String {
    if kernels.is_empty() {
        return String::new();
    }
    let row = |(index, kernel): (usize, &Kernel)| {
        let totals = &kernel.totals;
        let is_about = |it: &&Finding| {
            it.subject.instance == Some(process.instance)
                && it.subject.symbol.as_ref() == Some(&kernel.symbol)
                && it.subject.device.as_deref() == Some(&kernel.device)
        };
        let tag = advice.iter().find(is_about).map_or(String::new(), |it| format!(" <mark>{}</mark>", it.kind.tag()));
        let why = kernel.not_counted.as_ref().map(|why| format!("<small>Not counted: {}</small>", escape(why)));
        let device = (process.devices.len() > 1).then(|| format!("<small>On {}</small>", escape(&kernel.device)));
        let (name, whole_name) = (escape(&short(&kernel.name, NAME_WIDTH)), escape(&kernel.name));
        let ratio = |ratio, mark| meter(ratio, mark, "", &show(ratio, percent));
        let colour = format!("c{}", (first + index).min(COLOURS));
        let cells = [
            meter(time_share(process, kernel), None, &colour, &show(totals.gpu_time_seconds, duration)),
            grouped(totals.launches),
            show(totals.count(Counter::WarpInstructions), metric),
            ratio(totals.occupancy, kernel.theoretical_occupancy),
            ratio(totals.coalescence, None),
            ratio(totals.branch_divergence, None),
        ];
        let (small, cells) = (device.into_iter().chain(why).collect::<String>(), cells.join("</td><td>"));
        format!("<tr><th title=\"{whole_name}\"><code>{name}</code>{tag}{small}</th><td>{cells}</td></tr>\n")
    };
    format!(
        "<div class=\"scroll\"><table>\n<thead><tr><th>Kernel</th><th>GPU time</th><th>Launches</th>\
        <th>Instructions</th><th>Occupancy<small>the line is its limit</small></th><th>Coalescence</th>\
        <th>Divergence</th></tr></thead>\n<tbody>\n{}</tbody></table></div>\n",
        kernels.iter().enumerate().map(row).collect::<String>()
    )
}

fn device(device: &Device) -> String {
    let limits =
        [Some(1.0), device.sensors.power_limit_watts, Some(100.0), device.memory_limit_bytes.map(|it| it as f64)];
    let memory = device.memory_bytes.map(|it| Reading { mean: it.peak, ..it });
    let readings = [device.utilization, device.power_watts, device.temperature_celsius, memory];
    let row = |((words, reading), limit): ((Option<String>, Option<Reading>), Option<f64>)| {
        let part = |value: f64| share(value, limit?);
        Some(meter(part(reading?.mean), part(reading?.peak), "", &words?))
    };
    let rows: String = text::readings(device).into_iter().zip(readings).zip(limits).filter_map(row).collect();
    let (name, uuid) = (escape(device.name.as_deref().unwrap_or("GPU")), note(&device.uuid));
    format!("<section class=\"device\">\n<h2>{name}</h2>\n{uuid}{rows}\n</section>\n")
}
