//! The policy on simulated jobs, in a time of their own. Each seed gives other draws and another clock.

mod graphs;
mod hw_counters;
mod job;

use job::{Job, Kernel};

use super::{
    CounterRng, GraphDraw, Grid, History, KernelHistory, MAX_SAMPLE_COST, Measure, NodeDemand, RankSync, TokenBucket,
};

const SEEDS: std::ops::Range<u64> = 0..100;

fn kernels(count: usize, time: f64) -> Vec<Kernel> {
    (0..count).map(|index| Kernel::lasting(time * (0.5 + index as f64 / count as f64))).collect()
}

/// Checks that the stated errors are about as large as the true ones, or larger. Gives the mean true one.
#[track_caller]
fn errors_are_covered(jobs: impl Iterator<Item = Job>) -> f64 {
    let errors = Vec::from_iter(jobs.flat_map(|job| [Measure::Counts, Measure::Time].map(|it| job.error(it))));
    let missed = errors.iter().filter(|(error, stated)| error.abs() > 2.0 * stated).count();
    assert!(missed * 8 <= errors.len(), "{errors:.3?}");
    errors.iter().map(|(error, _)| error).sum::<f64>() / errors.len() as f64
}

#[test]
fn the_budget_is_used_and_kept_whatever_the_kernels() {
    let slow = |kernel: Kernel| Kernel { slowdown: 100.0, ..kernel };
    let jobs =
        [kernels(5, 8e-6), kernels(200, 50e-6), kernels(30, 2e-3), kernels(1, 0.1), vec![slow(Kernel::lasting(2e-4))]];
    for (seed, kernels) in (0..).zip(jobs) {
        let mut job = Job::new(seed, &kernels);
        job.run(10.0);
        let before = job.cost;
        job.run(60.0);
        let share = (job.cost - before) / 60.0;
        assert!((0.002..0.01).contains(&share), "job {seed} spent {share}");
    }
}

#[test]
fn the_time_before_the_first_launch_is_not_spent_on_the_first_kernel() {
    let cost = |wait| {
        let cost_of = |seed| {
            let mut job = Job::new(seed, &kernels(1, 10e-6));
            job.now += wait;
            job.after(1.0).cost
        };
        (0..20).map(cost_of).sum::<f64>()
    };
    assert!(cost(0.4) < 1.3 * cost(0.0), "{} after a wait, and {} without", cost(0.4), cost(0.0));
}

#[test]
fn few_launches_take_the_slow_path_however_many_shapes_there_are() {
    for (shapes, budget, max_per_second) in [(1, 0.01, 250), (3000, 0.01, 600), (1, 0.0, 100), (3000, 0.0, 100)] {
        let mut job = Job::new(0, &kernels(shapes, 25e-6)).with_budget(budget).after(5.0);
        let before = job.slow_launches();
        job.run(20.0);
        let per_second = (job.slow_launches() - before) / 20;
        assert!(per_second < max_per_second, "{shapes} shapes and a budget of {budget}: {per_second}");
    }
}

#[test]
fn a_kernel_whose_launches_are_alike_is_not_given_the_whole_budget() {
    let job = Job::new(0, &kernels(1, 20e-6)).after(30.0);
    assert!((0.0003..0.002).contains(&(job.cost / 30.0)), "{}", job.cost);
}

#[test]
fn timings_without_credit_are_limited_but_never_for_a_long_kernel() {
    let (grid, mut bucket) = (Grid { blocks: 1, resident: 100 }, TokenBucket::new(0.0));
    bucket.set_rate(0.0, 0.01, false);
    let mut timed = |kernel: &KernelHistory| {
        let is_allowed = History::new(grid, true, kernel.clone(), 0).force_timing(&mut bucket);
        if is_allowed {
            bucket.spend(0.0, 30e-6);
        }
        is_allowed
    };
    let [short, long] = [2e-6, 0.1].map(|seconds| {
        let kernel = KernelHistory::default();
        History::new(grid, true, kernel.clone(), 0).note_value(Measure::Time, seconds);
        kernel
    });
    let of_one_kernel = (0..10_000).filter(|_| timed(&short)).count();
    let of_new_kernels = (0..10_000).filter(|_| timed(&KernelHistory::default())).count();
    assert!((500..1500).contains(&of_one_kernel) && (500..1500).contains(&of_new_kernels));
    assert!(timed(&long) && !timed(&short));
}

#[test]
fn thousands_of_new_shapes_keep_neither_counts_from_arriving_nor_the_budget_from_holding() {
    let mut job = Job::new(0, &kernels(3000, 4e-6)).after(5.0);
    let counted = |job: &Job| (0..3000).filter(|shape| job.samples(*shape).counted > 0).count();
    let (cost, before) = (job.cost, counted(&job));
    job.run(10.0);
    assert!(counted(&job) > before + 50, "{before}, and then {}", counted(&job));
    assert!(job.cost - cost < 0.01 * 10.0, "{}", job.cost - cost);
}

#[test]
fn a_lull_earns_nothing() {
    let mut job = Job::new(0, &kernels(5, 100e-6));
    for _ in 0..20 {
        job.run(2.0);
        job.now += 60.0;
    }
    assert!(job.cost < 0.01 * 40.0, "{}", job.cost);
}

#[test]
fn totals_of_a_steady_job_are_close() {
    for seed in SEEDS {
        let mut job = Job::new(seed, &kernels(40, 300e-6));
        job.run(30.0);
        for measure in [Measure::Counts, Measure::Time] {
            assert!(job.error(measure).0.abs() < 0.03, "{seed}: {:?}", job.error(measure));
        }
    }
}

#[test]
fn early_launches_do_not_outweigh_later_ones() {
    let growing = Kernel { work: |launch| 0.1 + launch as f64 / 20_000.0, ..Kernel::lasting(100e-6) };
    let bias = errors_are_covered(SEEDS.map(|seed| Job::new(seed, &[growing; 3]).after(30.0)));
    assert!(bias.abs() < 0.03, "{bias}");
}

#[test]
fn no_period_fools_it() {
    let works: [fn(u64) -> f64; 4] = [
        |launch| if launch % 2 == 0 { 0.2 } else { 1.8 },
        |launch| if launch % 64 == 0 { 20.0 } else { 0.7 },
        // This one repeats as often as the sync slots do.
        |launch| if launch % 2500 < 1250 { 0.2 } else { 1.8 },
        |launch| 0.1 + (launch % 20_000) as f64 / 10_000.0,
    ];
    for work in works {
        let bias = errors_are_covered(
            SEEDS.map(|seed| Job::new(seed, &[Kernel { work, ..Kernel::lasting(2e-4) }]).after(30.0)),
        );
        assert!(bias.abs() < 0.04, "{bias}");
    }
}

#[test]
fn samples_go_where_launches_differ_and_take_long() {
    let varying = Kernel { work: |launch| if launch % 3 == 0 { 2.6 } else { 0.2 }, ..Kernel::lasting(200e-6) };
    let job = Job::new(0, &[varying, Kernel::lasting(200e-6), Kernel::lasting(10e-6)]).after(60.0);
    let [varying, long, short] = [0, 1, 2].map(|kernel| job.samples(kernel).timed);
    assert!(varying > 3 * long && long > 3 * short && short > 0, "{varying} {long} {short}");
}

/// It is like a short run of training in PyTorch, whose twins take long to load.
#[test]
fn the_kernels_that_matter_are_counted_soon_though_the_hooks_take_the_whole_budget() {
    let kernels = [kernels(16, 150e-6), kernels(20, 15e-6), kernels(60, 3e-6)].concat();
    let kernels = Vec::from_iter(kernels.into_iter().map(|kernel| Kernel { load_cost: 1.5e-3, ..kernel }));
    for seed in 0..10 {
        let mut job = Job::new(seed, &kernels).after_spending(0.035);
        job.run_with_hooks(6.0, 0.012);
        let counted = (0..16).filter(|kernel| job.samples(*kernel).counted > 0).count();
        assert!(counted >= 15, "{seed}: {counted} of the 16 long ones");
    }
}

#[test]
fn the_kernels_that_matter_are_counted_in_ten_seconds() {
    for seed in SEEDS {
        let kernels = [kernels(10, 3e-3), kernels(40, 300e-6), kernels(150, 10e-6)].concat();
        let job = Job::new(seed, &kernels).after(10.0);
        let time = |counted: u64| -> f64 {
            (0..kernels.len()).filter(|it| job.samples(*it).counted >= counted).map(|it| kernels[it].time).sum()
        };
        assert!(time(1) > 0.9 * time(0), "{seed}: {}", time(1) / time(0));
    }
}

/// What eight ranks lose in a minute, if each step takes as long as it does in the slowest.
fn lost_in_lock_step(rank: impl Fn(u64) -> Job) -> f64 {
    let mut ranks = Vec::from_iter((0..8).map(rank));
    let (start, mut work) = (ranks[0].now, 0.0);
    ranks.iter_mut().for_each(|rank| rank.now = start);
    while work < 70.0 {
        work += ranks.iter_mut().map(Job::step).fold(0.0, f64::max);
        let barrier = ranks.iter().map(|rank| rank.now).fold(0.0, f64::max);
        ranks.iter_mut().for_each(|rank| rank.now = barrier);
    }
    (ranks[0].now - start) / work - 1.0
}

#[test]
fn the_budget_holds_for_ranks_in_lock_step() {
    for kernels in [kernels(40, 30e-6), kernels(20, 1e-3), kernels(2, 10e-3)] {
        let alike = lost_in_lock_step(|_| Job::new(1, &kernels));
        assert!(alike < 0.01, "{alike}");
    }
    for kernels in [kernels(40, 30e-6), kernels(100, 100e-6)] {
        let warmed_apart = lost_in_lock_step(|rank| Job::new(1, &kernels).after(rank as f64));
        let unlike = lost_in_lock_step(|rank| Job::new(rank, &kernels).after(1.0));
        assert!(warmed_apart < 0.01 && unlike < 0.01, "{warmed_apart} {unlike}");
    }
}

#[test]
fn the_budget_holds_for_ranks_that_launch_apart_and_meet_after_every_kernel() {
    let kernels = kernels(20, 500e-6);
    let mut ranks = Vec::from_iter((0..8).map(|_| Job::new(1, &kernels)));
    for (rank, job) in ranks.iter_mut().enumerate() {
        (job.now, job.rank_sync) = (job.now + 0.03 * rank as f64, RankSync::OnGpu);
    }
    let (mut work, mut lost) = (0.0, 0.0);
    for kernel in (0..kernels.len()).cycle().take(140_000) {
        let launched = Vec::from_iter(ranks.iter_mut().map(|rank| rank.launch(kernel)));
        (work, lost) = (work + launched[0].0, lost + launched.iter().map(|it| it.1).fold(0.0, f64::max));
    }
    assert!(lost / work < 0.01, "{}", lost / work);
}

#[test]
fn a_twin_is_tried_once_before_its_cost_is_trusted() {
    let (grid, slowdown) = (Grid { blocks: 1, resident: 100 }, KernelHistory::default());
    let [mut history, mut other_shape] = [(); 2].map(|()| History::new(grid, true, slowdown.clone(), 0));
    assert_eq!(history.reserve_share(Measure::Counts), None);
    history.note_value(Measure::Time, 1e-3);
    other_shape.note_value(Measure::Time, 2e-3);
    assert!(history.reserve_share(Measure::Counts).is_some() && other_shape.cost(Measure::Counts) < MAX_SAMPLE_COST);

    history.note_start(Measure::Counts, true, 0.0);
    assert_eq!([history.reserve_share(Measure::Counts), other_shape.reserve_share(Measure::Counts)], [None; 2]);
    history.note_lost_counts();
    assert!(history.reserve_share(Measure::Counts).is_some());

    history.note_start(Measure::Counts, true, 0.0);
    history.note_cost(history.counting_cost(), 0.08, false);
    assert!(history.reserve_share(Measure::Counts).is_some() && other_shape.cost(Measure::Counts) > MAX_SAMPLE_COST);
}

#[test]
fn a_graphs_jitter_makes_no_twin_free_and_bars_no_other_shape() {
    for added in [0.0, 1.0] {
        let (grid, slowdown) = (Grid { blocks: 1, resident: 100 }, KernelHistory::default());
        let [mut history, mut other_shape] = [(); 2].map(|()| History::new(grid, true, slowdown.clone(), 0));
        history.note_value(Measure::Time, 1e-3);
        other_shape.note_value(Measure::Time, 1e-2);
        history.note_start(Measure::Counts, true, 0.0);
        history.note_cost(history.counting_cost(), added, true);
        assert!([history, other_shape].iter().all(|it| (1e-4..MAX_SAMPLE_COST).contains(&it.counting_cost().seconds)));
    }
}

#[test]
fn first_samples_do_not_hide_how_a_job_began() {
    let growing = Kernel { work: |launch| 0.1 + launch as f64 / 1000.0, ..Kernel::lasting(100e-6) };
    let bias = errors_are_covered(SEEDS.map(|seed| Job::new(seed, &[growing; 100]).after(30.0)));
    assert!(bias.abs() < 0.05, "{bias}");
}

#[test]
fn a_pause_neither_earns_nor_owes() {
    let mut bucket = TokenBucket::new(0.0);
    bucket.set_rate(0.0, 0.5, true);
    bucket.spend(0.1, 0.1);
    bucket.set_rate(0.2, 0.5, false);
    assert!(bucket.allows(0.0));
    bucket.spend(0.2, 0.06);
    bucket.set_rate(0.2, 0.5, true);
    bucket.set_rate(0.4, 0.5, false);
    assert!(!bucket.allows(0.0));
}

#[test]
fn what_a_larger_budget_has_saved_is_not_spent_under_a_smaller_one() {
    let can_go_on = |spent, new_share| {
        let mut bucket = TokenBucket::new(0.0);
        bucket.set_rate(0.0, 0.5, false);
        bucket.spend(0.0, spent);
        bucket.note_work(0.0, 10.0);
        bucket.set_rate(10.0, new_share, false);
        bucket.begin_forced_timing();
        bucket.spend(10.0, 1e-3);
        [bucket.allows(1.0), bucket.allows(0.0), bucket.allows_forced_timing(false)]
    };
    assert_eq!(can_go_on(0.2, 0.001), [true, false, false]);
    assert_eq!([can_go_on(0.2, 0.5), can_go_on(0.0, 0.001)], [[true; 3]; 2]);
}

#[test]
fn only_long_launches_are_counted_in_part() {
    let cost = |time, blocks| {
        let mut history = History::new(Grid { blocks, resident: 1000 }, true, KernelHistory::default(), 0);
        history.note_value(Measure::Time, time);
        history.counting_cost()
    };
    assert_eq!([cost(1e-4, 1_000_000), cost(0.01, 500), cost(1.0, 1)].map(|cost| cost.partial), [None; 3]);
    assert!(cost(0.05, 100_000).seconds < 0.005 && cost(0.05, 500).seconds < MAX_SAMPLE_COST);
}

#[test]
fn few_launches_of_a_graph_are_slowed_much() {
    let greedy = [
        NodeDemand { nodes: 50, share: Some(0.01), cost: 40e-6 },
        NodeDemand { nodes: 3, share: Some(0.001), cost: 80e-6 },
    ];
    for (time, launches) in [(500e-6, 8_000_000), (5e-3, 1_000_000), (50e-3, 1_000_000)] {
        let (mut slowed, mut represented) = (Vec::new(), [0.0; 2]);
        for launch in 0..launches {
            let draw = CounterRng::COMMON.draw(launch);
            let graph_draw = GraphDraw::new(launch + 1, time, true, draw, launch as f64 * time, RankSync::OnHost);
            let mut cost = 0.0;
            let is_timed = graph_draw.is_selected() && draw.measure() == Measure::Time;
            let allotments = if is_timed { graph_draw.allot(&greedy) } else { Vec::new() };
            for (shape, allotment) in allotments.into_iter().enumerate() {
                let Some((chance, selection)) = allotment else { continue };
                let rng = CounterRng::keyed((draw, shape));
                let selected =
                    (0..greedy[shape].nodes).filter(|node| rng.draw(*node as u64).is_below(chance)).count() as f64;
                cost += selected * greedy[shape].cost;
                represented[shape] += selected * selection.weight / greedy[shape].nodes as f64 / launches as f64;
            }
            slowed.push(cost / time);
        }
        // Only one of the two measures was played.
        let share_over = |limit| 2.0 * slowed.iter().filter(|it| **it > limit).count() as f64 / launches as f64;
        assert!(
            share_over(0.03) < 0.005 && share_over(0.08) < 0.0005,
            "{time}: {} {}",
            share_over(0.03),
            share_over(0.08)
        );
        assert!((0.9..1.1).contains(&represented[0]) && represented[1] > 0.0, "{time}: {represented:?}");
    }
}

#[test]
fn no_debt_stops_sampling_for_more_than_a_minute() {
    let mut bucket = TokenBucket::new(0.0);
    bucket.set_rate(0.0, 0.01, false);
    bucket.spend(0.0, 3600.0);
    assert!(!bucket.allows(1.0));
    (1..=240).for_each(|quarter| bucket.note_work(f64::from(quarter) / 4.0, 0.25));
    assert!(bucket.allows(0.0));
}
