//! How `--json` and `--html` replace their files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::WORK;
use crate::support::*;

fn is_report(text: &str) -> bool {
    serde_json::from_str::<serde_json::Value>(text).is_ok_and(|report| report["schema"] == 1)
}

#[test]
fn a_report_that_does_not_fit_leaves_the_earlier_one_whole() {
    let sandbox = Sandbox::new();
    let names = ["out/report.html", "out/report.json"];
    names.iter().for_each(|name| sandbox.file(name, "earlier"));
    let mut run = sandbox.warpmeter("run --html out/report.html --json out/report.json --");
    let mut run = Running::start(run.arg(fake_job()).args(format!("{WORK} offer pause").split(' ')));
    run.paused();
    // As on a full disk, a write fails part of the way.
    let limit = Rlimit { current: Some(100), maximum: Some(100) };
    prlimit(Pid::from_raw(run.pid() as i32), Resource::Fsize, limit).unwrap();
    let stderr = text(&run.finish().stderr);
    for name in names {
        assert_has(&stderr, &format!("cannot write {name}: File too large"));
        assert_eq!(fs::read_to_string(sandbox.path(name)).unwrap(), "earlier");
    }
    assert_eq!(fs::read_dir(sandbox.path("out")).unwrap().count(), names.len(), "no draft is left");
}

#[test]
fn links_and_permissions_stay() {
    let sandbox = Sandbox::new();
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    sandbox.file("out/kept.json", "earlier");
    fs::set_permissions(sandbox.path("out/kept.json"), Permissions::from_mode(0o604)).unwrap();
    symlink("kept.json", sandbox.path("out/link")).unwrap();
    symlink("new.json", sandbox.path("out/dangling")).unwrap();
    sandbox.file("out/first-name", "earlier ".repeat(10_000));
    fs::hard_link(sandbox.path("out/first-name"), sandbox.path("out/second-name")).unwrap();

    for (given, written) in [("link", "kept.json"), ("dangling", "new.json"), ("first-name", "second-name")] {
        let script = format!("umask 027; exec $0 run --json out/{given} -- true");
        succeed(sandbox.command("sh").args(["-c", &script, WARPMETER]));
        assert!(is_report(&fs::read_to_string(sandbox.path("out").join(written)).unwrap()), "{given}");
    }
    assert!(sandbox.path("out/link").is_symlink() && sandbox.path("out/dangling").is_symlink());
    assert_eq!((mode("out/kept.json"), mode("out/new.json")), (0o604, 0o640));
}

#[test]
fn pipes_and_open_files_are_written_in_place() {
    let sandbox = Sandbox::new();
    let scripts = [
        "mkfifo pipe; cat pipe & $0 run --json pipe -- true; wait; test -p pipe",
        "exec 3<>file; $0 run --json /dev/fd/3 -- true; cat <&3",
    ];
    for script in scripts {
        assert!(is_report(&stdout_of(sandbox.command("sh").args(["-c", script, WARPMETER]))), "{script}");
    }
}
