//! What a timing twin is asked to report, and the end of a kernel, which neither it nor events see.

use std::collections::VecDeque;

use warpmeter_sass::results::Reports;

use crate::cuda::Size;
use crate::registry::Gpu;

/// In nanoseconds: about midway between the quickest and the slowest seen on Hopper, and the most that is believed.
pub const USUAL_FENCE: u64 = 410;
const SLOWEST_FENCE: u64 = 1000;
/// How many of the latest fences are remembered.
const REMEMBERED: usize = 15;

/// Reports queue for their SM's record, so a launch with more warps has fewer of them report.
pub fn reports(size: &Size, gpu: &Gpu) -> Reports {
    let (sms, warps_per_sm) = (u64::from(gpu.sms), u64::from(gpu.warps_per_sm));
    match size.warps() {
        warps if warps >= 8 * sms * warps_per_sm => Reports::OneInSixteen,
        // Hardly any block goes unheard, so one that is slower than the others still shows.
        warps if warps >= sms * warps_per_sm / 2 && size.threads() >= 4 * 32 => Reports::OneInFour,
        // More fences than this would slow the kernel and each other.
        warps if warps <= 4 * sms && size.blocks() <= sms => Reports::AllWithFence,
        _ => Reports::All,
    }
}

/// A kernel ends with a fence after its last warp, which is up to half of a short one's time.
/// It differs with the GPU and the context's state, so the twins of small launches time one.
#[derive(Default)]
pub struct Fences(VecDeque<u64>);

impl Fences {
    pub fn note(&mut self, nanos: u64) {
        if nanos <= SLOWEST_FENCE {
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front(nanos);
        }
    }

    /// Their median, since other work or a cold cache slows some.
    pub fn nanos(&self) -> u64 {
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
        let mut fences = Fences::default();
        fences.note(SLOWEST_FENCE + 1);
        assert_eq!(fences.nanos(), USUAL_FENCE);
        [900, 288].into_iter().for_each(|nanos| fences.note(nanos));
        assert_eq!(fences.nanos(), 288);
        (0..100).for_each(|turn| fences.note(if turn % 3 == 0 { 800 } else { 544 }));
        assert_eq!(fences.nanos(), 544);
        (0..8).for_each(|_| fences.note(256));
        assert_eq!(fences.nanos(), 256);
    }
}
