//! What events and timing twins add to a kernel's time or leave out of it, as measured on Hopper.

use std::collections::VecDeque;
use std::time::Duration;

use warpmeter_sass::results::Reports;

use crate::driver::Size;
use crate::registry::Gpu;

/// What a pair of events reads on top of a kernel's time up to its fence: when the stream was still busy, and when it
/// was idle. An idle stream also counts the time that the host took to make the launch.
pub const BUSY_BIAS: Duration = Duration::from_nanos(2800);
pub const IDLE_BIAS: Duration = Duration::from_nanos(1600);
/// The seconds that a stream spends on a pair of events.
pub const EVENTS_COST: f64 = 3.4e-6;
/// A sample's calls take less than this, unless they wait for room in a busy stream's queue, which costs nothing.
pub const MAX_CALLS_COST: Duration = Duration::from_micros(100);
/// In nanoseconds: a fence about midway between the quickest and the slowest seen, and the longest that is believed.
pub const USUAL_FENCE: u64 = 410;
const MAX_FENCE: u64 = 1000;
/// How many of the latest fences the median is taken over.
const FENCES_KEPT: usize = 15;

/// What it cost the program that the calls for so many `samples` took this `time`.
pub fn cost_of_calls(time: Duration, samples: usize, was_stream_idle: bool) -> Duration {
    if was_stream_idle { time } else { time.min(MAX_CALLS_COST * samples as u32) }
}

/// Which warps of a timing twin report their lifetimes. Their atomics queue for one record on each SM, so a launch with
/// more warps has fewer of them report.
pub fn reports(size: &Size, gpu: &Gpu) -> Reports {
    let (sms, warps_per_sm) = (u64::from(gpu.sms), u64::from(gpu.warps_per_sm));
    match size.warps() {
        warps if warps >= 8 * sms * warps_per_sm => Reports::OneInSixteen,
        // Nearly every block has a warp that reports, so one that is slower than the others still shows.
        warps if warps >= sms * warps_per_sm / 2 && size.threads() >= 4 * 32 => Reports::OneInFour,
        // More fences than this would slow the kernel and each other.
        warps if warps <= 4 * sms && size.blocks() <= sms => Reports::AllWithFence,
        _ => Reports::All,
    }
}

/// A kernel ends with a memory fence after its last warp, which is up to half of a short one's time. It differs with the
/// GPU and the context's state, so the twins of small launches time one.
#[derive(Default)]
pub struct FenceTimes(VecDeque<u64>);

impl FenceTimes {
    pub fn note(&mut self, nanos: u64) {
        if nanos <= MAX_FENCE {
            self.0.truncate(FENCES_KEPT - 1);
            self.0.push_front(nanos);
        }
    }

    /// In nanoseconds. It is a median since other work or a cold cache slows some.
    pub fn median(&self) -> u64 {
        let mut sorted = Vec::from(self.0.clone());
        sorted.sort_unstable();
        sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(USUAL_FENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_slow_fences_do_not_count_and_old_ones_are_forgotten() {
        let mut fences = FenceTimes::default();
        fences.note(MAX_FENCE + 1);
        assert_eq!(fences.median(), USUAL_FENCE);
        [900, 288].into_iter().for_each(|nanos| fences.note(nanos));
        assert_eq!(fences.median(), 288);
        (0..100).for_each(|turn| fences.note(if turn % 3 == 0 { 800 } else { 544 }));
        assert_eq!(fences.median(), 544);
        (0..8).for_each(|_| fences.note(256));
        assert_eq!(fences.median(), 256);
    }
}
