//! What an aggregator may ask of a running process, as one line of `key=value` words.

use std::fmt;
use std::str::FromStr;

use crate::env::parse_switch;
use crate::text::{percent_decode, percent_encode};
use crate::verdicts::Verdicts;

/// The twin that `--exact` runs for every launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exact {
    Counts = 1,
    Timing,
}

impl FromStr for Exact {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            // `WARPMETER_EXACT=1` is typed for `--exact`.
            "counts" | "1" | "true" => Ok(Self::Counts),
            "timing" => Ok(Self::Timing),
            _ => Err(format!("{text:?} is neither counts nor timing")),
        }
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Counts => "counts",
            Self::Timing => "timing",
        })
    }
}

/// Which twins may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metrics {
    pub counts: bool,
    pub timing: bool,
}

impl FromStr for Metrics {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named: Vec<Exact> = items(text).map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { counts: named.contains(&Exact::Counts), timing: named.contains(&Exact::Timing) })
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [self.counts.then_some("counts"), self.timing.then_some("timing")];
        f.write_str(&Vec::from_iter(names.into_iter().flatten()).join(","))
    }
}

/// The settings that one party asks for: the process's environment, or an aggregator. `None` leaves the choice to the
/// others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// `false` stops sampling. Launches are still counted.
    pub enabled: Option<bool>,
    /// The percentage of the program's time that sampling may take.
    pub budget: Option<f64>,
    pub metrics: Option<Metrics>,
    /// Parts of the names of kernels that get no twin.
    pub skip: Option<Vec<String>>,
    /// `true` takes windows of hardware counters, which are off otherwise.
    pub hardware_counters: Option<bool>,
    /// `false` takes no call stacks.
    pub stacks: Option<bool>,
    /// The self-test's results, which an aggregator passes on. `warpmeter set` can neither change nor show them.
    pub verdicts: Verdicts,
}

impl Settings {
    /// The most bytes that one party's `skip` takes in a line, so that two parties' fit in one.
    pub const MAX_SKIP: usize = 1500;

    /// Reads a percentage from 0 to 100, with or without its sign.
    pub fn parse_budget(text: &str) -> Result<f64, String> {
        let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
        number
            .filter(|percent| (0.0..=100.0).contains(percent))
            .ok_or_else(|| format!("{text:?} is not a percentage from 0 to 100"))
    }

    /// Reads one `KEY=VALUE` as a user writes it.
    pub fn parse_assignment(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or_else(|| format!("{text:?} is not KEY=VALUE"))?;
        let mut settings = Self::default();
        match key.trim() {
            "enabled" => settings.enabled = Some(parse_switch(value)?),
            "hardware_counters" | "hardware-counters" => settings.hardware_counters = Some(parse_switch(value)?),
            "stacks" => settings.stacks = Some(parse_switch(value)?),
            "budget" => settings.budget = Some(Self::parse_budget(value)?),
            "metrics" => settings.metrics = Some(value.parse()?),
            "skip" => settings.skip = Some(items(value).map(String::from).collect()),
            _ => {
                return Err(format!(
                    "{key:?} is not a setting; there are enabled, budget, metrics, skip, stacks and hardware_counters"
                ));
            }
        }
        settings.check_length().map(|()| settings)
    }

    /// Fails if `skip` is longer than one party's may be.
    pub fn check_length(&self) -> Result<(), String> {
        match self.skip.as_deref().map_or(0, |parts| escape(parts).len()) {
            ..=Self::MAX_SKIP => Ok(()),
            length => Err(format!("skip takes {length} bytes, and may take {}", Self::MAX_SKIP)),
        }
    }

    /// Reads a line that `to_string` wrote. Words of a later version are passed over.
    pub fn from_line(line: &str) -> Self {
        let mut settings = Self::default();
        for (key, value) in line.split_whitespace().filter_map(|word| word.split_once('=')) {
            match key {
                "enabled" => settings.enabled = value.parse().ok(),
                "budget" => settings.budget = Self::parse_budget(value).ok(),
                "metrics" => {
                    let has = |name| items(value).any(|item| item == name);
                    settings.metrics = Some(Metrics { counts: has("counts"), timing: has("timing") });
                }
                "skip" => settings.skip = items(value).map(unescape).collect(),
                "hardware_counters" => settings.hardware_counters = value.parse().ok(),
                "stacks" => settings.stacks = value.parse().ok(),
                "verdicts" => settings.verdicts = Verdicts::from_word(value),
                _ => {}
            }
        }
        settings
    }

    /// Merges two parties' settings: any "off" wins, be it of a twin or a kernel, and otherwise `self` does.
    #[must_use]
    pub fn over(&self, weaker: &Self) -> Self {
        let both = |a: Metrics, b: Metrics| Metrics { counts: a.counts && b.counts, timing: a.timing && b.timing };
        let either = |mut all: Vec<String>, mut more: Vec<String>| {
            more.retain(|part| !all.contains(part));
            all.append(&mut more);
            all
        };
        Self {
            enabled: [self.enabled, weaker.enabled].into_iter().flatten().min(),
            budget: self.budget.or(weaker.budget),
            metrics: [self.metrics, weaker.metrics].into_iter().flatten().reduce(both),
            skip: [&self.skip, &weaker.skip].into_iter().flatten().cloned().reduce(either),
            hardware_counters: [self.hardware_counters, weaker.hardware_counters].into_iter().flatten().min(),
            stacks: [self.stacks, weaker.stacks].into_iter().flatten().min(),
            verdicts: self.verdicts.over(&weaker.verdicts),
        }
    }

    /// Applies the same party's later settings.
    pub fn update(&mut self, later: &Self) {
        self.enabled = later.enabled.or(self.enabled);
        self.budget = later.budget.or(self.budget);
        self.metrics = later.metrics.or(self.metrics);
        self.skip = later.skip.clone().or(self.skip.take());
        self.hardware_counters = later.hardware_counters.or(self.hardware_counters);
        self.stacks = later.stacks.or(self.stacks);
    }

    /// Unsets the keys that `other` sets.
    pub fn clear_keys_of(&mut self, other: &Self) {
        unset_if_set(&mut self.enabled, &other.enabled);
        unset_if_set(&mut self.budget, &other.budget);
        unset_if_set(&mut self.metrics, &other.metrics);
        unset_if_set(&mut self.skip, &other.skip);
        unset_if_set(&mut self.hardware_counters, &other.hardware_counters);
        unset_if_set(&mut self.stacks, &other.stacks);
    }

    /// Whether `skip` names this symbol. A mangled name has no `::`, so that stands for any gap.
    pub fn skips(&self, symbol: &str) -> bool {
        let after = |rest, piece| str::split_once(rest, piece).map(|(_, rest)| rest);
        self.skip.iter().flatten().any(|part| part.split("::").try_fold(symbol, after).is_some())
    }

    /// The `KEY=VALUE` of each key that is set, for people to read.
    pub fn assignments(&self) -> Vec<String> {
        self.words(|parts| parts.join(","))
    }

    fn words(&self, list: fn(&[String]) -> String) -> Vec<String> {
        let words = [
            self.enabled.map(|enabled| format!("enabled={enabled}")),
            self.budget.map(|budget| format!("budget={budget}")),
            self.metrics.map(|metrics| format!("metrics={metrics}")),
            self.skip.as_deref().map(|parts| format!("skip={}", list(parts))),
            self.hardware_counters.map(|wanted| format!("hardware_counters={wanted}")),
            self.stacks.map(|wanted| format!("stacks={wanted}")),
        ];
        words.into_iter().flatten().collect()
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("settings")?;
        self.words(escape).iter().try_for_each(|word| write!(f, " {word}"))?;
        if self.verdicts.is_empty() { Ok(()) } else { write!(f, " verdicts={}", self.verdicts) }
    }
}

fn unset_if_set<T>(ours: &mut Option<T>, theirs: &Option<T>) {
    if theirs.is_some() {
        *ours = None;
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Makes one word of a list, with percent escapes, so that no name can start a word or a line.
fn escape(parts: &[String]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"%,".contains(byte);
    Vec::from_iter(parts.iter().map(|part| percent_encode(part.bytes(), is_plain))).join(",")
}

fn unescape(part: &str) -> Option<String> {
    String::from_utf8(percent_decode(part)?).ok()
}
