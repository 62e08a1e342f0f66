//! Another preloaded library, before ours and after it.

use serde_json::json;

use super::built::built;
use super::rig::*;
use crate::preload::library_of;
use crate::support::*;

/// Checks that the other library sees each launch once, and gives the processes that an agent saw.
fn beside(other: &str, ours_first: bool, program: &str) -> serde_json::Value {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let mut libraries = [built(other), library_of(&mut sandbox.warpmeter("env"))];
    libraries.rotate_left(ours_first.into());
    let mut command = host(program).with("WARPMETER_EXACT", "counts").preloaded(&sandbox);
    let output = succeed(command.env("LD_PRELOAD", std::env::join_paths(libraries).unwrap()));
    assert_eq!((text(&output.stdout), text(&output.stderr)), ("interposed\n".repeat(3) + "sum 1536\n", String::new()));
    sandbox.snapshot()["processes"].take()
}

#[test]
fn one_that_wraps_an_export() {
    for ours_first in [true, false] {
        for program in ["linked launch_times 3", "unlinked by_dlsym default"] {
            assert_like(&beside("liblaunch-interposer.so", ours_first, program), json!([counts(3)]));
        }
    }
}

#[test]
fn one_that_wraps_an_export_while_a_constructor_waits() {
    for ours_first in [true, false] {
        let regions = beside("liblaunch-interposer.so", ours_first, "linked constructor_waits_for_a_thread first");
        assert_like(&regions, json!([{ "launches": 3 }]));
    }
}

#[test]
fn one_that_hooks_dlsym_after_ours() {
    for program in ["unlinked by_dlsym local", "unlinked by_dlsym default"] {
        assert_like(&beside("libdlsym-interposer.so", true, program), json!([counts(3)]));
    }
}

/// It goes past our `dlsym`, so the launches are not seen. `run` and `env` put ours first for that reason.
#[test]
fn one_that_hooks_dlsym_before_ours() {
    assert_like(&beside("libdlsym-interposer.so", false, "unlinked by_dlsym local"), json!([]));
}

/// The library has an unwinder of its own.
#[test]
fn one_that_makes_a_hook_panic() {
    let sandbox = Sandbox::new();
    let libraries = [library_of(&mut sandbox.warpmeter("env")), built("libbroken-clock.so")];
    let mut command = host("linked launch_times 3").preloaded(&sandbox);
    let output = succeed(command.env("LD_PRELOAD", std::env::join_paths(libraries).unwrap()));
    assert_eq!(text(&output.stdout), "sum 1536\n");
    assert_has(&text(&output.stderr), "turned off in this process by a fault of its own");
}
