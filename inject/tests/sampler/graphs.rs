//! How a graph's time is shared among its kernels.

use super::super::{Bounds, Dice, Part, SHORTEST, Shares, pick_whole};

const CHAIN: Bounds = Bounds { serial: true, pure: true };

fn twinned(nodes: f64, time: f64) -> Part {
    Part { nodes, time: Some(time), is_twinned: true }
}

fn other(nodes: f64, time: Option<f64>) -> Part {
    Part { nodes, time, is_twinned: false }
}

fn total(whole: f64, bounds: Bounds, parts: &[Part]) -> f64 {
    let shares = Shares::new(whole, bounds, parts);
    let time = |it: &Part| it.time.filter(|_| it.is_twinned).map_or(shares.of(it), |time| time * shares.twinned);
    parts.iter().map(|it| it.nodes * time(it)).sum()
}

#[test]
fn a_chains_kernels_add_up_to_its_time() {
    for seed in 0..1000 {
        let mut throws = (0..).map(|index| Dice::of(seed).throw(index).fraction());
        let mut between = |low: f64, high: f64| low * (high / low).powf(throws.next().unwrap());
        let (own, theirs) = (between(2e-6, 1e-3), between(4e-6, 1e-3));
        let guess = (seed % 2 == 0).then(|| theirs * between(0.5, 2.0));
        let (parts, whole) = ([twinned(3.0, own), other(5.0, guess)], 3.0 * own + 5.0 * theirs);
        assert!((total(whole, CHAIN, &parts) / whole - 1.0).abs() < 1e-9, "seed {seed}");
    }
}

#[test]
fn a_kernel_that_has_grown_takes_the_blame() {
    let parts = [twinned(1.0, 100e-6), other(1.0, Some(100e-6))];
    let shares = Shares::new(1000e-6, CHAIN, &parts);
    assert!(shares.twinned < 1.04 && shares.of(&parts[1]) > 890e-6, "{shares:?}");
}

#[test]
fn a_small_kernel_does_not_take_the_error_of_a_large_one() {
    let parts = [twinned(1.0, 1000e-6), other(1.0, Some(5e-6))];
    assert!((5e-6..5.2e-6).contains(&Shares::new(1025e-6, CHAIN, &parts).of(&parts[1])));
}

#[test]
fn branches_may_overlap_and_copies_may_take_any_time() {
    let parts = [other(2.0, Some(1.0))];
    let (branched, copying) = (Bounds { serial: false, ..CHAIN }, Bounds { pure: false, ..CHAIN });
    assert_eq!([1.0, 4.0].map(|whole| total(whole, branched, &parts)), [2.0, 4.0]);
    assert_eq!([1.0, 4.0].map(|whole| total(whole, copying, &parts)), [1.0, 2.0]);
    assert_eq!(total(0.0, CHAIN, &[other(1.0, None)]), SHORTEST);
}

#[test]
fn timing_a_whole_graph_costs_little_and_stands_for_all_its_launches() {
    for time in [0.0, 20e-6, 500e-6, 0.1] {
        let picks = (1..=400_000).filter_map(|launch| pick_whole(launch, time, 0.01, Dice::COMMON.throw(launch), 0.0));
        let (count, weight) = picks.fold((0.0, 0.0), |(count, weight), pick| (count + 1.0, weight + pick.weight));
        assert!(count * 15e-6 / (4e5 * time.max(10e-6)) < 0.001 && (weight / 4e5 - 1.0).abs() < 0.3, "{time}: {count}");
    }
}
