//! Where a process's time goes, in words, for the text report, the HTML page and `top`.

use warpmeter_proto::{CopyKind, FlopType, GpuState};

use crate::analysis::profile::{self, Leaf, Line};
use crate::format::names::cut;
use crate::format::numbers::{UNKNOWN, bytes, counted, duration, metric, whole_percent};
use crate::model::ratios::{ratio, share};
use crate::model::snapshot::{Location, Process};

/// A smaller share would be printed as 0%.
const MIN_SHARE: f64 = 0.005;
/// With more start-up and pauses than this, the rate of FLOPs is also given without them.
const MIN_PAUSE_SHARE: f64 = 0.1;

/// A named part of some time.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// As in JSON, if it is there.
    pub name: &'static str,
    pub seconds: f64,
    pub share: f64,
}

impl Part {
    fn new((name, seconds): (&'static str, f64), whole: f64) -> Self {
        Self { name, seconds, share: share(seconds, whole).unwrap_or(0.0) }
    }

    pub fn is_visible(&self) -> bool {
        self.share >= MIN_SHARE
    }

    /// As `compute 62%`.
    pub fn words(&self) -> String {
        format!("{} {}", self.name.replace('_', " "), whole_percent(self.share))
    }
}

/// A process's wall time. All shares are of the whole.
pub struct Split {
    /// Compute, communication, copies and idle.
    pub parts: [Part; 4],
    /// The largest first.
    pub idle_causes: Vec<Part>,
}

impl Split {
    pub fn of(process: &Process) -> Option<Self> {
        let (time, mut causes) = (process.time?, process.idle_causes.unwrap_or_default());
        // JSON counts these under the host, but they are no fault of the loop's.
        let pauses = process.state_seconds().map_or(0.0, |states| states.pause).min(causes.host);
        causes.host -= pauses;
        let part = |named| Part::new(named, time.total());
        let named = causes.parts().into_iter().chain([("start-up and pauses", pauses)]);
        let mut idle_causes = Vec::from_iter(named.map(part).filter(Part::is_visible));
        idle_causes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Some(Self { parts: time.parts().map(part), idle_causes })
    }

    /// The cells of each part in a bar. They add up to `width`.
    pub fn cells(&self, width: usize) -> [usize; 4] {
        let (mut sum, mut start) = (0.0, 0);
        self.parts.map(|part| {
            sum += part.share;
            let end = ((sum * width as f64).round() as usize).clamp(start, width);
            end - std::mem::replace(&mut start, end)
        })
    }

    /// Each part's words, if it is large enough to have any. Those of idle time give its causes.
    pub fn legend(&self) -> [Option<String>; 4] {
        let mut legend = self.parts.map(|part| if part.is_visible() { Some(part.words()) } else { None });
        if let [.., Some(idle)] = &mut legend
            && !self.idle_causes.is_empty()
        {
            *idle += &format!(" ({})", list(&self.idle_causes));
        }
        legend
    }
}

fn list(parts: &[Part]) -> String {
    Vec::from_iter(parts.iter().map(Part::words)).join(", ")
}

fn per_second(flops: f64) -> String {
    let number = metric(flops);
    let gap = if number.contains(' ') { "" } else { " " };
    format!("{number}{gap}FLOP/s")
}

/// Its FLOP/s against the peak, with their coverage.
pub fn flop_rate(process: &Process) -> Option<String> {
    let (rates, flops) = (&process.flop_rates, process.totals.flops?);
    let main = FlopType::ALL.into_iter().filter(|kind| flops[*kind] > 0.0);
    let main = main.max_by(|a, b| flops[*a].total_cmp(&flops[*b]))?;
    let bound = if rates.flops_are_upper_bound { "At most " } else { "" };
    let mut words = format!("{bound}{}, mostly {}", per_second(rates.flops_per_second?), main.name());
    let mut shares = Vec::new();
    if let [usage] = &process.devices[..]
        && !main.is_tensor()
        && let Some(peak) = usage.peaks.as_ref().and_then(|peaks| peaks.rate(main))
        && let Some(used) = share(flops[main], peak * process.wall_seconds)
    {
        shares.push(format!("{} of the {} peak", whole_percent(used), main.name()));
    }
    shares.extend(rates.tensor_utilization.map(|used| format!("{} of the tensor peak", whole_percent(used))));
    if !shares.is_empty() {
        words += &format!(": {}", shares.join(" and "));
    }
    if let Some(states) = process.state_seconds().filter(|it| it.pause > MIN_PAUSE_SHARE * it.total())
        && let Some(in_loop) = ratio(flops.total(), states.total() - states.pause)
    {
        words += &format!("; {} in the loop", per_second(in_loop));
    }
    Some(format!("{words} (FLOP coverage {})", whole_percent(rates.flops_coverage?)))
}

/// Its GPU time by the kind of kernel, the most first. Empty if no kernel's kind is known.
pub fn kinds(process: &Process) -> Vec<Part> {
    let times = profile::time_by_kind(process);
    if times.iter().all(|(kind, _)| *kind == profile::KernelKind::Other) {
        return Vec::new();
    }
    let whole = times.iter().map(|(_, seconds)| seconds).sum();
    times.into_iter().map(|(kind, seconds)| Part::new((kind.name(), seconds), whole)).filter(Part::is_visible).collect()
}

pub(super) fn kinds_sentence(process: &Process) -> Option<String> {
    let kinds = kinds(process);
    if kinds.is_empty() { None } else { Some(format!("GPU time by kind: {}.", list(&kinds))) }
}

/// Its copies, waits and allocations, if it has made any.
pub(super) fn host_calls(process: &Process) -> Option<String> {
    use CopyKind::*;
    let copies = process.copies?;
    let between = |pageable: CopyKind, pinned: CopyKind, direction: &str| {
        let all = copies[pageable].bytes as f64 + copies[pinned].bytes as f64;
        let pageable = whole_percent(share(copies[pageable].bytes as f64, all)?);
        Some(format!("{} {direction} the GPU ({pageable} pageable)", bytes(all)))
    };
    let mut copied = Vec::from_iter(between(PageableToDevice, PinnedToDevice, "to"));
    copied.extend(between(PageableFromDevice, PinnedFromDevice, "from"));
    if copies[OnDevice].bytes > 0 {
        copied.push(format!("{} between GPU buffers", bytes(copies[OnDevice].bytes as f64)));
    }
    let (waits, allocations) = (process.waits.unwrap_or(0), process.allocations.unwrap_or(0));
    if copied.is_empty() && waits == 0 && allocations == 0 {
        return None;
    }
    Some(format!(
        "Copied {}; {}; {}.",
        if copied.is_empty() { "nothing".to_owned() } else { copied.join(", ") },
        counted(waits, "wait", "waits"),
        counted(allocations, "allocation or free", "allocations and frees")
    ))
}

/// One of the heaviest lines of the user's code.
pub struct HeavyLine {
    pub line: Line,
    /// Of the process's GPU time and idle time together, apart from start-up and pauses.
    pub share: f64,
}

impl HeavyLine {
    /// Its GPU time and its idle time. Idle time is unknown for a process without a split.
    pub fn times(&self, process: &Process) -> [String; 2] {
        let words = |seconds: f64| if seconds > 0.0 { duration(seconds) } else { "0".to_owned() };
        let idle = process.time.map_or(UNKNOWN.to_owned(), |_| words(self.line.idle_seconds));
        [words(self.line.gpu_seconds), idle]
    }
}

pub fn heaviest_lines(process: &Process, count: usize) -> Vec<HeavyLine> {
    if process.call_tree.is_none() {
        return Vec::new();
    }
    let mut samples = profile::samples(process);
    // A first step loads and compiles, which would pass for the idle time of every step.
    samples.retain(|sample| !matches!(sample.leaf, Leaf::Idle(GpuState::Pause)));
    let whole = samples.iter().map(|sample| sample.seconds).sum();
    let with_share = |line: Line| Some(HeavyLine { share: share(line.seconds(), whole)?, line });
    let lines = profile::lines(process, &samples).into_iter().filter_map(with_share);
    lines.take(count).take_while(|line| line.share >= MIN_SHARE).collect()
}

/// As `/src/train.py:12 in step`, in at most `width` characters. The outer folders give way first. It holds users' text.
pub fn place(location: &Location, width: usize) -> String {
    let whole = location.to_string();
    let Some(excess) = whole.chars().count().checked_sub(width + 1) else { return whole };
    let mut slashes = location.file.char_indices().skip(excess + 1 + "...".len()).filter(|(_, c)| *c == '/');
    match slashes.next() {
        Some((at, _)) => format!("...{}", &whole[at..]),
        None => cut(&location.short(), width),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_loses_its_outer_folders_first() {
        let location =
            Location { file: "/home/äda/nets/train.py".into(), line: Some(12), function: Some("step".into()) };
        let wanted = ["/home/äda/nets/train.py:12 in step", ".../äda/nets/train.py:12 in step", "train.py:12 in step"];
        assert_eq!([34, 33, 22].map(|width| place(&location, width)), wanted);
        assert!((3..40).all(|width| place(&location, width).chars().count() <= width));
    }
}
