//! A program under `run` behaves as it does alone.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;
use serde_json::json;

use crate::WORK;
use crate::support::*;

#[test]
fn input_output_and_exit_status_are_the_programs() {
    let sandbox = Sandbox::new();
    let mut run = Running::start(&mut sandbox.run_script("", "read line; echo got $line; echo own >&2; exit 42"));
    run.type_in("this\n");
    assert_eq!(run.line(), "got this");
    let output = run.finish();
    assert_eq!(output.status.code(), Some(42));
    assert!(text(&output.stderr).starts_with("own\nwarpmeter: "));
}

#[test]
fn arguments_pass_as_they_are() {
    let arguments = [&b"\xff\xfe"[..], b"", b"--json", b"--", b"a b"].map(OsStr::from_bytes);
    let output = succeed(Sandbox::new().warpmeter("run printf [%s]").args(arguments));
    assert_eq!(output.stdout, b"[\xff\xfe][][--json][--][a b]");
}

#[test]
fn death_by_a_signal_is_repeated_after_the_report() {
    for number in [libc::SIGKILL, libc::SIGSEGV, libc::SIGINT, libc::SIGPIPE] {
        let sandbox = Sandbox::new();
        let script = format!("ulimit -c 0; $FAKE_JOB {WORK} offer; kill -{number} $$");
        let status = sandbox.run_script("", &script).output().unwrap().status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(number), false));
        assert_like(&sandbox.report()["processes"], json!([{"launches": 10}]));
        assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0, "the socket's folder was left behind");
    }
}

#[test]
fn signals_sent_to_run_reach_the_program() {
    let sandbox = Sandbox::new();
    let mut run = Running::start(&mut sandbox.run_job("", "listen"));
    run.line();
    for (sent, name) in [(Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1"), (Signal::TERM, "TERM")] {
        signal(run.pid(), sent);
        assert_eq!(run.line(), name);
    }
    assert_eq!(run.finish().status.code(), Some(7));
}

/// Runs the listener on a terminal, and returns the terminal and the PID of `run`.
fn on_a_terminal(sandbox: &Sandbox, wrapper: &str) -> (Running, u32) {
    let line = format!("stty -echo; trap : INT; \"$WARPMETER\" run -- {wrapper} \"$FAKE_JOB\" listen; exit");
    // A test that fails may leave `run` stopped, and the terminal open for good.
    let mut script = sandbox.command("timeout");
    script.args(["--kill-after=5", "90", "script"]);
    script.args(["--quiet", "--command", &line, "/dev/null"]).env("WARPMETER", WARPMETER);
    let mut terminal = Running::start(&mut script);
    let run = terminal.paused();
    (terminal, run)
}

#[test]
fn a_terminals_signal_arrives_once() {
    let sandbox = Sandbox::new();
    let (mut terminal, run) = on_a_terminal(&sandbox, "");
    // Two signals that wait together would merge, so `run` sees its copy only after the program has.
    signal(run, Signal::STOP);
    terminal.type_in("\x03");
    assert_eq!(terminal.line(), "INT");
    signal(run, Signal::CONT);
    signal(run, Signal::TERM);
    assert_eq!(terminal.line(), "TERM");
}

#[test]
fn a_terminals_signal_follows_a_program_out_of_the_process_group() {
    let sandbox = Sandbox::new();
    let (mut terminal, run) = on_a_terminal(&sandbox, "setsid");
    terminal.type_in("\x03");
    assert_eq!(terminal.line(), "INT");
    signal(run, Signal::TERM);
    assert_eq!(terminal.line(), "TERM");
}

#[test]
fn the_program_inherits_masks_limits_and_descriptors_unchanged() {
    let sandbox = Sandbox::new();
    let probes = ["grep -E ^Sig(Blk|Ign) /proc/self/status", "grep open /proc/self/limits", "ls /proc/self/fd"];
    for setting in ["", "--ignore-signal=PIPE,CHLD,HUP --block-signal=USR1,TERM"] {
        for probe in probes {
            let [alone, under] = [&[][..], &[WARPMETER, "run", "--"]].map(|run| {
                let mut command = sandbox.command("prlimit");
                command.args(["--nofile=100:", "env"]).args(setting.split_whitespace());
                stdout_of(command.args(run).args(probe.split(' ')))
            });
            assert_eq!(alone, under);
        }
    }
}

#[test]
fn a_bad_command_gives_a_shells_status() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("data"), "").unwrap();
    refuse(&mut sandbox.warpmeter("run -- no-such-program"), 127, "cannot run no-such-program");
    refuse(&mut sandbox.warpmeter("run -- ./data"), 126, "cannot run ./data: Permission denied");
}

#[test]
fn bad_flags_are_named_before_the_program_runs() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--budget 101", 2, "not a percentage from 0 to 100"),
        ("--budget nan", 2, "not a percentage from 0 to 100"),
        ("--exact=fast", 2, "neither counts nor timing"),
        ("--exactly", 2, "unexpected argument"),
        ("--json missing/report.json", 125, "cannot write missing/report.json"),
        ("--json home", 125, "cannot write home"),
        ("--procfs missing", 125, "missing is not a folder"),
        ("--library missing.so", 125, "missing.so, which should be a copy"),
        ("--otlp ftp://127.0.0.1", 125, "URL should be like"),
        ("--otlp", 125, "--otlp needs a URL"),
    ];
    for (flags, code, why) in cases {
        refuse(&mut sandbox.warpmeter(&format!("run {flags} -- echo ran")), code, why);
    }
    refuse(&mut sandbox.warpmeter("run"), 2, "<CMD>");
}

#[test]
fn flags_win_over_variables_and_reach_the_library() {
    let sandbox = Sandbox::new();
    let script = "echo $WARPMETER_BUDGET/$WARPMETER_EXACT/$WARPMETER_RUN_EXPORTS";
    let inherited = [("WARPMETER_BUDGET", "3"), ("WARPMETER_EXACT", "timing"), ("WARPMETER_RUN_EXPORTS", "1")];
    assert_eq!(stdout_of(&mut sandbox.run_script("", script)), "//\n");
    assert_eq!(stdout_of(sandbox.run_script("", script).envs(inherited)), "3/timing/\n");
    assert_eq!(stdout_of(sandbox.run_script("--budget 2.5% --exact", script).envs(inherited)), "2.5/counts/\n");
}

#[test]
fn an_earlier_report_survives_a_run_that_never_starts() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("old.json"), "earlier").unwrap();
    for name in ["old.json", "new.json"] {
        refuse(&mut sandbox.warpmeter(&format!("run --json {name} -- no-such-program")), 127, "cannot run");
    }
    assert_eq!(fs::read_to_string(sandbox.path("old.json")).unwrap(), "earlier");
    assert!(!sandbox.path("new.json").exists());
}

#[test]
fn a_report_that_cannot_be_written_is_saved_elsewhere() {
    let sandbox = Sandbox::new();
    let stderr = stderr_of(&mut sandbox.run_script("", &format!("mkdir report.json; $FAKE_JOB {WORK} offer")));
    let rescued = fs::read(stderr.split_once("the report is in ").unwrap().1.trim()).unwrap();
    assert_like(&serde_json::from_slice(&rescued).unwrap(), json!({"processes": [{"launches": 10}]}));
}

#[test]
fn json_on_stdout_follows_the_programs_output() {
    let sandbox = Sandbox::new();
    let file = fs::File::create(sandbox.path("out")).unwrap();
    succeed(sandbox.warpmeter("run --json /dev/stdout -- echo first").stdout(file));
    assert!(fs::read_to_string(sandbox.path("out")).unwrap().starts_with("first\n{\n  \"schema\": 1,"));
}

#[test]
fn the_socket_is_private_whatever_tmpdir_is() {
    let sandbox = Sandbox::new();
    let (long, open) = (sandbox.folder(&"long".repeat(30), 0o700), sandbox.folder("open", 0o777));
    for tmpdir in [sandbox.path("tmp"), long, open.clone(), sandbox.path("missing")] {
        let script = format!("$FAKE_JOB {WORK} offer; stat -c '%a %n' ${{WARPMETER_RUN_SOCKET%/*}}");
        let stdout = stdout_of(sandbox.run_script("", &script).env("TMPDIR", tmpdir));
        assert!(stdout.starts_with("700 ") && !stdout.contains(open.to_str().unwrap()), "{stdout}");
        assert_like(&sandbox.report()["processes"], json!([{"launches": 10}]));
    }
}

#[test]
fn it_says_that_a_container_is_out_of_reach() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink("/bin/sh", sandbox.path("podman")).unwrap();
    assert_has(&stderr_of(&mut sandbox.warpmeter("run -- ./podman -c true")), "warpmeter env --docker");
    std::fs::hard_link(sandbox.path("podman"), sandbox.path("sudo")).unwrap();
    assert_has(&stderr_of(&mut sandbox.warpmeter("run -- ./sudo -c docker")), "warpmeter env --docker");
    assert!(!stderr_of(&mut sandbox.warpmeter("run -- echo podman")).contains("--docker"));
}
