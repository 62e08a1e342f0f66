//! The processors.

use warpmeter::format::numbers::{counted, whole_percent};
use warpmeter::model::snapshot::{Core, latest};

use super::{Content, figure, gauge, labelled, temperature};
use crate::top::line::{Colour, Line};
use crate::top::model::Model;
use crate::top::view::View;

/// A core with more load than this is active.
const ACTIVE: f64 = 0.05;
/// The cells that a core's bar and percentage take at the least, and the rows that `auto` aims for.
const MIN_GAUGE: usize = 9;
const FEW_ROWS: usize = 4;

pub fn content(model: &Model, view: &View, width: usize) -> Content {
    let host = &model.snapshot.host;
    let loads = || host.cores.iter().filter_map(|core| core.utilization);
    let mut extras = Line::default();
    if let Some(busiest) = loads().reduce(f64::max)
        && width >= 44
    {
        let active = Line::of(&loads().filter(|load| *load > ACTIVE).count().to_string(), Colour::Plain);
        extras = extras.gap(2).append(&labelled("max", &figure(Some(busiest), whole_percent, Colour::Plain).left(4)));
        extras = extras.gap(1).append(&labelled("active", &active.left(host.cores.len().to_string().len())));
    }
    let overall = gauge(latest(host.cpu_utilization), Colour::Good, width - 4 - extras.width());

    let mut note = Line::of(&counted(host.cores.len() as u64, "core", "cores"), Colour::Plain);
    if let Some(mhz) = host.cores.iter().filter_map(|core| core.frequency_mhz).reduce(f64::max) {
        note = note.text(&format!("  {mhz:.0} MHz"), Colour::Plain);
    }
    if host.cpu_temperature_celsius.is_some() {
        note = note.gap(2).append(&temperature(host.cpu_temperature_celsius));
    }
    let mut lines = vec![Line::of("ALL ", Colour::Bold).append(&overall).append(&extras)];
    lines.extend(cores(&host.cores, view.core_columns, width));
    Content { note: if host.cores.is_empty() { Line::default() } else { note }, ..Content::new("CPU", lines) }
}

fn cores(cores: &[Core], columns: usize, width: usize) -> Vec<Line> {
    let digits = cores.iter().map(|core| core.index).max().unwrap_or(0).to_string().len().max(3);
    let kinds = cores.iter().filter_map(|core| core.kind.as_ref()).map(|kind| kind.len().min(8) + 1).max().unwrap_or(0);
    let label = digits + 1 + kinds;
    let max = ((width + 1) / (label + MIN_GAUGE + 1)).max(1);
    let columns = if columns == 0 { cores.len().div_ceil(FEW_ROWS).max(width / 36).clamp(1, max) } else { columns };
    let each = (width + 1) / columns - 1;
    let core = |line: Line, core: &Core| {
        let name = Line::of(&core.index.to_string(), Colour::Dim).right(digits).gap(1);
        let name = name.text(core.kind.as_deref().unwrap_or_default(), Colour::Dim).left(label);
        let gap = usize::from(line.width() > 0);
        line.gap(gap)
            .append(&name.append(&gauge(core.utilization, Colour::Good, each.saturating_sub(label))).left(each))
    };
    cores.chunks(columns).map(|row| row.iter().fold(Line::default(), core)).collect()
}
