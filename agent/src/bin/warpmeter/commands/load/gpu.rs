//! The load on one GPU.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use warpmeter::cuda::{Driver, Gpu, Grid, Kernel};
use warpmeter::model::snapshot::unix_nanos;
use warpmeter::os::stdout;

use super::{Clock, duty};

/// A busy period and the pause after it. NVML seems to watch only a part of each fifth of a second, so a load by itself
/// keeps to the short window, or to the time of `MIN_LAUNCHES` on a slow GPU.
const WINDOW: Duration = Duration::from_millis(200);
const SHORT_WINDOW: Duration = Duration::from_millis(17);
const MIN_LAUNCHES: u32 = 20;
/// The wave's speed, in radians a second.
const PACE: f64 = 0.8;
/// Launches are queued for about this long and then waited for, so that a wrong guess of their time costs little.
const BATCH_TIME: Duration = Duration::from_millis(10);
const MAX_BATCH: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Pattern {
    /// Multiplications and additions, and next to no memory
    Arithmetic,
    /// Neighbouring threads read neighbouring words
    Coalesced,
    /// Each thread reads a sector of its own
    Scattered,
    /// The lanes of a warp leave a loop at different times
    Divergent,
    /// Tiny blocks that each take much shared memory
    LowOccupancy,
}

impl Pattern {
    /// Those that take turns in `demo`.
    pub const SHOWN: [Self; 4] = [Self::Coalesced, Self::Scattered, Self::Divergent, Self::LowOccupancy];

    pub fn name(self) -> &'static str {
        ["arithmetic", "coalesced", "scattered", "divergent", "low-occupancy"][self as usize]
    }

    /// The grid and the rounds. With 1,024 blocks, each is meant to take an H200 a few tenths of a millisecond.
    /// They are never tuned to the GPU, since warpmeter takes the launches of one size to be alike.
    fn launch(self, blocks: u32) -> (Grid, u32) {
        let (threads, shared_bytes, rounds) = match self {
            Self::Arithmetic => (256, 0, 2048),
            Self::Coalesced => (256, 0, 512),
            Self::Scattered => (256, 0, 128),
            Self::Divergent => (256, 0, 160),
            // The most that a block may have without asking first.
            Self::LowOccupancy => (32, 48 << 10, 384),
        };
        (Grid { blocks, threads, shared_bytes }, rounds)
    }
}

pub struct Work {
    pub pattern: Pattern,
    pub blocks: u32,
    pub turn: Option<u8>,
}

impl Work {
    pub fn load(&self, driver: &'static Driver, gpu: &Gpu, clock: &Clock) -> Result<()> {
        let kernel = driver.kernel(gpu, &self.pattern.name().replace('-', "_"), 1);
        let loaded = kernel.and_then(|kernel| self.follow_wave(&kernel, clock));
        loaded.with_context(|| format!("cannot load GPU {} ({})", gpu.ordinal, gpu.name))
    }

    fn follow_wave(&self, kernel: &Kernel, clock: &Clock) -> Result<()> {
        let (grid, rounds) = self.pattern.launch(self.blocks);
        let time_of_one = |launches: u32| {
            let start = Instant::now();
            (0..launches).try_for_each(|_| kernel.launch(grid, rounds))?;
            kernel.wait().map(|()| start.elapsed() / launches)
        };
        let mut each = time_of_one(1)?;
        if self.turn.is_some() {
            stdout::print(b"begun\n")?;
        }
        let mut last = clock.started;
        while clock.runs() {
            let (start, busy) = self.next_spell(last, each, clock);
            last = start;
            thread::sleep(start.saturating_duration_since(Instant::now()));
            while let Some(left) = busy.checked_sub(start.elapsed())
                && clock.runs()
            {
                let launches = left.min(BATCH_TIME).div_duration_f64(each) as u32;
                each = time_of_one(launches.clamp(1, MAX_BATCH))?;
            }
        }
        Ok(())
    }

    /// When to be busy after the period that began at `last`, and for how long, if `each` launch takes so long.
    fn next_spell(&self, last: Instant, each: Duration, clock: &Clock) -> (Instant, Duration) {
        let Some(turn) = self.turn else {
            let window = (each * MIN_LAUNCHES).clamp(SHORT_WINDOW, WINDOW);
            let start = Instant::now().max(last + window);
            return (start, window.mul_f64(duty(PACE * (start - clock.started).as_secs_f64())));
        };
        // Turns go by the wall clock, which processes share. If they overlapped, each would be timed with others' work.
        let (now, share) = (Duration::from_nanos(unix_nanos()), WINDOW / Pattern::SHOWN.len() as u32);
        let since_turn = now.saturating_sub(share * turn.into()).as_nanos() % WINDOW.as_nanos();
        let wait = WINDOW - Duration::from_nanos(since_turn as u64);
        (Instant::now() + wait, share.mul_f64(duty(PACE * (now + wait).as_secs_f64())))
    }
}
