//! A musl program inherits LD_PRELOAD, and must not notice.

use std::process::Command;

use serde_json::json;

use super::built::built;
use super::rig::*;
use crate::preload::library_of;
use crate::support::*;

/// Checks that it does the same with and without our library, which `others` come after.
fn unnoticed(scenario: &str, others: &[&str], status: i32) {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let run = |ours: Option<_>| {
        let libraries = std::env::join_paths(ours.into_iter().chain(others.iter().map(|it| built(it)))).unwrap();
        let mut command = host(&format!("musl {scenario}")).with("WARPMETER_LOG", "1").preloaded(&sandbox);
        let output = command.env("LD_PRELOAD", libraries).output().unwrap();
        (output.status.code(), text(&output.stdout), text(&output.stderr))
    };
    let alone = run(None);
    assert_eq!((alone.0, alone.2.as_str()), (Some(status), ""));
    assert_eq!(run(Some(library_of(&mut sandbox.warpmeter("env")))), alone);
    assert_like(&sandbox.snapshot()["processes"], json!([]));
}

#[test]
fn with_threads_and_forks() {
    unnoticed("threads_and_forks", &[], 3);
}

#[test]
fn with_libraries_that_it_opens() {
    unnoticed("libraries", &[], 0);
}

#[test]
fn with_the_drivers_names() {
    unnoticed("driver", &[], 0);
}

#[test]
fn with_a_layer_that_imitates_glibc() {
    unnoticed("driver", &["libmusl-imitation.so"], 0);
}

#[test]
fn a_job_that_it_starts_is_measured() {
    host("musl start_a_job").is_measured(&[("add", 3)]);
}

/// musl takes these names for its own. Any other would be looked for, and might be there by chance.
#[test]
fn the_library_needs_nothing_but_libc() {
    let sandbox = Sandbox::new();
    let library = library_of(&mut sandbox.warpmeter("env"));
    let listed = stdout_of(Command::new("readelf").arg("--dynamic").arg(library));
    let needed = listed.lines().filter(|line| line.contains("(NEEDED)")).collect::<Vec<_>>();
    let is_libc =
        |line: &&str| ["c", "dl", "m", "pthread", "rt", "util"].iter().any(|it| line.contains(&format!("[lib{it}.")));
    assert!(!needed.is_empty() && needed.iter().all(is_libc), "{listed}");
}
