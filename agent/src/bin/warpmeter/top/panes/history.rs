//! Charts of the latest readings, the newest at the right.

use warpmeter::format::numbers::{metric, show, whole_percent};

use super::{Content, figure};
use crate::top::jobs;
use crate::top::line::{Colour, Line};
use crate::top::model::{Model, Sample};

pub const MIN_HEIGHT: usize = 3;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Chart {
    title: String,
    pick: fn(&Sample) -> Option<f64>,
    colour: Colour,
    /// Any other series is drawn to a scale a little above its peak.
    is_share: bool,
}

pub fn charts(model: &Model, width: usize) -> Vec<Chart> {
    let cpu = Chart { title: "CPU".into(), pick: |sample| sample.cpu, colour: Colour::Good, is_share: true };
    let gpu = Chart { title: "GPU".into(), pick: |sample| sample.gpu, colour: Colour::Gpu, is_share: true };
    let title = format!("Instr/s, cover {}", show(jobs::coverage(&model.jobs), whole_percent));
    let work = Chart { title, pick: |sample| sample.instructions, colour: Colour::Memory, is_share: false };
    let has_data = |chart: &Chart| model.history.iter().any(|sample| (chart.pick)(sample).is_some());
    [cpu].into_iter().chain([gpu, work].into_iter().filter(has_data)).take((width / 30).max(2)).collect()
}

impl Chart {
    pub fn content(&self, model: &Model, width: usize, height: usize) -> Content {
        let samples = || model.history.iter().skip(model.history.len().saturating_sub(width));
        let full = if self.is_share { 1.0 } else { 1.25 * samples().filter_map(self.pick).fold(1.0, f64::max) };
        // A reading of zero keeps the lowest step, and a missing one leaves a gap.
        let steps = |value: f64| (((value / full).min(1.0) * 8.0 * height as f64).round() as usize).max(1);
        let columns: Vec<_> = samples().map(|sample| (self.pick)(sample).map_or(0, steps)).collect();
        let row = |level: usize| {
            let cell = |line: Line, steps: &usize| {
                line.repeat(EIGHTHS[steps.saturating_sub(8 * level).min(8)], 1, self.colour)
            };
            columns.iter().fold(Line::default().gap(width - columns.len()), cell)
        };
        let times = samples().next().zip(model.history.back());
        let span =
            match times.map_or(0, |(first, last)| last.unix_nanos.saturating_sub(first.unix_nanos) / 1_000_000_000) {
                seconds @ ..120 => format!("{seconds} s  "),
                seconds => format!("{} min  ", seconds / 60),
            };
        let now = figure(
            model.history.back().and_then(self.pick),
            if self.is_share { whole_percent } else { metric },
            self.colour,
        );
        Content {
            note: Line::of(&span, Colour::Dim).append(&now),
            ..Content::new(&self.title, (0..height).rev().map(row).collect())
        }
    }
}
