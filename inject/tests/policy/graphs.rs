//! How a graph's time is shared among its kernels.

use super::super::{CounterRng, GraphBounds, GroupTime, MIN_KERNEL_TIME, TimeSplit, select_whole_graph};

const CHAIN: GraphBounds = GraphBounds { is_serial: true, waits_only_for_kernels: true };

fn twinned(nodes: f64, time: f64) -> GroupTime {
    GroupTime { nodes, time: Some(time), is_from_twin: true }
}

fn other(nodes: f64, time: Option<f64>) -> GroupTime {
    GroupTime { nodes, time, is_from_twin: false }
}

fn total(whole: f64, bounds: GraphBounds, groups: &[GroupTime]) -> f64 {
    let split = TimeSplit::new(whole, bounds, groups);
    let time = |it: &GroupTime| match it.time {
        Some(time) if it.is_from_twin => time * split.twin_factor,
        _ => split.time_of(it),
    };
    groups.iter().map(|it| it.nodes * time(it)).sum()
}

#[test]
fn a_chains_kernels_add_up_to_its_time() {
    for seed in 0..1000 {
        let mut draws = (0..).map(|index| CounterRng::keyed(seed).draw(index).fraction());
        let mut between = |low: f64, high: f64| low * (high / low).powf(draws.next().unwrap());
        let (own, theirs) = (between(2e-6, 1e-3), between(4e-6, 1e-3));
        let guess = if seed % 2 == 0 { Some(theirs * between(0.5, 2.0)) } else { None };
        let (groups, whole) = ([twinned(3.0, own), other(5.0, guess)], 3.0 * own + 5.0 * theirs);
        assert!((total(whole, CHAIN, &groups) / whole - 1.0).abs() < 1e-9, "seed {seed}");
    }
}

#[test]
fn a_kernel_that_has_grown_takes_the_blame() {
    let groups = [twinned(1.0, 100e-6), other(1.0, Some(100e-6))];
    let split = TimeSplit::new(1000e-6, CHAIN, &groups);
    assert!(split.twin_factor < 1.04 && split.time_of(&groups[1]) > 890e-6, "{split:?}");
}

#[test]
fn a_small_kernel_does_not_take_the_error_of_a_large_one() {
    let groups = [twinned(1.0, 1000e-6), other(1.0, Some(5e-6))];
    assert!((5e-6..5.2e-6).contains(&TimeSplit::new(1025e-6, CHAIN, &groups).time_of(&groups[1])));
}

#[test]
fn branches_may_overlap_and_copies_may_take_any_time() {
    let groups = [other(2.0, Some(1.0))];
    let (branched, copying) =
        (GraphBounds { is_serial: false, ..CHAIN }, GraphBounds { waits_only_for_kernels: false, ..CHAIN });
    assert_eq!([1.0, 4.0].map(|whole| total(whole, branched, &groups)), [2.0, 4.0]);
    assert_eq!([1.0, 4.0].map(|whole| total(whole, copying, &groups)), [1.0, 2.0]);
    assert_eq!(total(0.0, CHAIN, &[other(1.0, None)]), MIN_KERNEL_TIME);
}

#[test]
fn timing_a_whole_graph_costs_little_and_stands_for_all_its_launches() {
    for time in [0.0, 20e-6, 500e-6, 0.1] {
        let selections = (1..=400_000)
            .filter_map(|launch| select_whole_graph(launch, time, 0.01, CounterRng::COMMON.draw(launch), 0.0));
        let (count, weight) =
            selections.fold((0.0, 0.0), |(count, weight), selection| (count + 1.0, weight + selection.weight));
        assert!(count * 15e-6 / (4e5 * time.max(10e-6)) < 0.001 && (weight / 4e5 - 1.0).abs() < 0.3, "{time}: {count}");
    }
}
