//! Programs under `ulimit -v` and `ulimit -d`.

use super::rig::*;
use crate::support::*;

const LIMITS: [&str; 2] = ["addresses", "data"];

#[test]
fn with_little_headroom_the_library_takes_none_of_it_and_says_so_once() {
    for limit in LIMITS {
        for moment in ["before", "after"] {
            let outcome = host(&format!("linked allocate_under_limit {limit} 300 {moment} 2")).unharmed(COUNTS);
            assert_eq!(outcome.stdout, "sum 1536\nallocated: 1\n");
            assert_eq!(outcome.stderr.matches("turned off in this process: `ulimit -v` or `-d` leaves it").count(), 1);
            assert_eq!((outcome.roles(), outcome.processes()), (vec!["original"], &[][..]));
        }
    }
}

#[test]
fn with_ample_headroom_it_works() {
    for limit in LIMITS {
        host(&format!("linked allocate_under_limit {limit} 3000 before 2500")).is_measured(&[("add", 3)]);
    }
}

#[test]
fn when_the_program_has_used_up_its_memory_the_library_turns_itself_off() {
    for limit in LIMITS {
        let outcome = host(&format!("linked exhaust_memory {limit}")).unharmed(COUNTS);
        assert_eq!(outcome.stdout, "sum 1536\nstill running\n");
        assert_has(&outcome.stderr, "turned off in this process: it has run out of memory");
    }
}
