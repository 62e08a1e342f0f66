//! Finds the commonest size among a kernel's calls in constant memory, by the Space-Saving algorithm.

const CANDIDATES: usize = 4;

#[derive(Clone, Copy, Default)]
struct Candidate {
    key: u64,
    count: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Commonest {
    candidates: [Candidate; CANDIDATES],
    /// The last one that [`Self::note`] has named.
    leader: Candidate,
}

impl Commonest {
    /// Counts a call, and says whether its size is the new leader. That takes twice the count of the old one, so the
    /// leader changes at most 64 times.
    #[inline(always)]
    pub fn note(&mut self, key: u64) -> bool {
        let index = self.candidates.iter().position(|it| it.key == key).unwrap_or_else(|| self.rarest());
        let slot = &mut self.candidates[index % CANDIDATES];
        *slot = Candidate { key, count: slot.count + 1 };
        let is_new = key != self.leader.key && slot.count > 2 * self.leader.count;
        if is_new || key == self.leader.key {
            self.leader = *slot;
        }
        is_new
    }

    #[cold]
    fn rarest(&self) -> usize {
        (0..CANDIDATES).min_by_key(|index| self.candidates[*index].count).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::CounterRng;

    #[test]
    fn a_size_that_most_calls_have_leads_in_the_end_and_leaders_change_seldom() {
        for seed in 0..20_u64 {
            let (mut commonest, mut leaders, rng) = (Commonest::default(), Vec::new(), CounterRng::keyed(seed));
            for call in 0..20_000 {
                let is_rare = call < 100 || rng.draw(call).is_within(u64::MAX / 4);
                let key = if is_rare { 100 + call % (seed * 50 + 1) } else { 7 };
                if commonest.note(key) {
                    leaders.push(key);
                }
            }
            assert!(leaders.len() < 12 && leaders.last() == Some(&7), "{seed}: {leaders:?}");
        }
    }
}
