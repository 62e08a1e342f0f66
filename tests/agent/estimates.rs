//! Properties of the estimates and of the counters, on seeded random launches.

use fastrand::Rng;
use warpmeter::accounting::accumulator::Accumulator;
use warpmeter::accounting::estimate::{Estimate, ShapeSamples};
use warpmeter::model::cumulative::{Sum, Sums};
use warpmeter::model::ratios::{self, LaunchSplit};
use warpmeter_proto::{Counter, Counts, PerCounter, Samples, Shape, TimeMeans, Weighting};

use crate::support::is_near;

fn shape(blocks: u64, threads: u32) -> ShapeSamples {
    let shape = Shape { kernel: 0, blocks, threads, ..Shape::default() };
    ShapeSamples::new(shape)
}

fn counts(instructions: u64) -> Counts {
    Counts::from_iter([
        (Counter::WarpInstructions, instructions),
        (Counter::ThreadInstructions, instructions * 32),
        (Counter::Sectors, instructions / 2),
        (Counter::IdealSectors, instructions / 5),
        (Counter::Branches, instructions / 7),
        (Counter::DivergentBranches, instructions / 30),
    ])
}

fn launch(observed: &mut ShapeSamples, instructions: u64, sampled: bool) {
    observed.launches += 1;
    if sampled {
        observed.samples.add_counts(counts(instructions), None);
    }
}

fn seeded(cases: u64) -> impl Iterator<Item = Rng> {
    (0..cases).map(Rng::with_seed)
}

#[test]
fn totals_are_exact_when_every_launch_is_sampled() {
    for mut random in seeded(200) {
        let (mut shapes, mut truth) = (vec![shape(1, 32), shape(7, 64), shape(900, 0)], Counts::default());
        for _ in 0..random.usize(1..40) {
            let instructions = random.u64(..1 << 53);
            launch(&mut shapes[random.usize(..3)], instructions, true);
            truth += counts(instructions);
        }
        let estimate = Estimate::of(&shapes);
        assert_eq!((estimate.counts, estimate.totals().warp_instructions_error), (truth.map(Some), Some(0.0)));
    }
}

#[test]
fn work_in_proportion_to_threads_needs_one_sample() {
    for mut random in seeded(200) {
        let mut shapes: Vec<_> = (0..5).map(|_| shape(random.u64(1..5000), random.u32(1..=1024))).collect();
        let mut truth = 0;
        for index in 0..50 {
            let observed = &mut shapes[random.usize(..5)];
            let instructions = 3 * observed.shape.blocks * u64::from(observed.shape.threads);
            launch(observed, instructions, index == 0);
            truth += instructions;
        }
        assert_eq!(Estimate::of(&shapes).totals().counts[Counter::WarpInstructions], Some(truth));
    }
}

#[test]
fn a_kernel_without_samples_is_unknown_and_adds_only_launches() {
    let (mut sampled, unsampled) = (shape(1, 1), ShapeSamples { launches: 9, ..shape(1, 1) });
    launch(&mut sampled, 100, true);
    let unknown = Estimate::of(&[unsampled]);
    assert_eq!(unknown.totals(), warpmeter::model::totals::Totals { launches: 9, ..Default::default() });
    let both = unknown.plus(Estimate::of(&[sampled])).totals();
    assert_eq!((both.launches, both.counts[Counter::WarpInstructions], both.gpu_time_seconds), (10, Some(100), None));
}

#[test]
fn the_stated_error_covers_the_truth_as_often_as_it_should() {
    let deviations = seeded(1000).map(|mut random| {
        let (mut observed, mut truth) = (shape(1, 1), 0);
        for _ in 0..400 {
            let instructions = random.u64(1000..9000);
            launch(&mut observed, instructions, random.u8(..4) == 0);
            truth += instructions;
        }
        let totals = Estimate::of(&[observed]).totals();
        (totals.counts[Counter::WarpInstructions].unwrap() as f64 - truth as f64).abs()
            / totals.warp_instructions_error.unwrap()
    });
    let deviations: Vec<_> = deviations.collect();
    let within = |errors: f64| deviations.iter().filter(|deviation| **deviation <= errors).count();
    assert!(
        (640..=725).contains(&within(1.0)) && (930..=975).contains(&within(2.0)),
        "{} {}",
        within(1.0),
        within(2.0)
    );
}

#[test]
fn occupancy_is_weighted_by_estimated_time() {
    let mut shapes = [ShapeSamples { launches: 30, ..shape(1, 1) }, ShapeSamples { launches: 1, ..shape(2, 1) }];
    shapes[0].samples.add_time(10, Some(0.2));
    shapes[1].samples.add_time(100, Some(1.0));
    assert!(is_near(Estimate::of(&shapes).totals().occupancy.unwrap(), (300.0 * 0.2 + 100.0) / 400.0));
}

#[test]
fn occupancy_is_never_above_the_theoretical_one() {
    let mut observed = ShapeSamples { launches: 3, ..shape(1, 1) };
    observed.shape.theoretical_occupancy = Some(0.5);
    observed.samples.add_time(10, Some(0.52));
    assert_eq!(Estimate::of(&[observed]).totals().occupancy, Some(0.5));
}

#[test]
fn counts_from_a_sample_of_blocks_have_an_error_though_every_launch_was_counted() {
    let mut observed = shape(1000, 32);
    launch(&mut observed, 5000, true);
    observed.samples.block_sampling_variance = 900.0;
    assert_eq!(Estimate::of(&[observed]).totals().warp_instructions_error, Some(30.0));
}

#[test]
fn a_process_has_no_ratio_of_a_sliver_of_its_time() {
    let (mut small, mut large) = (shape(1, 1), ShapeSamples { launches: 1, ..shape(1, 1) });
    launch(&mut small, 3000, true);
    small.samples.add_time(1000, Some(0.5));
    large.samples.add_time(9000, None);
    for (launches, is_given) in [(1, true), (3, false)] {
        let all = Estimate::of(&[small.clone()]).plus(Estimate::of(&[ShapeSamples { launches, ..large.clone() }]));
        let coverage = 1000.0 / all.nanos().unwrap() as f64;
        let totals = all.totals().without_slivers(Some(coverage), all.occupancy_seconds());
        assert_eq!(
            [totals.occupancy, totals.coalescence, totals.branch_divergence].map(|it| it.is_some()),
            [is_given; 3]
        );
    }
}

#[test]
fn a_kernel_with_counts_and_no_time_adds_to_coverage() {
    let split = |with_time, with_only_counts| LaunchSplit { all: 4.0, with_time, with_only_counts };
    assert_eq!(ratios::coverage(0.0, 0.0, split(0.0, 4.0)), Some(1.0));
    assert_eq!(ratios::coverage(0.0, 8.0, split(3.0, 1.0)), Some(0.25));
    assert_eq!(ratios::coverage(0.0, 0.0, split(0.0, 0.0)), None);
}

fn time_means(nanos: f32, occupancy_nanos: f32, occupied_nanos: f32) -> TimeMeans {
    TimeMeans { nanos, occupancy_nanos, occupied_nanos }
}

#[test]
fn counters_follow_the_recent_mean_and_reports_the_whole() {
    let (mut shapes, mut accumulator) = ([shape(1, 1)], Accumulator::default());
    (0..10).for_each(|_| shapes[0].samples.add_time(100, Some(0.25)));
    shapes[0].launches = 1000;
    accumulator.advance(&shapes, None, None);
    shapes[0].samples.time_weighting = Some(Weighting { represented: 1000.0, recent: time_means(400.0, 200.0, 150.0) });
    shapes[0].launches += 10;
    let added = accumulator.advance(&shapes, None, None);
    assert!(is_near(added[Sum::Time].unwrap(), 4e-6) && is_near(added[Sum::OccupiedTime].unwrap(), 3e-6));
    assert_eq!(Estimate::of(&shapes).nanos(), Some(101_000));
}

#[test]
fn launches_for_which_no_sample_stands_are_in_doubt() {
    let error = |represented| {
        let mut observed = ShapeSamples { launches: 10_016, ..shape(1, 1) };
        (0..16).for_each(|_| observed.samples.add_time(1_000_000, None));
        observed.samples.time_weighting = Some(Weighting { represented, recent: time_means(1e6, 0.0, 0.0) });
        Estimate::of(&[observed]).totals().time_sampling_error().unwrap()
    };
    assert_eq!(error(9000.0), 0.0);
    assert!(is_near(error(1000.0), 4.0));
}

#[test]
fn the_timers_bias_is_in_the_error_and_does_not_average_out() {
    let timed = |occupancy| {
        let mut observed = ShapeSamples { launches: 1_000_000, ..shape(1, 1) };
        (0..100).for_each(|_| observed.samples.add_time(2000, occupancy));
        Estimate::of(&[observed])
    };
    let (by_twin, by_events) = (timed(Some(0.5)), timed(None));
    let (parts, both) = ([by_twin.totals(), by_events.totals()], by_twin.plus(by_events).totals());
    let (sum, half) = (warpmeter::model::totals::Totals::sum(parts.iter()), both.part(1_000_000));
    for (totals, bias) in [(&parts[0], 0.3), (&parts[1], 0.6), (&both, 0.9), (&sum, 0.9), (&half, 0.45)] {
        let errors = [totals.gpu_time_seconds_error, totals.gpu_time_seconds_bias];
        assert!(errors.iter().all(|error| is_near(error.unwrap(), bias)), "{totals:?}");
        assert_eq!(totals.time_sampling_error(), Some(0.0));
    }
}

#[test]
fn hostile_values_give_finite_figures_and_rising_counters() {
    for mut random in seeded(2000) {
        let mut accumulator = Accumulator::default();
        for _ in 0..3 {
            let mut wild = || [0, 1, 2, random.u64(..), u64::MAX][random.usize(..5)];
            let mut hostile = || {
                let mut observed = ShapeSamples { launches: wild(), ..shape(wild(), wild() as u32) };
                observed.samples = Samples {
                    flops: None,
                    recent_flops: Default::default(),
                    counted: wild(),
                    counts: Counts::from_fn(|_| wild()),
                    missing: PerCounter::default(),
                    warp_instruction_squares: f64::MAX / wild().max(1) as f64,
                    block_sampling_variance: wild() as f64,
                    timed: wild(),
                    nanos: wild(),
                    nano_squares: wild() as f64,
                    occupancy_nanos: wild(),
                    occupied_nanos: wild() as f64,
                    counts_weighting: (wild() > 1).then(|| Weighting {
                        represented: wild() as f32,
                        recent: PerCounter::from_fn(|_| wild() as f32),
                    }),
                    time_weighting: (wild() > 1).then(|| Weighting {
                        represented: wild() as f32,
                        recent: time_means(wild() as f32, wild() as f32, wild() as f32),
                    }),
                };
                observed
            };
            let shapes = [hostile(), hostile(), hostile()];
            let totals = Estimate::of(&shapes).plus(Estimate::of(&shapes)).totals();
            let ratios = [totals.occupancy, totals.coalescence, totals.branch_divergence];
            assert!(ratios.into_iter().flatten().all(|ratio| (0.0..=1.0).contains(&ratio)), "{totals:?}");
            let figures = format!("{totals:?} {:?}", accumulator.advance(&shapes, None, None));
            assert!(["NaN", "inf", "(-"].iter().all(|bad| !figures.contains(bad)), "{figures}");
        }
    }
}

#[test]
fn counters_match_exact_totals_however_often_they_are_accumulated() {
    for mut random in seeded(200) {
        let (mut shapes, mut accumulator, mut sums) =
            ([shape(1, 1), shape(5, 1)], Accumulator::default(), Sums::default());
        for _ in 0..60 {
            launch(&mut shapes[random.usize(..2)], random.u64(..100_000), true);
            if random.bool() {
                sums += accumulator.advance(&shapes, None, None);
            }
        }
        sums += accumulator.advance(&shapes, None, None);
        let truth = Estimate::of(&shapes).counts.map(Option::unwrap);
        assert_eq!(sums[Sum::Count(Counter::WarpInstructions)], Some(truth[Counter::WarpInstructions] as f64));
        assert_eq!(
            (sums[Sum::Count(Counter::IdealSectors)], sums[Sum::Launches]),
            (Some(truth[Counter::IdealSectors] as f64), Some(60.0))
        );
    }
}

#[test]
fn counters_wait_for_a_first_sample_and_are_never_revised() {
    let (mut shapes, mut accumulator) = ([ShapeSamples { launches: 90, ..shape(1, 1) }], Accumulator::default());
    let waiting = accumulator.advance(&shapes, None, None);
    assert_eq!((waiting[Sum::Launches], waiting[Sum::Count(Counter::WarpInstructions)]), (Some(90.0), None));

    shapes[0].launches = 99;
    launch(&mut shapes[0], 1000, true);
    let caught_up = accumulator.advance(&shapes, None, None);
    assert_eq!(
        (caught_up[Sum::Count(Counter::WarpInstructions)], caught_up[Sum::TimelyInstructions]),
        (Some(1e5), Some(1e4))
    );

    // The estimate of the total halves, and the counter still rises.
    launch(&mut shapes[0], 0, true);
    launch(&mut shapes[0], 0, false);
    assert_eq!(accumulator.advance(&shapes, None, None)[Sum::Count(Counter::WarpInstructions)], Some(500.0));
}

#[test]
fn a_counter_that_the_library_lacks_is_unknown_and_the_others_are_not() {
    let mut shapes = [ShapeSamples { launches: 9, ..shape(1, 1) }];
    launch(&mut shapes[0], 100, true);
    shapes[0].samples.missing[Counter::IdealSectors] = true;
    let (totals, sums) = (Estimate::of(&shapes).totals(), Accumulator::default().advance(&shapes, None, None));
    assert_eq!([Counter::Sectors, Counter::IdealSectors].map(|it| totals.counts[it]), [Some(500), None]);
    assert_eq!([Counter::Sectors, Counter::IdealSectors].map(|it| sums[Sum::Count(it)]), [Some(500.0), None]);
    assert_eq!(totals.coalescence, None);
}
