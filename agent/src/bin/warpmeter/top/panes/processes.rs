//! The processes on the GPUs.

use std::collections::HashMap;

use warpmeter::analysis::advice::{Finding, Kind};
use warpmeter::format::numbers::{UNKNOWN, metric, percent, whole_percent};
use warpmeter::model::snapshot::latest;
use warpmeter::sinks::time_words::Split;

use super::table::{Column, Table, set_rank};
use super::{Content, bounded, figure, size, time};
use crate::top::arrange;
use crate::top::entries::{Entry, Identity, Order};
use crate::top::line::{Colour, Line, paragraph};
use crate::top::model::Model;
use crate::top::view::{Pane, View};

const MAX_JOB_WIDTH: usize = 20;
const SPLIT_WIDTH: usize = 10;

/// The table's columns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Pid,
    User,
    Job,
    Rank,
    Gpu,
    Type,
    Cpu,
    Memory,
    Busy,
    Bound,
    Split,
    Flops,
    Tensor,
    FlopCoverage,
    Instructions,
    Occupancy,
    Coalescence,
    Divergence,
    Coverage,
    HwInstructions,
    HwOccupancy,
    HwSeen,
    Age,
    Advice,
    Workload,
    Command,
}

/// The columns that cover only the kernels with counts. [`Field::Coverage`] says how much that is.
const PARTIAL: [Field; 4] = [Field::Instructions, Field::Occupancy, Field::Coalescence, Field::Divergence];

/// Likewise for [`Field::FlopCoverage`].
const OF_FLOPS: [Field; 2] = [Field::Flops, Field::Tensor];

impl From<Order> for Field {
    fn from(order: Order) -> Self {
        match order {
            Order::Pid => Self::Pid,
            Order::Cpu => Self::Cpu,
            Order::Memory => Self::Memory,
            Order::Busy => Self::Busy,
            Order::Flops => Self::Flops,
            Order::Tensor => Self::Tensor,
            Order::Instructions => Self::Instructions,
            Order::Occupancy => Self::Occupancy,
            Order::Coalescence => Self::Coalescence,
            Order::Divergence => Self::Divergence,
            Order::Coverage => Self::Coverage,
        }
    }
}

pub fn content(model: &Model, view: &mut View, width: usize) -> Content {
    let mut entries: Vec<_> = model.entries.iter().filter(|entry| entry.matches(&view.filter)).collect();
    arrange::sort(&mut entries, view.order);
    let (entries, depths): (Vec<_>, Vec<_>) = match view.shows_tree {
        true => arrange::tree(&entries, model.entries.iter().chain(&model.ancestors)).into_iter().unzip(),
        false => entries.into_iter().map(|entry| (entry, 0)).unzip(),
    };
    keep_selection(view, &entries);
    let name = if view.shows_tree { "Tree of processes" } else { "Processes" };
    let title = if view.filter.is_empty() { name.to_owned() } else { format!("{name} with \"{}\"", view.filter) };
    if entries.is_empty() {
        let why = match (model.entries.len(), model.out_of_scope + model.snapshot.hidden_processes.unwrap_or(0)) {
            (0, 0) => "No process is using a GPU.",
            (0, _) => "None of those that use a GPU is shown.",
            _ => "None. Esc clears the filter.",
        };
        return Content::new(title, paragraph(why, Colour::Dim, width, 0));
    }

    let owners = entries.iter().filter_map(|entry| entry.owner()).map(|owner| owner.len().clamp(8, 20)).max();
    let jobs =
        entries.iter().filter_map(|entry| entry.job.as_deref()).map(|job| job.len().clamp(3, MAX_JOB_WIDTH)).max();
    let has_ranks = entries.iter().any(|entry| entry.workload.rank.is_some());
    let has_advice = entries.iter().any(|entry| advice(model, entry).next().is_some());
    let has_split = usize::from(entries.iter().any(|entry| model.with_split(entry.identity).is_some()));
    let has_counters = usize::from(entries.iter().any(|entry| entry.rates.counters.is_some()));
    let (wide, is_narrow) = (usize::from(width >= 140), width < 80);
    let command_width = match width {
        ..80 => 10,
        80..90 => 13,
        _ => 18,
    } + 2 * depths.iter().copied().max().unwrap_or(0).min(width / 20);
    let sorted = Field::from(view.order);
    let any = |figure: fn(&Entry) -> Option<f64>| entries.iter().any(|entry| figure(entry).is_some());
    let has_flops = any(|entry| entry.rates.flops.flops_per_second);
    let has_tensor = any(|entry| entry.rates.flops.tensor_utilization.or(entry.rates.device_tensor_utilization));
    let has_bound = usize::from(entries.iter().any(|entry| entry.rates.flops.flops_are_upper_bound));
    // The title of the sorted column has an arrow before it.
    let width_if = |is_known: bool, field, width: usize| {
        if field == sorted { width.max(7) } else { width * usize::from(is_known) }
    };
    let mut columns = [
        Column::number(Field::Pid, "PID", 7, 0),
        Column::text(Field::User, "USER", 8, 7),
        Column::text(Field::Job, "JOB", jobs.unwrap_or(0), 4),
        Column::number(Field::Rank, "RANK", if has_ranks { 4 } else { 0 }, 1),
        Column::number(
            Field::Gpu,
            "GPU",
            if model.snapshot.devices.iter().any(|it| it.mig_id.is_some()) { 5 } else { 3 },
            5,
        ),
        Column::text(Field::Type, "TYPE", 4, 10),
        Column::number(Field::Cpu, "CPU%", 5, 6),
        Column::number(Field::Memory, if is_narrow { "MEM" } else { "GPU-MEM" }, if is_narrow { 5 } else { 8 }, 2),
        Column::number(Field::Busy, "GPU%", 5, 1),
        Column::text(Field::Bound, "BOUND", 8 * has_split, 1),
        Column::text(Field::Split, "TIME", SPLIT_WIDTH * has_split, 3),
        Column::number(
            Field::Flops,
            "FLOP/s",
            width_if(has_flops, Field::Flops, 6 + 2 * has_bound),
            if has_tensor { 3 } else { 2 },
        ),
        Column::number(Field::Tensor, "TENSOR", width_if(has_tensor, Field::Tensor, 6), 2),
        Column::number(Field::FlopCoverage, "F-COV", if has_flops { 5 } else { 0 }, 1),
        Column::number(Field::Instructions, "INSTR/s", 8, if has_flops { 8 } else { 4 }),
        Column::number(Field::Occupancy, ["OCC", "OCCUPANCY"][wide], [4, 10][wide], 2),
        Column::number(Field::Coalescence, ["COAL", "COALESCENCE"][wide], [5, 12][wide], 2),
        Column::number(Field::Divergence, ["DIV", "DIVERGENCE"][wide], [4, 11][wide], 3),
        Column::number(Field::Coverage, ["COVER", "COVERAGE"][wide], [6, 9][wide], 1),
        Column::number(Field::HwInstructions, "HW-INSTR/s", 10 * has_counters, 5),
        Column::number(Field::HwOccupancy, "HW-OCC", 6 * has_counters, 4),
        Column::number(Field::HwSeen, "SEEN", 5 * has_counters, 3),
        Column::number(Field::Age, "AGE", 6, 9),
        Column::text(Field::Advice, " ADVICE", if has_advice { 11 } else { 0 }, 1),
        Column::text(Field::Workload, "WORKLOAD", owners.unwrap_or(0), 9),
        Column::text(Field::Command, if has_advice { "COMMAND" } else { " COMMAND" }, command_width, 0),
    ];
    if model.snapshot.devices.len() < 2 {
        set_rank(&mut columns, Field::Gpu, 9);
    }
    if has_ranks {
        set_rank(&mut columns, Field::Gpu, 1);
    }
    // Two users' jobs may have one name.
    if jobs.is_some() && entries.iter().any(|entry| entry.uid.is_some() && entry.uid != entries[0].uid) {
        set_rank(&mut columns, Field::User, 4);
    }
    set_rank(&mut columns, sorted, 0);
    if PARTIAL.contains(&sorted) {
        set_rank(&mut columns, Field::Coverage, 0);
    }
    if OF_FLOPS.contains(&sorted) {
        set_rank(&mut columns, Field::FlopCoverage, 0);
    }
    let mut table = Table::fit(&columns, width, &[Field::Command]);
    if !OF_FLOPS.into_iter().any(|field| table.shows(field)) {
        let is_of_flops = |column: &Column<Field>| OF_FLOPS.contains(&column.id) || column.id == Field::FlopCoverage;
        columns.iter_mut().filter(|column| is_of_flops(column)).for_each(|column| column.width = 0);
        table = Table::fit(&columns, width, &[Field::Command]);
    }
    let indent = Line::default().gap(usize::from(!has_advice));
    let row = |(entry, depth): (&&Entry, &usize)| {
        let indent = match depth {
            0 => indent.clone(),
            _ => indent.clone().gap(2 * (depth - 1)).text("╰ ", Colour::Dim),
        };
        table.row(|column, _| match entry.identity {
            Identity::Ancestor(_) if ![Field::Pid, Field::Age, Field::Command].contains(&column) => Line::default(),
            Identity::Ancestor(_) => cell(model, entry, column, &indent).inked(Colour::Dim),
            _ => cell(model, entry, column, &indent),
        })
    };
    let mut lines: Vec<_> = entries.iter().zip(&depths).map(row).collect();
    if let Some(cores) = other_cores(model)
        && view.filter.is_empty()
        && table.shows(Field::Cpu)
    {
        lines.push(table.row(|column, _| match column {
            Field::Cpu => Line::of(&whole_percent(cores), Colour::Dim),
            Field::Command => indent.clone().text("(other processes)", Colour::Dim),
            _ => Line::default(),
        }));
    }
    let heading = vec![table.heading(Some((sorted, view.order.ascends())))];
    Content { heading, selectable: entries.len(), ..Content::new(title, lines) }
}

/// Once it has been moved or is plotted, the selection follows its process as rows change places.
fn keep_selection(view: &mut View, entries: &[&Entry]) {
    let selected = &mut view.positions[Pane::Processes as usize].selected;
    if let Some((identity, device_index, _)) = view.rows.get(*selected)
        && (*selected > 0 || view.plots_process)
    {
        *selected = entries
            .iter()
            .position(|entry| (entry.identity, entry.device_index) == (*identity, *device_index))
            .unwrap_or(*selected);
    }

    view.rows = entries.iter().map(|entry| (entry.identity, entry.device_index, entry.title())).collect();
}

fn advice<'a>(model: &'a Model, entry: &'a Entry) -> impl Iterator<Item = &'a Finding> {
    // A saved report has one row for all of a process's devices.
    let is_here = |it: &&Finding| {
        model.snapshot.counters.is_empty()
            || it.is_shared()
            || it.subject.device.as_ref().is_none_or(|it| *it == entry.usage.device)
    };
    model.advice_for(entry.identity).filter(is_here)
}

fn cell(model: &Model, entry: &Entry, column: Field, indent: &Line) -> Line {
    // A figure is coloured only where advice says that it costs something.
    let colour = |kind| if advice(model, entry).any(|it| it.kind == kind) { Colour::Warn } else { Colour::Plain };
    let text = |text: Option<&str>| text.map_or(Line::of(UNKNOWN, Colour::Dim), |text| Line::of(text, Colour::Plain));
    let flops = entry.rates.flops;
    match column {
        Field::Pid => text(entry.pid.map(|pid| pid.to_string()).as_deref()),
        Field::User => text(entry.workload.user.as_deref()),
        Field::Job => {
            // Jobs of one kind differ at their ends.
            Line::of(entry.job.as_deref().unwrap_or_default(), Colour::Plain).tail(MAX_JOB_WIDTH)
        }
        Field::Rank => {
            Line::of(&entry.workload.rank.map_or(String::new(), |rank| rank.to_string()), colour(Kind::Straggler))
        }
        Field::Age => figure(entry.age_seconds, age, Colour::Plain),
        Field::Gpu => {
            text(entry.device_index.map(|device_index| model.snapshot.devices[device_index].number()).as_deref())
        }
        Field::Type => text(Some(if entry.usage.graphics { "G" } else { "C" })),
        Field::Cpu => figure(entry.cpu_cores, whole_percent, Colour::Plain),
        Field::Memory => figure(entry.usage.memory_bytes.map(|bytes| bytes as f64), size, colour(Kind::IdleMemory)),
        Field::Busy => figure(entry.rates.busy, whole_percent, colour(Kind::LaunchBound)),
        Field::Bound => match model.with_split(entry.identity).and_then(|process| process.verdict.bound_by.as_ref()) {
            Some(bound) => time::bound(bound),
            None => text(None),
        },
        Field::Split => match model.with_split(entry.identity).and_then(Split::of) {
            Some(split) => time::bar(&split, SPLIT_WIDTH),
            None => Line::default(),
        },
        Field::Flops => bounded(flops.flops_are_upper_bound, flops.flops_per_second, metric, Colour::Plain),
        Field::Tensor => match entry.rates.device_tensor_utilization {
            Some(estimate) => Line::of(&format!("~{}", whole_percent(estimate)), Colour::Plain),
            None => bounded(
                flops.flops_are_upper_bound,
                flops.tensor_utilization,
                whole_percent,
                colour(Kind::NoTensorCores),
            ),
        },
        Field::FlopCoverage => figure(flops.flops_coverage, whole_percent, Colour::Plain),
        Field::Instructions => figure(entry.rates.instructions, metric, Colour::Plain),
        Field::Occupancy => figure(entry.rates.occupancy, whole_percent, colour(Kind::LowOccupancy)),
        Field::Coalescence => figure(entry.rates.coalescence, whole_percent, colour(Kind::ScatteredAccess)),
        Field::Divergence => figure(entry.rates.divergence, whole_percent, colour(Kind::Divergence)),
        Field::Coverage => figure(entry.rates.coverage, whole_percent, Colour::Plain),
        Field::HwInstructions => figure(entry.rates.counters.and_then(|it| it.instructions), metric, Colour::Plain),
        Field::HwOccupancy => figure(entry.rates.counters.and_then(|it| it.occupancy), whole_percent, Colour::Plain),
        Field::HwSeen => figure(entry.rates.counters.and_then(|it| it.seen), percent, Colour::Plain),
        Field::Advice => {
            Line::default().gap(1).text(advice(model, entry).next().map_or("", |it| it.kind.tag()), Colour::Warn)
        }
        Field::Workload => Line::of(&entry.owner().unwrap_or_default(), Colour::Plain),
        Field::Command => indent.clone().text(&entry.command, Colour::Plain),
    }
}

/// In at most six cells, as `42s`, `5m07s`, `3h05m` or `12d04h`.
fn age(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds @ ..8_640_000 => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// The processor time of all that is not listed.
fn other_cores(model: &Model) -> Option<f64> {
    let host = &model.snapshot.host;
    let listed: HashMap<Identity, f64> =
        model.entries.iter().filter_map(|entry| Some((entry.identity, entry.cpu_cores?))).collect();
    Some((latest(host.cpu_utilization)? * host.cores.len() as f64 - listed.values().sum::<f64>()).max(0.0))
}
