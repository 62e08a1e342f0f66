//! Properties of the estimates and the counters of FLOPs, on seeded random launches.

use fastrand::Rng;
use warpmeter::accounting::accumulator::Accumulator;
use warpmeter::accounting::estimate::ShapeSamples;
use warpmeter::accounting::flops::{Calls, estimate};
use warpmeter::model::cumulative::{Sum, Sums};
use warpmeter::model::peaks::Peaks;
use warpmeter_proto::{
    CallTotals, Counts, Element, FlopType, Flops, Operation, OperationKind, PerCounter, Samples, Shape, Weighting,
};

use super::BF16_PEAK;
use crate::support::is_near;

const BF16: FlopType = FlopType::TensorBf16;

fn shape(blocks: u64, threads: u32) -> ShapeSamples {
    let shape = Shape { kernel: 0, blocks, threads, ..Shape::default() };
    ShapeSamples::new(shape)
}

fn launch(observed: &mut ShapeSamples, flops: Flops, sampled: bool) {
    observed.launches += 1;
    if sampled {
        observed.samples.add_counts(Counts::default(), Some(flops));
    }
}

fn calls(launches: u64, flops: f64) -> Calls {
    let operation = Operation {
        kind: OperationKind::Gemm,
        element: Element::Bf16,
        flop_type: BF16,
        is_upper_bound: false,
        sizes: [0; Operation::MAX_SIZES],
        unaligned_size: None,
    };
    Calls { operation, totals: CallTotals { launches, flops, bytes: 0.0 } }
}

fn seeded(cases: u64) -> impl Iterator<Item = Rng> {
    (0..cases).map(Rng::with_seed)
}

#[test]
fn totals_and_counters_are_exact_when_every_launch_is_sampled() {
    let peaks = Peaks::of("NVIDIA H200", 132);
    for mut random in seeded(100) {
        let (mut shapes, mut truth) = ([shape(1, 32), shape(900, 0)], Flops::default());
        let (mut accumulator, mut sums) = (Accumulator::default(), Sums::default());
        for _ in 0..40 {
            // Together they pass 2^64.
            let flops = Flops::of(BF16, random.f64() * 1e19) + Flops::of(FlopType::Fp32, random.f64() * 1e6);
            launch(&mut shapes[random.usize(..2)], flops, true);
            truth = truth + flops;
            if random.bool() {
                sums += accumulator.advance(&shapes, None, peaks.as_ref());
            }
        }
        sums += accumulator.advance(&shapes, None, peaks.as_ref());
        assert_eq!(sums[Sum::Flops(FlopType::Fp64)], None);
        for kind in [BF16, FlopType::Fp32] {
            assert!(is_near(estimate(&shapes).unwrap()[kind], truth[kind]));
            assert!(is_near(sums[Sum::Flops(kind)].unwrap(), truth[kind]));
        }
        assert!(is_near(sums[Sum::TensorTime].unwrap(), truth[BF16] / BF16_PEAK));
    }
}

#[test]
fn a_sample_of_launches_gives_an_unbiased_total() {
    let ratios = seeded(400).map(|mut random| {
        let (mut shapes, mut truth) = ([shape(10, 64), shape(70, 128), shape(3, 32)], 0.0);
        for index in 0..200 {
            let at = random.usize(..3);
            let amount = (shapes[at].shape.blocks * u64::from(shapes[at].shape.threads)) as f64 * (0.5 + random.f64());
            // The last shape is never sampled.
            launch(&mut shapes[at], Flops::of(BF16, amount), at < 2 && index % 5 == 0);
            truth += amount;
        }
        estimate(&shapes).unwrap().total() / truth
    });
    let mean = ratios.sum::<f64>() / 400.0;
    assert!((mean - 1.0).abs() < 0.01, "{mean}");
}

#[test]
fn the_counter_of_covered_time_leaves_out_the_shapes_of_unknown_calls() {
    let mut shapes = [95, 5].map(|launches| ShapeSamples { launches, ..shape(1, 1) });
    shapes[1].shape.is_outside_calls = true;
    shapes[0].samples.add_time(1000, None);
    shapes[1].samples.add_time(171_000, None);
    let sums = Accumulator::default().advance(&shapes, Some(&calls(95, 1e9)), None);
    assert!(is_near(sums.flops_coverage(0).unwrap(), 0.1), "{sums:?}");
}

#[test]
fn a_twin_that_cannot_count_them_leaves_them_unknown() {
    let mut shapes = [ShapeSamples { launches: 5, ..shape(1, 1) }];
    shapes[0].samples.add_counts(Counts::default(), None);
    shapes[0].samples.add_time(1000, None);
    let sums = Accumulator::default().advance(&shapes, None, Peaks::of("NVIDIA H200", 132).as_ref());
    assert_eq!((estimate(&shapes), sums.flops(), sums[Sum::TensorTime]), (None, None, None));
    assert_eq!((sums.coverage(0), sums.flops_coverage(0)), (Some(1.0), Some(0.0)));
}

#[test]
fn counters_follow_the_recent_mean_and_a_rate_leaves_out_the_backlog() {
    let (mut shapes, mut accumulator) = ([ShapeSamples { launches: 90, ..shape(1, 1) }], Accumulator::default());
    accumulator.advance(&shapes, None, None);
    shapes[0].launches = 99;
    launch(&mut shapes[0], Flops::of(BF16, 1000.0), true);
    let caught_up = accumulator.advance(&shapes, None, None);
    assert_eq!((caught_up.flops(), caught_up[Sum::TimelyFlops]), (Some(1e5), Some(1e4)));

    shapes[0].samples.counts_weighting = Some(Weighting { represented: 100.0, recent: PerCounter::default() });
    shapes[0].samples.recent_flops[BF16 as usize] = 7.0;
    shapes[0].launches += 10;
    assert_eq!(accumulator.advance(&shapes, None, None).flops(), Some(70.0));
}

#[test]
fn calls_are_added_once_however_they_lag_and_never_cover_more_than_the_time() {
    for mut random in seeded(200) {
        let (mut shapes, mut accumulator, mut sums) = ([shape(1, 1)], Accumulator::default(), Sums::default());
        let (timed_from, mut made) = (random.u32(..10), 0);
        for step in 0..30 {
            if step == timed_from {
                shapes[0].samples.add_time(1000, None);
            }
            shapes[0].launches += random.u64(..50);
            made = random.u64(made..=shapes[0].launches);
            let known = (made > 0).then(|| calls(made, 1e18 * made as f64));
            let added = accumulator.advance(&shapes, known.as_ref(), None);
            assert!(added[Sum::FlopsCoveredTime] <= added[Sum::Time], "{added:?}");
            sums += added;
        }
        assert!(is_near(sums.flops().unwrap(), 1e18 * made as f64));
        assert!(sums[Sum::FlopsCoveredTime].unwrap() <= made as f64 * 1.000001e-6);
    }
}

#[test]
fn calls_cover_launches_that_were_timed_later() {
    let (mut shapes, mut accumulator) = ([ShapeSamples { launches: 40, ..shape(1, 1) }], Accumulator::default());
    let mut sums = accumulator.advance(&shapes, Some(&calls(30, 3.0)), None);
    shapes[0].samples.add_time(1000, None);
    sums += accumulator.advance(&shapes, Some(&calls(30, 3.0)), None);
    assert!(is_near(sums.flops_coverage(0).unwrap(), 0.75));
}

#[test]
fn calls_that_appear_late_repeat_nothing_of_the_twins() {
    let (mut shapes, mut accumulator) = ([ShapeSamples { launches: 9, ..shape(1, 1) }], Accumulator::default());
    launch(&mut shapes[0], Flops::of(BF16, 110.0), true);
    assert_eq!(accumulator.advance(&shapes, None, None).flops(), Some(1100.0));
    shapes[0].launches = 20;
    assert_eq!(accumulator.advance(&shapes, Some(&calls(20, 2000.0)), None).flops(), Some(1000.0));
}

#[test]
fn hostile_values_give_finite_figures_and_rising_counters() {
    let peaks = Peaks::of("NVIDIA H200 MIG 1g.18gb", 1);
    for mut random in seeded(500) {
        let mut accumulator = Accumulator::default();
        for _ in 0..4 {
            let mut wild = || [0, 1, 2, random.u64(..), u64::MAX][random.usize(..5)];
            let mut hostile = || {
                let mut observed = ShapeSamples { launches: wild(), ..shape(wild(), wild() as u32) };
                let weighting = Weighting { represented: 1.0, recent: PerCounter::default() };
                observed.samples = Samples {
                    counted: wild(),
                    flops: (wild() > 0).then(|| Flops::from_fn(|_| wild() as f64 * 5e10)),
                    recent_flops: std::array::from_fn(|_| wild() as f32),
                    counts_weighting: (wild() > 1).then_some(weighting),
                    timed: wild(),
                    nanos: wild(),
                    ..Samples::default()
                };
                observed
            };
            let shapes = [hostile(), hostile()];
            let known = (wild() > 2).then(|| calls(wild(), wild() as f64 * 5e10));
            let added = accumulator.advance(&shapes, known.as_ref(), peaks.as_ref());
            let rates = added.flop_period(1e-9).rates();
            assert!([rates.tensor_utilization, rates.flops_coverage].into_iter().flatten().all(|share| share <= 1.0));
            let figures = format!("{:?} {added:?} {rates:?}", estimate(&shapes));
            assert!(["NaN", "inf", "(-", " -"].iter().all(|bad| !figures.contains(bad)), "{figures}");
        }
    }
}
