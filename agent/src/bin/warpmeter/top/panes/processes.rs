//! The processes on the GPUs.

use std::collections::HashMap;
use std::ops::Range;

use warpmeter::analysis::advice::{Finding, Kind};
use warpmeter::format::numbers::{UNKNOWN, metric, percent, whole_percent};
use warpmeter::model::snapshot::latest;

use super::table::{Column, Table};
use super::{Content, figure, gpus, size};
use crate::top::jobs::{Identity, Job};
use crate::top::line::{Ink, Line, paragraph};
use crate::top::model::Model;
use crate::top::view::{Pane, View};

/// The columns of `Order::ALL`.
const SORTED: [usize; 9] = [0, 4, 5, 6, 7, 8, 9, 10, 11];
const CPU: usize = 4;
/// Those that cover only the kernels with counts, and the one that says how much that is.
const PARTIAL: Range<usize> = 7..COVERAGE;
const COVERAGE: usize = 11;
const COMMAND: usize = 17;

pub fn content(model: &Model, view: &mut View, width: usize) -> Content {
    let mut jobs: Vec<_> = model.jobs.iter().filter(|job| job.matches(&view.filter)).collect();
    jobs.sort_by(|a, b| view.order.compare(a, b));
    keep_selection(view, &jobs);
    let title =
        if view.filter.is_empty() { "Processes".to_owned() } else { format!("Processes with \"{}\"", view.filter) };
    if jobs.is_empty() {
        let why = if model.jobs.is_empty() { "No process is using a GPU." } else { "None. Esc clears the filter." };
        return Content::new(title, paragraph(why, Ink::Dim, width, 0));
    }

    let owners = jobs.iter().filter_map(|job| job.owner()).map(|owner| owner.len().clamp(8, 20)).max();
    let has_advice = jobs.iter().any(|job| advice(model, job).next().is_some());
    let has_counters = usize::from(jobs.iter().any(|job| job.rates.counters.is_some()));
    let (wide, is_narrow) = (usize::from(width >= 140), width < 80);
    let command_width = match width {
        ..80 => 10,
        80..90 => 13,
        _ => 18,
    };
    let mut columns = [
        Column::number("PID", 7, 0),
        Column::text("USER", 8, 7),
        Column::number("GPU", if model.snapshot.devices.iter().any(|it| it.mig_id.is_some()) { 5 } else { 3 }, 5),
        Column::text("TYPE", 4, 10),
        Column::number("CPU%", 5, 6),
        Column::number(if is_narrow { "MEM" } else { "GPU-MEM" }, if is_narrow { 5 } else { 8 }, 2),
        Column::number("GPU%", 5, 1),
        Column::number("INSTR/s", 8, 4),
        Column::number(["OCC", "OCCUPANCY"][wide], [4, 10][wide], 2),
        Column::number(["COAL", "COALESCENCE"][wide], [5, 12][wide], 2),
        Column::number(["DIV", "DIVERGENCE"][wide], [4, 11][wide], 3),
        Column::number(["COVER", "COVERAGE"][wide], [6, 9][wide], 1),
        Column::number("HW-INSTR/s", 10 * has_counters, 5),
        Column::number("HW-OCC", 6 * has_counters, 4),
        Column::number("SEEN", 5 * has_counters, 3),
        Column::text(" ADVICE", if has_advice { 11 } else { 0 }, 1),
        Column::text("WORKLOAD", owners.unwrap_or(0), 9),
        Column::text(if has_advice { "COMMAND" } else { " COMMAND" }, command_width, 0),
    ];
    if model.snapshot.devices.len() < 2 {
        columns[2].rank = 9;
    }
    let sorted = SORTED[view.order as usize];
    columns[sorted].rank = 0;
    if PARTIAL.contains(&sorted) {
        columns[COVERAGE].rank = 0;
    }
    let table = Table::fit(&columns, width, &[COMMAND]);
    let indent = Line::default().gap(usize::from(!has_advice));
    let row = |job: &&Job| {
        table.row(|column, _| {
            if column == COMMAND { indent.clone().text(&job.command, Ink::Plain) } else { cell(model, job, column) }
        })
    };
    let mut lines: Vec<_> = jobs.iter().map(row).collect();
    if let Some(cores) = other_cores(model).filter(|_| view.filter.is_empty() && table.shows(CPU)) {
        lines.push(table.row(|column, _| match column {
            CPU => Line::of(&whole_percent(cores), Ink::Dim),
            COMMAND => indent.clone().text("(other processes)", Ink::Dim),
            _ => Line::default(),
        }));
    }
    let heading = vec![table.heading(Some((sorted, view.order.ascends())))];
    Content { heading, selectable: jobs.len(), ..Content::new(title, lines) }
}

/// Once it has been moved, the selection follows its process as rows change places.
fn keep_selection(view: &mut View, jobs: &[&Job]) {
    let selected = &mut view.positions[Pane::Processes as usize].selected;
    if let Some((identity, place, _)) = view.rows.get(*selected).filter(|_| *selected > 0) {
        *selected = jobs.iter().position(|job| (job.identity, job.place) == (*identity, *place)).unwrap_or(*selected);
    }

    view.rows = jobs.iter().map(|job| (job.identity, job.place, job.title())).collect();
}

fn advice<'a>(model: &'a Model, job: &'a Job) -> impl Iterator<Item = &'a Finding> {
    // A saved report has one row for all of a process's devices.
    let is_here = |it: &&Finding| {
        model.snapshot.counters.is_empty() || it.subject.device.as_ref().is_none_or(|it| *it == job.usage.device)
    };
    model.advice_for(job.identity).filter(is_here)
}

fn cell(model: &Model, job: &Job, column: usize) -> Line {
    // A figure is coloured only where advice says that it costs something.
    let ink = |kind| if advice(model, job).any(|it| it.kind == kind) { Ink::Warn } else { Ink::Plain };
    let text = |text: Option<&str>| text.map_or(Line::of(UNKNOWN, Ink::Dim), |text| Line::of(text, Ink::Plain));
    match column {
        0 => text(job.pid.map(|pid| pid.to_string()).as_deref()),
        1 => text(job.workload.user.as_deref()),
        2 => text(job.place.map(|place| gpus::number(&model.snapshot.devices[place])).as_deref()),
        3 => text(Some(if job.usage.graphics { "G" } else { "C" })),
        CPU => figure(job.cpu_cores, whole_percent, Ink::Plain),
        5 => figure(job.usage.memory_bytes.map(|bytes| bytes as f64), size, ink(Kind::IdleMemory)),
        6 => figure(job.rates.busy, whole_percent, ink(Kind::LaunchBound)),
        7 => figure(job.rates.instructions, metric, Ink::Plain),
        8 => figure(job.rates.occupancy, whole_percent, ink(Kind::LowOccupancy)),
        9 => figure(job.rates.coalescence, whole_percent, ink(Kind::ScatteredAccess)),
        10 => figure(job.rates.divergence, whole_percent, ink(Kind::Divergence)),
        COVERAGE => figure(job.rates.coverage, whole_percent, Ink::Plain),
        12 => figure(job.rates.counters.and_then(|it| it.instructions), metric, Ink::Plain),
        13 => figure(job.rates.counters.and_then(|it| it.occupancy), whole_percent, Ink::Plain),
        14 => figure(job.rates.counters.and_then(|it| it.seen), percent, Ink::Plain),
        15 => Line::default().gap(1).text(advice(model, job).next().map_or("", |it| it.kind.tag()), Ink::Warn),
        _ => Line::of(&job.owner().unwrap_or_default(), Ink::Plain),
    }
}

/// The processor time of all that is not listed.
fn other_cores(model: &Model) -> Option<f64> {
    let host = &model.snapshot.host;
    let listed: HashMap<Identity, f64> =
        model.jobs.iter().filter_map(|job| Some((job.identity, job.cpu_cores?))).collect();
    Some((latest(host.cpu_utilization)? * host.cores.len() as f64 - listed.values().sum::<f64>()).max(0.0))
}
