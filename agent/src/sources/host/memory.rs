//! Memory, swap, and the time that tasks wait for memory and IO.

use std::time::Duration;

use crate::model::ratios::share;
use crate::model::snapshot::{Machine, Memory, Pressure};
use crate::sources::Meter;
use crate::sources::files::{Files, numbers};

const KEYS: [&str; 9] = [
    "MemTotal",
    "MemFree",
    "MemAvailable",
    "Buffers",
    "Cached",
    "SwapTotal",
    "SwapFree",
    "Hugepagesize",
    "HugePages_Free",
];

pub fn parse(meminfo: &str) -> Option<Memory> {
    let mut values = [None::<u64>; KEYS.len()];
    for (key, rest) in meminfo.lines().filter_map(|line| line.split_once(':')) {
        if let Some(index) = KEYS.iter().position(|wanted| *wanted == key) {
            values[index] = numbers(rest).map(|[value]| value);
        }
    }
    let [sizes @ .., free_huge_pages] = values;
    let [total, free, available, buffers, cached, swap, swap_free, huge_page] =
        sizes.map(|kilobytes| kilobytes.map(|kilobytes| kilobytes.saturating_mul(1024)));
    // MemAvailable leaves out the pool of huge pages, whether or not they are in use.
    let free_huge = huge_page.unwrap_or(0).saturating_mul(free_huge_pages.unwrap_or(0));
    Some(Memory {
        total_bytes: total.filter(|total| *total > 0)?,
        free_bytes: free?,
        buffer_bytes: buffers.unwrap_or(0),
        cached_bytes: cached.unwrap_or(0),
        available_bytes: available?.saturating_add(free_huge).min(total?),
        swap_total_bytes: swap.unwrap_or(0),
        swap_used_bytes: swap.unwrap_or(0).saturating_sub(swap_free.unwrap_or(0)),
    })
}

/// For memory and for IO, when it was first read and its stalled seconds then.
#[derive(Debug, Default)]
pub struct Pressures([Option<(Duration, f64)>; 2]);

impl Pressures {
    pub fn read(&mut self, proc: &mut Files, at: Duration, meter: &mut Meter, machine: &mut Machine) {
        let places = [("pressure/memory", &mut machine.memory_pressure), ("pressure/io", &mut machine.io_pressure)];
        for ((name, place), first) in places.into_iter().zip(&mut self.0) {
            *place = meter.optional(name, proc.parsed(name, pressure)).map(|now| {
                let (began, stalled) = *first.get_or_insert((at, now.some_seconds));
                let some_mean = share((now.some_seconds - stalled).max(0.0), (at - began).as_secs_f64());
                Pressure { some_mean, ..now }
            });
        }
    }
}

fn pressure(text: &str) -> Option<Pressure> {
    let line = |kind: &str| {
        let line = text.lines().find_map(|line| line.strip_prefix(kind))?;
        let field = |key: &str| line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key));
        let percent = field("avg10=")?.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))?;
        Some((percent, field("total=")?.parse::<u64>().ok()? as f64 / 1e6))
    };
    let ((some_percent, some_seconds), (full_percent, full_seconds)) = (line("some")?, line("full")?);
    Some(Pressure { some_percent, full_percent, some_seconds, full_seconds, ..Pressure::default() })
}
