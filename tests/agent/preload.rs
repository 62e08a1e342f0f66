//! `env`, and the library's copy on disk.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::*;

/// A shell that has taken `warpmeter env`'s lines twice, and then runs `script`.
fn shell(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("sh");
    let line = format!("set -e; for i in 1 2; do lines=$(\"$0\" env); eval \"$lines\"; done; {script}");
    command.args(["-c", &line, WARPMETER]);
    command
}

pub fn library_of(command: &mut Command) -> PathBuf {
    let lines = stdout_of(command);
    lines.lines().next().unwrap().strip_prefix("export LD_PRELOAD=").unwrap().into()
}

#[test]
fn the_library_loads_without_a_word() {
    let sandbox = Sandbox::new();
    let output = succeed(&mut shell(&sandbox, "cat /proc/self/maps"));
    assert_has(&text(&output.stdout), library_of(&mut sandbox.warpmeter("env")).to_str().unwrap());
    assert_eq!(text(&output.stderr), "");
    assert_has(&stdout_of(&mut sandbox.warpmeter("run -- cat /proc/self/maps")), "/libwarpmeter.so");
}

#[test]
fn earlier_values_are_kept_and_ours_appear_once() {
    let sandbox = Sandbox::new();
    let library = library_of(&mut sandbox.warpmeter("env"));
    fs::copy(&library, sandbox.path("libwarpmeter.so")).unwrap();
    let mut command = shell(&sandbox, r#"printf '%s\n' "$LD_PRELOAD" "$ASAN_OPTIONS""#);
    command.env("LD_PRELOAD", "libm.so.6 ./libwarpmeter.so:libdl.so.2").env("ASAN_OPTIONS", "log_path='a $b\n`c`\"");
    let wanted =
        format!("{}:libm.so.6:libdl.so.2\nlog_path='a $b\n`c`\":verify_asan_link_order=0\n", library.display());
    assert_eq!(stdout_of(&mut command), wanted);
}

#[test]
fn only_its_owner_can_change_it_whatever_the_umask() {
    for umask in ["000", "077"] {
        let sandbox = Sandbox::new();
        let library = library_of(sandbox.command("sh").args(["-c", &format!("umask {umask}; \"$0\" env"), WARPMETER]));
        let modes: Vec<_> = library.ancestors().take(3).map(|path| path.metadata().unwrap().mode() & 0o7777).collect();
        assert_eq!(modes, [0o555, 0o755, 0o755]);
    }
}

#[test]
fn a_sound_copy_is_left_alone_and_any_other_replaced() {
    let sandbox = Sandbox::new();
    let library = library_of(&mut sandbox.warpmeter("env"));
    let (bytes, inode) = (fs::read(&library).unwrap(), library.metadata().unwrap().ino());
    assert_eq!(library_of(&mut sandbox.warpmeter("env")).metadata().unwrap().ino(), inode);

    let outside = sandbox.path("outside");
    fs::write(&outside, &bytes).unwrap();
    let harms: [&dyn Fn(); 3] =
        [&|| fs::write(&library, &bytes[..100]).unwrap(), &|| symlink(&outside, &library).unwrap(), &|| {
            fs::write(&library, &bytes).unwrap();
            fs::set_permissions(&library, fs::Permissions::from_mode(0o666)).unwrap();
        }];
    for harm in harms {
        fs::remove_file(&library).unwrap();
        harm();
        assert_eq!(library_of(&mut sandbox.warpmeter("env")), library);
        assert_eq!(library.symlink_metadata().unwrap().mode(), libc::S_IFREG | 0o555);
        assert!(fs::read(&library).unwrap() == bytes);
    }
}

#[test]
fn an_unused_build_gives_up_its_space_and_keeps_its_path() {
    let sandbox = Sandbox::new();
    let library = library_of(&mut sandbox.warpmeter("env"));
    let last_used = |library: &PathBuf, days: u64| {
        let time = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        fs::File::open(library.parent().unwrap()).unwrap().set_modified(time).unwrap();
    };
    let build = |folder: &str, days, processor: Option<u8>| {
        let path = library.ancestors().nth(2).unwrap().join(folder).join("libwarpmeter.so");
        let mut bytes = [fs::read(&library).unwrap(), folder.into()].concat();
        bytes[18] = processor.unwrap_or(bytes[18]);
        fs::create_dir(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        last_used(&path, days);
        path
    };
    let [unused, running] = ["000000000000000a", "000000000000000b"].map(|folder| build(folder, 31, None));
    let others =
        [build("000000000000000c", 29, None), build("000000000000000d", 31, Some(243)), build("my-copy", 31, None)];
    let mut job = Running::start(sandbox.command("sh").args(["-c", "echo; read line"]).env("LD_PRELOAD", &running));
    job.line();
    let is_linked = |path: &PathBuf| path.metadata().unwrap().ino() == library.metadata().unwrap().ino();

    last_used(&library, 31);
    succeed(&mut sandbox.warpmeter("env"));
    assert!(is_linked(&unused), "the test needs a local file system, on a host that exports none");
    assert!(!is_linked(&running) && !others.iter().any(is_linked));
    assert_eq!(fs::read_dir(unused.parent().unwrap()).unwrap().count(), 1);
    let output = succeed(sandbox.command("cat").arg("/proc/self/maps").env("LD_PRELOAD", &unused));
    assert_has(&text(&output.stdout), unused.to_str().unwrap());
    assert_eq!(text(&output.stderr), "");
    // Other builds will see that this one is in use.
    let marked = library.parent().unwrap().metadata().unwrap().modified().unwrap();
    assert!(marked > SystemTime::now() - Duration::from_secs(24 * 3600));

    job.type_in("\n");
    job.finish();
    last_used(&running, 31);
    succeed(&mut sandbox.warpmeter("env"));
    assert!(is_linked(&running));
}

#[test]
fn an_unfit_home_is_passed_over() {
    let sandbox = Sandbox::new();
    let (open, with_file) = (sandbox.folder("open", 0o777), sandbox.folder("file", 0o755));
    fs::write(with_file.join(".local"), "").unwrap();
    let linked = sandbox.folder("linked", 0o755);
    symlink(sandbox.folder("open/inner", 0o755), linked.join(".local")).unwrap();
    let odd = ["a b", "a:b", "$LIB"].map(|name| sandbox.folder(name, 0o755));
    for home in [open, with_file, linked, "".into(), "relative".into(), sandbox.path("missing")].iter().chain(&odd) {
        let library = library_of(sandbox.warpmeter("env").env("HOME", home));
        assert!(library.starts_with(sandbox.path("tmp")), "{library:?} for {home:?}");
    }
    assert!(library_of(sandbox.warpmeter("env").env_remove("HOME")).starts_with(sandbox.path("tmp")));
}

#[test]
fn a_named_copy_is_checked_and_used() {
    let sandbox = Sandbox::new();
    let library = library_of(&mut sandbox.warpmeter("env"));
    for name in ["shared.so", "a:b.so"] {
        fs::copy(&library, sandbox.path(name)).unwrap();
    }
    fs::write(sandbox.path("notes"), "text").unwrap();
    assert_eq!(library_of(&mut sandbox.warpmeter("env --library shared.so")), sandbox.path("shared.so"));
    assert_has(&stdout_of(&mut sandbox.warpmeter("run --library shared.so -- cat /proc/self/maps")), "/shared.so");
    refuse(&mut sandbox.warpmeter("env --library a:b.so"), 1, "LD_PRELOAD cannot hold");
    refuse(&mut sandbox.warpmeter("env --library notes"), 1, "notes is not a shared library");
}

#[test]
fn docker_gets_mounts_and_none_of_the_hosts_own_preloads() {
    let sandbox = Sandbox::new();
    let (library, host) = (library_of(&mut sandbox.warpmeter("env")), sandbox.folder("host", 0o755));
    let user = sandbox.folder("user", 0o700);
    let mut command = sandbox.warpmeter("env --docker");
    command.env("LD_PRELOAD", "libm.so.6").env("WARPMETER_USER_SOCKET", user.join("u.sock"));
    let wanted = format!(
        "--volume {}:/opt/warpmeter/libwarpmeter.so:ro --volume {}:/opt/warpmeter/host:ro \
         --volume {}:/opt/warpmeter/user:ro --env LD_PRELOAD=/opt/warpmeter/libwarpmeter.so \
         --env ASAN_OPTIONS=verify_asan_link_order=0 --env WARPMETER_SOCKET=/opt/warpmeter/host/agent.sock \
         --env WARPMETER_USER_SOCKET=/opt/warpmeter/user/u.sock --env WARPMETER_SOCKET_OPTIONAL=1\n",
        library.display(),
        host.display(),
        user.display()
    );
    assert_eq!(stdout_of(&mut command), wanted);
}

#[test]
fn snapshots_find_a_job_of_that_shell_without_an_agent() {
    let sandbox = Sandbox::new();
    // The job offers again whenever it is told to, as the library does by itself.
    let steps = format!("{} pause{}", crate::WORK, " offer=WARPMETER_USER_SOCKET pause".repeat(2));
    let mut job = Running::start(&mut shell(&sandbox, &format!("exec $FAKE_JOB {steps}")));
    let pid = job.paused();
    for _ in 0..2 {
        job.type_in("\n");
        let wanted = serde_json::json!({"processes": [{"pid": pid, "running": true, "warp_instructions": 1000}]});
        eventually("a snapshot shows the job", || is_like(&sandbox.snapshot(), &wanted).then_some(()));
        job.paused();
    }
}
