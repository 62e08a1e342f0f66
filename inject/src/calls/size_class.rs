//! Tells apart the launches of one kernel that do different amounts of work with the same grid.
//!
//! A persistent kernel has one block for each SM whatever the size of its product. If all its launches formed one shape,
//! their times would vary so much that samples could not give their sum.

use super::Work;

/// The same for calls whose multiply-adds are within about a half of each other. The default is for any other launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SizeClass(u8);

impl SizeClass {
    pub const BITS: u32 = 7;

    /// The low bits of the number's exponent, and the first of its fraction.
    #[inline(always)]
    pub fn of(work: &Work) -> Self {
        const FIRST_FRACTION_BIT: u32 = f64::MANTISSA_DIGITS - 2;
        Self((work.multiply_adds.to_bits() >> FIRST_FRACTION_BIT) as u8 & ((1 << Self::BITS) - 1))
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::CounterRng;

    #[test]
    fn sizes_of_one_class_are_within_a_half_of_each_other() {
        let class = |multiply_adds| SizeClass::of(&Work { multiply_adds, ..Work::default() });
        let size = |index| (CounterRng::keyed(1).draw(index).fraction() * 60.0).exp2();
        let pairs = (0..100_000).map(|index| (size(2 * index), size(2 * index + 1)));
        let ratios = Vec::from_iter(pairs.filter(|(a, b)| class(*a) == class(*b)).map(|(a, b)| a.max(b) / a.min(b)));
        assert!(ratios.len() > 500 && ratios.iter().all(|ratio| *ratio < 1.5), "{ratios:?}");
    }
}
