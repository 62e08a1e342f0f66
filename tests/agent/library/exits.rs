//! The library's thread neither holds up a program's end nor crashes it.

use super::rig::*;
use crate::support::*;

/// The fake's compilation never ends, and it aborts if it runs on after its exit handler. A program that waits for it
/// is killed after a minute.
fn end_during_compilation(way: &str, compiler: &str) -> Option<i32> {
    let program = host(&format!("linked end_during_compilation {way}")).with("FAKE_PTX_BUSY", compiler);
    let outcome = program.measure("--budget 100");
    assert_eq!(outcome.stdout, "ending\n", "{compiler}: {}", outcome.stderr);
    outcome.status.code()
}

#[test]
fn exit_does_not_wait_for_a_compilation() {
    for compiler in ["sleeping", "computing", "allocating"] {
        assert_eq!(end_during_compilation("exit", compiler), Some(3), "{compiler}");
    }
}

#[test]
fn exit_handlers_get_a_mutex_that_the_compiler_holds() {
    assert_eq!(end_during_compilation("exit", "locking"), Some(3));
}

#[test]
fn the_last_threads_end_does_not_wait_for_a_compilation() {
    assert_eq!(end_during_compilation("pthread_exit", "computing"), Some(0));
}

#[test]
fn a_process_ends_with_the_programs_last_thread() {
    for (first, launches) in [("main", 4), ("later", 3), ("child", 3)] {
        let outcome = host(&format!("linked main_thread_ends_first {first}")).launches(COUNTS, &[("add", launches)]);
        assert_eq!(outcome.status.code(), Some(0));
        assert_has(&outcome.stdout, "the last thread ends\nexit handler, with SIGTERM blocked: 0\n");
        assert_like(outcome.kernel("add"), counts(launches));
    }
}
