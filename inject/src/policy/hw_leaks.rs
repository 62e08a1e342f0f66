//! Tells the windows of hardware counters that another process's work has leaked into.
//!
//! The driver switches the counters with the context, so other processes normally stay out of a window. Where several
//! contend for the counters and one keeps resetting its context, they get into many windows, and into several in a row.
//!
//! So each window also counts the blocks that the GPU started. Any that the host did not launch are a *surplus*. A
//! program with conditional graphs or device-side launches has a surplus of its own, in one window after another. So a
//! window with a surplus is kept only if the previous one had one too, and no other process has held the counters since.
//! Leaks are erratic, so the two must also be similar, unless the program is known to have such graphs.

/// A launch has fewer than this many times the blocks of its shape.
const MAX_ROUNDING: f64 = 1.125;
/// Two windows are similar if their ratios of started to launched blocks are within this factor.
const SIMILAR: f64 = 1.25;

/// For the windows of one device.
#[derive(Debug, Default)]
pub struct LeakFilter {
    /// The previous window's ratio, if it had a surplus.
    previous_ratio: Option<f64>,
}

impl LeakFilter {
    /// Whether to keep a window in which the GPU `started` so many blocks, and the host `launched` so many.
    pub fn accepts(&mut self, started: f64, launched: f64, has_opaque_graphs: bool) -> bool {
        let ratio = Some(started / launched.max(1.0)).filter(|ratio| *ratio > MAX_ROUNDING);
        match (ratio, std::mem::replace(&mut self.previous_ratio, ratio)) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(ratio), Some(previous)) => has_opaque_graphs || ratio.max(previous) <= SIMILAR * ratio.min(previous),
        }
    }

    /// Another process holds the counters.
    pub fn note_contention(&mut self) {
        self.previous_ratio = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepted<const N: usize>(ratios: [f64; N]) -> [bool; N] {
        let mut filter = LeakFilter::default();
        ratios.map(|ratio| filter.accepts(1e6 * ratio, 1e6, false))
    }

    #[test]
    fn a_surplus_is_kept_only_after_a_similar_one() {
        assert_eq!(accepted([1.0, 1.1, 0.9]), [true; 3]);
        assert_eq!(accepted([3.0, 3.2, 2.9]), [false, true, true]);
        assert_eq!(accepted([3.0, 1.0, 3.0]), [false, true, false]);
        // The first two are leaks that an H200 gave in a row.
        assert_eq!(accepted([2.62, 7.79, 2.62]), [false; 3]);
    }

    #[test]
    fn that_of_conditional_graphs_may_vary() {
        let mut filter = LeakFilter::default();
        assert_eq!([200.0, 900.0, 300.0].map(|started| filter.accepts(started, 0.0, true)), [false, true, true]);
    }

    #[test]
    fn similar_ones_prove_nothing_under_contention() {
        let mut filter = LeakFilter::default();
        assert!(!filter.accepts(300.0, 100.0, true));
        filter.note_contention();
        assert!(!filter.accepts(300.0, 100.0, true));
        assert!(filter.accepts(100.0, 100.0, true));
    }
}
