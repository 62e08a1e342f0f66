//! Seeded programs of threads, streams, GPUs, events, copies, host functions, captures, graph updates and forks.
//!
//! `WARPMETER_TEST_SEEDS=100` runs that many.

use super::rig::*;

/// The program's kinds of blocked work, which the seeds take in turn.
const BLOCKERS: u64 = 6;
const AT_ONCE: usize = 3;

#[test]
fn generated_programs_give_the_same_results_and_no_call_is_held_up() {
    let seeds = std::env::var("WARPMETER_TEST_SEEDS").map_or(2 * BLOCKERS, |count| count.parse().unwrap());
    let check = |seed: u64| {
        let gpus = if (seed / BLOCKERS).is_multiple_of(2) { "90" } else { "90,90" };
        let outcome = host(&format!("linked generated {seed}")).with("FAKE_CUDA_GPUS", gpus).unharmed(SAMPLING);
        assert!(outcome.status.success() && !outcome.stdout.contains("held up"), "{seed}: {}", outcome.stdout);
        assert_ne!(outcome.roles(), ["original"], "{seed} ran no twin");
        assert_eq!(outcome.processes()[0]["launches"], outcome.launched.len(), "{seed}");
    };
    for some in Vec::from_iter(0..seeds).chunks(AT_ONCE) {
        std::thread::scope(|scope| some.iter().for_each(|seed| _ = scope.spawn(|| check(*seed))));
    }
}
