//! Twins' results, from simulated GPUs whose true figures are known.

use warpmeter_sass::Arch;
use warpmeter_sass::results::{self, Reports, WORDS};

const RECORD: usize = WORDS / 256;

#[test]
fn counts_are_summed_over_sms_unless_one_is_invalid() {
    let mut words = [0; WORDS];
    words[..6].copy_from_slice(&[1, 2, 3, 4, 5, 6]);
    words[131 * RECORD..][..6].copy_from_slice(&[10, 20, 30, 40, 50, u64::MAX]);
    assert_eq!(results::counts(&words), Some([11, 22, 33, 44, 55, u64::MAX]));
    words[77 * RECORD + 6] = 1;
    assert_eq!(results::counts(&words), None);
}

#[test]
fn a_launch_that_reported_nothing_has_no_timing() {
    assert_eq!(results::timing(&[0; WORDS], 100, Reports::All), None);
}

#[test]
fn the_quickest_fence_of_any_sm_is_given() {
    let mut words = [0; WORDS];
    words[..3].copy_from_slice(&[!1000, 1400, 400 | 1 << 38]);
    let fence = |words: &[u64; WORDS]| results::timing(words, 1, Reports::AllWithFence).unwrap().fence;
    assert_eq!(fence(&words), None);
    for (sm, nanos) in [(0, 2000u32), (9, 544), (131, 576)] {
        words[sm * RECORD + 4] = nanos.wrapping_neg().into();
    }
    assert_eq!(fence(&words), Some(544));
}

/// Simulates warp slots that each run warps one after another. Long-lived warps always report, and
/// short-lived ones if the mask selects them.
#[test]
fn a_sample_of_the_warps_gives_the_occupancy_of_all() {
    for seed in 0..80 {
        let mut random = fastrand::Rng::with_seed(seed);
        let reports =
            [Reports::AllWithFence, Reports::All, Reports::OneInFour, Reports::OneInSixteen][seed as usize % 4];
        let (mask, slots, typical) =
            (results::argument(0, reports)[1] & 0xFFFF_FFFF, random.u64(1..5) * 16, random.u64(1500..12_000));
        let (mut words, mut warps, mut resident, mut active, mut last) = (vec![0; WORDS], 0, 0, 0, 0);
        let first = 1 << 60;
        for record in words.chunks_mut(RECORD).take(132) {
            let mut sm_end = first;
            for slot in 0..slots {
                let mut start = first;
                while start < first + 20 * typical {
                    let life = random.u64(typical / 2..typical * 3 / 2);
                    if life >= 8192 || (start ^ slot << 8) & mask == 0 {
                        (record[0], record[1]) = (record[0].max(!start), record[1].max(start + life));
                        record[2 + usize::from(life >= 8192)] += life | 1 << 38;
                    }
                    (warps, resident, sm_end) = (warps + 1, resident + life, sm_end.max(start + life));
                    start += life + random.u64(..typical / 2);
                }
            }
            (active, last) = (active + sm_end - first, last.max(sm_end));
        }
        let timing = results::timing(words[..].try_into().unwrap(), warps, reports).unwrap();
        let errors = [timing.warps / (resident as f64 / active as f64), timing.nanos as f64 / (last - first) as f64]
            .map(|it| (it - 1.0).abs());
        assert!(errors.iter().all(|error| *error < if mask == 0 { 1e-9 } else { 0.05 }), "seed {seed}: {errors:?}");
    }
}

#[test]
fn registers_are_allocated_for_each_scheduler_in_multiples_of_eight() {
    let arch = Arch::of(90).unwrap();
    assert_eq!(
        [64, 48, 36, 32, 12, 9, 8, 1].map(|warps| arch.max_registers_for(warps)),
        [32, 40, 56, 64, 168, 168, 255, 255]
    );
    assert!(Arch::of(70).is_none());
}
