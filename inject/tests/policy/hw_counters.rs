//! Windows of hardware counters, on made-up jobs.

use warpmeter_proto::Windows;

use super::super::{CounterRng, HwEstimator, HwReading, HwSchedule};
use super::SEEDS;
use crate::shm::MeanTimes;

const SHARE: f64 = 0.005;

/// The times at which a job with so many launches a second opens windows, with the launch that opens each.
fn openings(start: f64, seconds: f64, rate: f64, cost: f64, skew: f64) -> Vec<(f64, u64)> {
    let (mut schedule, mut opened, mut launch) = (HwSchedule::new(start), Vec::new(), 0);
    while (launch as f64) < seconds * rate {
        let now = start + skew + launch as f64 / rate;
        if schedule.opens(now, CounterRng::keyed(start.to_bits()).draw(launch), 1) {
            opened.push((now - start, launch));
            schedule.note_window(now, SHARE, cost);
        }
        launch = (launch + 1).max(((schedule.due - start - 1.0) * rate) as u64);
    }
    opened
}

fn start_of(seed: u64) -> f64 {
    1.8e9 + CounterRng::keyed(seed).draw(0).fraction() * 1e6
}

#[test]
fn the_first_comes_soon_and_the_rest_keep_to_their_share() {
    for (seed, rate, cost) in
        SEEDS.map(|seed| (seed, [10.0, 2e4][seed as usize % 2], [0.2, 0.31, 1.1][seed as usize % 3]))
    {
        let opened = openings(start_of(seed), 3600.0, rate, cost, 0.0);
        let share = (opened.len() - 2) as f64 * cost / 3600.0;
        assert!(opened[0].0 < 7.0 && (0.4 * SHARE..=SHARE).contains(&share), "{seed}: {share} {opened:?}");
    }
}

#[test]
fn ranks_whose_clocks_differ_open_theirs_at_the_same_launches() {
    let [first, second] =
        [(0.19, 0.0), (0.26, 0.01)].map(|(cost, skew)| openings(start_of(0), 7200.0, 5e3, cost, skew));
    let shared = first.iter().filter(|ours| second.iter().any(|theirs| ours.1 == theirs.1)).count();
    assert!(shared * 10 >= first.len() * 9, "{shared} of {}", first.len());
}

#[test]
fn failures_keep_to_the_share_too() {
    for cost in [0.03, 2.0] {
        let (mut schedule, mut tries) = (HwSchedule::new(0.0), 0.0);
        while schedule.due < 36000.0 {
            schedule.note_failure(schedule.due, SHARE, cost);
            tries += 1.0;
        }
        assert!(tries > 20.0 && tries * cost / 36000.0 <= SHARE, "{tries}");
    }
}

/// Adds a window whose launches take a millisecond each.
fn add(estimator: &mut HwEstimator, now: f64, gpu_time: f64, rate: f64) -> Windows {
    let (launches, times) = (vec![(0, (gpu_time * 1e3) as u64)], |_| MeanTimes { overall: 1e-3, recent: 1e-3 });
    let (warp_instructions, warps, warp_slots) = (gpu_time * rate, 1e6, 4e6);
    estimator.add(
        now,
        &HwReading { launches, length: 2.0, warp_instructions, warps, warp_slots, ..HwReading::default() },
        times,
    );
    estimator.estimate(times).unwrap()
}

#[test]
fn rates_follow_the_shapes_times_so_that_totals_do_not() {
    let mut estimator = HwEstimator::new(0.0);
    add(&mut estimator, 60.0, 2.0, 100.0);
    let revised = estimator.estimate(|_| MeanTimes { overall: 2e-3, recent: 4e-3 }).unwrap();
    assert_eq!((revised.overall.warp_instructions, revised.recent.warp_instructions), (50.0, 25.0));
    assert_eq!(estimator.estimate(|_| MeanTimes { overall: 0.0, recent: 0.0 }), None);
}

#[test]
fn a_window_of_the_start_weighs_little_and_recent_rates_follow_a_change() {
    let mut estimator = HwEstimator::new(0.0);
    assert_eq!(add(&mut estimator, 4.0, 0.5, 900.0).error, None);
    add(&mut estimator, 60.0, 2.0, 100.0);
    let steady = add(&mut estimator, 120.0, 2.0, 100.0);
    assert!(
        (100.0..110.0).contains(&steady.overall.warp_instructions) && steady.overall.occupancy == 0.25,
        "{steady:?}"
    );
    assert_eq!((steady.count, steady.seen_nanos), (3, 4_500_000_000));
    let later =
        (3..100).map(|k| add(&mut estimator, f64::from(k) * 60.0, 2.0, if k < 90 { 100.0 } else { 200.0 })).last();
    assert!(later.is_some_and(|it| it.recent.warp_instructions > 195.0 && it.overall.warp_instructions < 115.0));
}

#[test]
fn the_stated_error_covers_the_truth() {
    let is_covered = |seed: &u64| {
        let (mut estimator, mut now, uniform) =
            (HwEstimator::new(0.0), 0.0, |index| CounterRng::keyed(seed).draw(index).fraction());
        let windows = (0..12).map(|k| {
            now += 120.0 * uniform(3 * k);
            add(&mut estimator, now, 0.1 + uniform(3 * k + 1), 50.0 + 100.0 * uniform(3 * k + 2))
        });
        let last = windows.last().unwrap();
        let (rate, error) = (last.overall.warp_instructions, last.error.unwrap());
        error < 0.25 && (rate - 100.0).abs() <= 2.0 * error * rate
    };
    assert!(SEEDS.filter(is_covered).count() >= 85);
}
