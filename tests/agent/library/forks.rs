//! A forked child inherits no lock that the library holds.

use super::built::built;
use super::rig::*;

/// The library holds its locks long enough there for a fork to meet them each time.
fn with_a_slow_loader(line: &str) -> Host {
    host(line).with("LD_PRELOAD", built("libslow-loader.so"))
}

#[test]
fn a_child_forked_while_an_image_is_read_can_open_libraries() {
    for place in ["mapped", "heap"] {
        with_a_slow_loader(&format!("linked forks_among_first_launches {place}")).launches(COUNTS, &[("add", 10)]);
    }
}

#[test]
fn a_child_forked_while_the_library_starts_is_measured() {
    with_a_slow_loader("linked fork_during_first_call").launches(COUNTS, &[("add", 3)]);
}

#[test]
fn a_fork_in_a_constructor_does_not_wait_for_good() {
    host("linked fork_in_a_constructor").launches(COUNTS, &[("add", 3)]);
}
