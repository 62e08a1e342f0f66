//! Statistical tests that a partial twin's choice of blocks behaves as independent Bernoulli
//! trials.

use warpmeter_sass::results;

use crate::block_model::is_probed;

/// How many standard deviations `hits` lies from what independent draws give.
fn z_score(hits: usize, draws: usize, chance: f64) -> f64 {
    (hits as f64 - draws as f64 * chance) / (draws as f64 * chance * (1.0 - chance)).sqrt()
}

/// Checks the mean, the variance and the largest value against a standard normal distribution.
#[track_caller]
fn assert_normal(z_scores: &[f64]) {
    let count = z_scores.len() as f64;
    let [mean, variance] = [1, 2].map(|power| z_scores.iter().map(|it| it.powi(power)).sum::<f64>() / count);
    let worst = z_scores.iter().fold(0.0, |worst, it| it.abs().max(worst));
    let is_normal = mean.abs() < 4.5 / count.sqrt() && (variance - 1.0).abs() < 4.5 * (2.0 / count).sqrt();
    assert!(is_normal && worst < 5.5, "mean {mean}, variance {variance}, worst {worst}");
}

fn random_share(random: &mut fastrand::Rng) -> f64 {
    [0.02, 0.1, 0.5, 0.9][random.usize(..4)]
}

fn random_block(random: &mut fastrand::Rng) -> [u32; 3] {
    [31, 16, 16].map(|bits| random.u32(..1 << bits) >> random.u32(..=bits))
}

#[test]
fn each_block_has_the_same_chance_even_with_salts_that_count_up() {
    let mut random = fastrand::Rng::with_seed(1);
    let corners = [[0; 3], [1, 0, 0], [0, 1, 0], [0, 0, 1], [i32::MAX as u32, 65534, 65534]];
    let blocks: Vec<_> = corners.into_iter().chain((0..300).map(|_| random_block(&mut random))).collect();
    let of_block = |block| {
        let share = random_share(&mut random);
        z_score((0..4000).filter(|salt| is_probed(block, share, *salt)).count(), 4000, share)
    };
    assert_normal(&Vec::from_iter(blocks.into_iter().map(of_block)));
}

#[test]
fn no_stride_is_favoured() {
    const STEPS: u32 = 2048;
    let mut random = fastrand::Rng::with_seed(2);
    let strides = (0..=20).map(|bits| 1 << bits).chain([3, 7, 31, 132, 264, 1000, 65535, 65537]);
    let steps = strides.flat_map(|it| [[it, 0, 0], [0, it, 0], [0, 0, it], [it, it, 0], [it, 0, it], [it; 3]]);
    for step in steps.filter(|[_, y, z]| y.max(z) * (STEPS - 1) < 1 << 16) {
        let trial = |_| {
            let (share, salt) = (random_share(&mut random), random.u32(..));
            let hits = (0..STEPS).filter(|n| is_probed(step.map(|it| it * n), share, salt)).count();
            z_score(hits, STEPS as usize, share)
        };
        assert_normal(&Vec::from_iter((0..60).map(trial)));
    }
}

#[test]
fn any_shape_of_grid_gets_its_share() {
    let mut random = fastrand::Rng::with_seed(3);
    for [x, y, z] in [[4096, 1, 1], [1, 4096, 1], [1, 1, 4096], [64, 64, 1], [1, 64, 64], [16, 16, 16], [3, 700, 2]] {
        let trial = |salt| {
            let (share, blocks) = (random_share(&mut random), x * y * z);
            let hits = (0..blocks).filter(|n| is_probed([n % x, n / x % y, n / x / y], share, salt)).count();
            z_score(hits, blocks as usize, share)
        };
        assert_normal(&Vec::from_iter((0..200).map(trial)));
    }
}

#[test]
fn blocks_that_differ_in_one_bit_are_chosen_independently() {
    let mut random = fastrand::Rng::with_seed(4);
    let bits = [31, 16, 16].into_iter().enumerate().flat_map(|(axis, bits)| (0..bits).map(move |bit| (axis, bit)));
    let of_bit = |(axis, bit): (usize, u32)| {
        let both = (0..20_000).filter(|_| {
            let (block, salt) = (random_block(&mut random), random.u32(..));
            let mut other = block;
            other[axis] ^= 1 << bit;
            is_probed(block, 0.25, salt) && is_probed(other, 0.25, salt)
        });
        z_score(both.count(), 20_000, 0.25 * 0.25)
    };
    assert_normal(&Vec::from_iter(bits.map(of_bit)));
}

#[test]
fn the_next_salt_makes_another_choice() {
    let of_salt = |salt: u32| {
        let shift = salt % 3;
        let both = (1..=4000)
            .filter(|x| is_probed([*x, 0, 0], 0.25, salt) && is_probed([x + shift - 1, 0, 0], 0.25, salt + 1));
        z_score(both.count(), 4000, 0.25 * 0.25)
    };
    assert_normal(&Vec::from_iter((0..300).map(of_salt)));
}

#[test]
fn a_share_out_of_range_means_all_or_next_to_none() {
    let limit = |share| results::partial_argument(0, share, 7)[1] as u32;
    assert_eq!([1.0, 1.5, f64::INFINITY].map(limit), [u32::MAX; 3]);
    assert_eq!([0.0, -1.0, f64::NAN].map(limit), [0; 3]);
    assert_eq!(limit(0.5), u32::MAX / 2);
}
