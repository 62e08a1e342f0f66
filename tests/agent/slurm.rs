//! The task prolog and epilog, called as Slurm calls them. tests/deploy/slurm runs them under a real one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::WORK;
use crate::support::*;

/// A task: it takes the prolog's variables, and becomes the fake job. Slurm makes TMPDIR only after the prolog.
const TASK: &str = r#"export SLURM_TASK_PID=$$
lines=$(env ${PROLOG_STEP_ID:+SLURM_STEP_ID=$PROLOG_STEP_ID} "$WARPMETER" slurm prolog)
while read -r _ setting; do export "$setting"; done <<END
$lines
END
mkdir -p "$TMPDIR"; echo "$WARPMETER_RUN_SOCKET" >socket; echo "$WARPMETER_JOB_OUTPUT" >output
echo "$LD_PRELOAD"; exec "$FAKE_JOB" $0"#;
/// A step's daemon, with one task for each argument in turn. Its epilog is a script, as the packaged one is.
const DAEMON: &str = r#"for job; do
    sh -c "$TASK" "$job" >>"$OUT"
    sh -c '"$WARPMETER" slurm epilog || true'
done"#;

/// A step of `job`, whose output is the file `out`, with a task for each name. By itself, it is as a batch script's
/// under Slurm 22.05, which has no SLURM_STEP_ID.
fn step(sandbox: &Sandbox, job: u32, out: &str, names: &[&str]) -> Command {
    let task = |name: &&str| if name.is_empty() { "sleep=0".to_owned() } else { format!("name={name} {WORK} offer") };
    step_of(sandbox, job, out, DAEMON, &Vec::from_iter(names.iter().map(task)))
}

/// The same with another daemon, and with the fake job's arguments for each task.
fn step_of(sandbox: &Sandbox, job: u32, out: &str, daemon: &str, tasks: &[String]) -> Command {
    let scontrol = "#!/bin/sh\necho $3 >>asked; printf 'JobId=%s\\n   StdOut=%s\\n' $3 $OUT\n";
    sandbox.file("bin/text", scontrol);
    succeed(sandbox.command("install").args(["bin/text", "bin/scontrol"]));
    let mut command = sandbox.command("sh");
    command.env("PATH", format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()));
    command.args(["-c", daemon, "sh"]).args(tasks).env("OUT", sandbox.path(out));
    command.envs([("TASK", TASK), ("WARPMETER", WARPMETER), ("LD_PRELOAD", "libm.so.6"), ("SLURMD_NODENAME", "n1")]);
    command.env("SLURM_JOB_ID", job.to_string()).env("SLURM_SUBMIT_DIR", sandbox.path(""));
    command
}

/// What the latest task wrote to a file.
fn noted(sandbox: &Sandbox, name: &str) -> String {
    fs::read_to_string(sandbox.path(name)).unwrap().trim().to_owned()
}

#[track_caller]
fn run(sandbox: &Sandbox, step: &mut Command) {
    assert_eq!(stderr_of(step), "");
    let socket = noted(sandbox, "socket");
    assert!(socket.ends_with(".sock"), "{socket:?}");
    eventually("the collector ends with the step", || (!fs::exists(&socket).unwrap()).then_some(()));
}

#[track_caller]
fn assert_reported(sandbox: &Sandbox, out: &str, job: u32, names: &[&str]) {
    let report: Value = serde_json::from_str(&noted(sandbox, &format!("{out}.warpmeter.n1.json"))).unwrap();
    let process = |name| json!({"name": name, "launches": 10, "running": false, "slurm_job": job.to_string()});
    assert_like(&report["processes"], names.iter().map(process).collect());
    assert_has(&noted(sandbox, &format!("{out}.warpmeter.n1.txt")), "scan");
}

/// What `srun` adds to the environment of the latest task.
fn of_srun(sandbox: &Sandbox) -> [(&'static str, String); 2] {
    [("SLURM_STEP_ID", "0".to_owned()), ("WARPMETER_JOB_OUTPUT", noted(sandbox, "output"))]
}

/// The SLURM_STEP_ID that Slurm gives a batch script's prolog, and not its epilog, in 22.05 and in 26.05.
const BATCH_STEP_IDS: [(&str, &str); 2] = [("PROLOG_STEP_ID", ""), ("PROLOG_STEP_ID", "-5")];

#[test]
fn a_nodes_report_has_every_step_of_the_job_and_no_other_job() {
    for version in BATCH_STEP_IDS {
        let sandbox = Sandbox::new();
        run(&sandbox, step(&sandbox, 7, "job.out", &[""]).envs([version]));
        assert!(!sandbox.path("job.out.warpmeter.n1.json").exists(), "a job that uses no GPU needs no report");
        assert!(noted(&sandbox, "job.out").ends_with("/libwarpmeter.so:libm.so.6"));

        run(&sandbox, step(&sandbox, 7, "job.out", &["a", "b"]).envs(of_srun(&sandbox)));
        assert_eq!(noted(&sandbox, "asked"), "7", "only the batch script asks the controller");
        run(&sandbox, step(&sandbox, 7, "job.out", &["c"]).envs([version]));
        assert_reported(&sandbox, "job.out", 7, &["a", "b", "c"]);

        run(&sandbox, step(&sandbox, 8, "job.out", &["d"]).envs([version]));
        assert_reported(&sandbox, "job.out", 8, &["d"]);
    }
}

#[test]
fn a_job_submitted_from_inside_a_step_has_a_report_of_its_own() {
    for version in BATCH_STEP_IDS {
        let sandbox = Sandbox::new();
        run(&sandbox, step(&sandbox, 7, "parent.out", &["a"]).envs([version]));
        // sbatch passes on the step's whole environment.
        run(&sandbox, step(&sandbox, 8, "child.out", &["b"]).envs(of_srun(&sandbox)).envs([version]));
        run(&sandbox, step(&sandbox, 8, "child.out", &["c"]).envs(of_srun(&sandbox)));
        assert_reported(&sandbox, "parent.out", 7, &["a"]);
        assert_reported(&sandbox, "child.out", 8, &["b", "c"]);
    }
}

#[test]
fn a_step_without_a_batch_script_reports_where_it_was_submitted() {
    let sandbox = Sandbox::new();
    run(&sandbox, step(&sandbox, 7, "terminal", &["a"]).env("SLURM_STEP_ID", "0"));
    assert_reported(&sandbox, "slurm-7", 7, &["a"]);
    assert!(!sandbox.path("asked").exists());
}

#[test]
fn tmpdir_need_not_exist_and_holds_nothing_that_another_node_could_find() {
    let sandbox = Sandbox::new();
    for name in ["a", "b"] {
        run(&sandbox, step(&sandbox, 7, "job.out", &[name]).env("TMPDIR", sandbox.path("scratch")));
    }
    assert_reported(&sandbox, "job.out", 7, &["a", "b"]);
    assert_eq!(fs::read_dir(sandbox.path("scratch")).unwrap().count(), 0);
}

/// As [`DAEMON`], with one task. Once that has a checkpoint, it is killed with its collector, as by its cgroup.
const KILLING_DAEMON: &str = r#"sh -c "$TASK" "$1" >>"$OUT" &
until test -s socket && test -e "$(dirname "$(cat socket)")/$$.$SLURM_JOB_ID.json"; do kill -0 $! || exit; sleep 0.05; done
collector=$(grep -lsxz "SLURM_TASK_PID=$!" /proc/[0-9]*/environ | cut -d/ -f3)
kill -KILL $! $collector; wait
sh -c '"$WARPMETER" slurm epilog || true'"#;

#[test]
fn a_step_that_is_killed_with_its_collector_is_in_the_report() {
    let sandbox = Sandbox::new();
    run(&sandbox, &mut step(&sandbox, 7, "job.out", &["a"]));
    let folder = Path::new(&noted(&sandbox, "socket")).parent().unwrap().to_owned();
    fs::remove_file(sandbox.path("socket")).unwrap();

    let task = format!("name=b {WORK} offer sleep=60000");
    let mut killed = step_of(&sandbox, 7, "job.out", KILLING_DAEMON, &[task]);
    assert_eq!(stderr_of(killed.envs(of_srun(&sandbox))), "");
    assert_reported(&sandbox, "job.out", 7, &["a", "b"]);
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o077, 0, "others could read its stacks");
}

#[test]
fn outside_slurm_it_says_so_and_fails_nothing() {
    for stage in ["prolog", "epilog"] {
        refuse(&mut Sandbox::new().warpmeter(&format!("slurm {stage}")), 0, "SLURM_JOB_ID is not set");
    }
}

#[test]
fn a_report_with_stacks_is_for_its_owner_alone() {
    let sandbox = Sandbox::new();
    let files = ["job.out.warpmeter.n1.json", "job.out.warpmeter.n1.txt"];
    let mode = |name| fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o777;
    sandbox.file(files[1], "");
    fs::set_permissions(sandbox.path(files[1]), fs::Permissions::from_mode(0o644)).unwrap();
    let with_stack = "train device=1 kernel=k shape=1 launch=1 time=900000 at=/secret/train.py:7:main site=1";
    run(&sandbox, &mut step(&sandbox, 7, "job.out", &[with_stack]));
    assert_eq!(files.map(mode), [0o600; 2]);
    files.iter().for_each(|name| assert_has(&noted(&sandbox, name), "/secret/train.py"));
}
