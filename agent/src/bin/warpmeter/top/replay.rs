//! A recording, played back.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use warpmeter::model::snapshot::Detail;
use warpmeter::sinks::record::Reader;

use super::model::Model;

/// The readings that are played unseen after a seek, so that rates, advice and charts have something to go on.
const WARM_UP_READINGS: usize = 30;
/// A longer gap, as when the recorder was stopped, is not sat through.
const MAX_GAP: Duration = Duration::from_secs(2);
const SPEEDS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

pub struct Replay {
    reader: Reader,
    index: usize,
    pub paused: bool,
    speed: usize,
    /// Why the reading at this position cannot be shown.
    pub error: Option<String>,
}

impl Replay {
    pub fn open(path: &Path) -> Result<Self> {
        let reader = Reader::open(path)?;
        ensure!(!reader.is_empty(), "{} holds no reading yet", path.display());
        Ok(Self { reader, index: 0, paused: false, speed: 2, error: None })
    }

    pub fn last(&self) -> usize {
        self.reader.len() - 1
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn has_ended(&self) -> bool {
        self.index == self.last()
    }

    /// When the first, the present and the last reading were taken.
    pub fn times(&self) -> [u64; 3] {
        [0, self.index, self.last()].map(|index| self.reader.unix_nanos(index))
    }

    pub fn speed(&self) -> f64 {
        SPEEDS[self.speed]
    }

    pub fn change_speed(&mut self, steps: isize) {
        self.speed = self.speed.saturating_add_signed(steps).min(SPEEDS.len() - 1);
    }

    /// How long the present reading stays on the screen.
    pub fn time_to_next(&self) -> Duration {
        let next = if self.index < self.last() { Some(self.reader.unix_nanos(self.index + 1)) } else { None };
        let gap = next.map(|next| Duration::from_nanos(next.saturating_sub(self.reader.unix_nanos(self.index))));
        gap.map_or(MAX_GAP, |gap| gap.min(MAX_GAP)).div_f64(self.speed())
    }

    pub fn advance(&mut self, model: &mut Model) {
        if !self.paused && !self.has_ended() {
            self.go_to(self.index + 1, model);
        }
    }

    /// It moves by at least one reading.
    pub fn seek(&mut self, seconds: i64, model: &mut Model) {
        let index = self.reader.index_at(self.times()[1].saturating_add_signed(seconds * 1_000_000_000));
        self.go_to(
            if seconds > 0 { index.max(self.index + 1) } else { index.min(self.index.saturating_sub(1)) },
            model,
        );
    }

    pub fn go_to(&mut self, index: usize, model: &mut Model) {
        let index = index.min(self.last());
        let mut first = self.index + 1;
        if !(first..first + WARM_UP_READINGS).contains(&index) {
            model.reset();
            first = index.saturating_sub(WARM_UP_READINGS);
        }
        for index in first..=index {
            let played = self.reader.read(index).map(|snapshot| model.update(&snapshot, Detail::Kernels));
            self.error = played.err().map(|error| format!("{error:#}"));
        }
        self.index = index;
    }
}
