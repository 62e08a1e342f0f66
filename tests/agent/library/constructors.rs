//! The library adds no wait for the loader's lock, which another thread's `dlopen` holds through all its constructors.

use super::rig::*;

#[test]
fn a_constructor_can_wait_for_a_thread_that_uses_the_gpu() {
    for (variant, launches) in [("first", 3), ("later", 4), ("unloaded", 3)] {
        host(&format!("linked constructor_waits_for_a_thread {variant}")).launches(COUNTS, &[("add_too", launches)]);
    }
}

#[test]
fn a_constructor_can_use_the_gpu_while_another_thread_starts_to() {
    for variant in ["at_once", "after_a_failure"] {
        let line = format!("linked constructor_and_thread_load_the_first_modules {variant}");
        host(&line).launches(COUNTS, &[("add", 2)]);
    }
}
