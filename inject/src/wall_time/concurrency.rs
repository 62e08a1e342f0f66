//! How many threads give the GPU work at the same time.
//!
//! Eight threads that each lose 1% of their time to the hooks make the program 1% slower, not 8%. But threads that take
//! turns, as PyTorch's forward and backward passes do, add up. So what counts is how many are launching at once.

/// The weight that a reading keeps after each later one.
const DECAY: f64 = 15.0 / 16.0;
/// The weight of the assumption that threads do not overlap. The mean returns to that when few readings find any thread.
const PRIOR: f64 = 0.25;

/// The size-biased mean of the readings: how many threads a launch finds in the driver, with its own.
#[derive(Default)]
pub struct Concurrency {
    sum: f64,
    squares: f64,
}

impl Concurrency {
    /// So many threads were in a launch at a random moment.
    pub fn note(&mut self, threads: usize) {
        let threads = threads as f64;
        (self.sum, self.squares) = (DECAY * self.sum + threads, DECAY * self.squares + threads * threads);
    }

    pub fn mean(&self) -> f64 {
        (self.squares + PRIOR) / (self.sum + PRIOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_of(readings: &[usize]) -> f64 {
        let mut concurrency = Concurrency::default();
        readings.iter().cycle().take(200).for_each(|threads| concurrency.note(*threads));
        concurrency.mean()
    }

    #[test]
    fn only_threads_that_overlap_count_and_short_pauses_do_not() {
        assert_eq!([mean_of(&[0]), mean_of(&[1, 0, 0, 1])], [1.0, 1.0]);
        assert!((7.9..=8.0).contains(&mean_of(&[8, 0, 0])));
        assert!((5.0..7.0).contains(&mean_of(&[4, 7, 6, 5])));
    }

    #[test]
    fn a_phase_with_many_threads_is_forgotten_though_later_launches_are_seldom_seen() {
        let mut readings = [0; 200];
        readings[..50].fill(8);
        readings[120] = 1;
        assert!(mean_of(&readings) < 1.3, "{}", mean_of(&readings));
    }
}
