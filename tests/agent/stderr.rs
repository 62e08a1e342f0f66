//! An agent whose stderr is a pipe that nobody reads.

use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::support::*;

/// Returns the pipe too, which is full of empty lines.
fn agent_with_full_stderr(sandbox: &Sandbox) -> (Running, File) {
    succeed(sandbox.command("mkfifo").arg("log"));
    let pipe = File::options().read(true).write(true).open(sandbox.path("log")).unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while rustix::io::write(&pipe, &[b'\n'; 4096]).is_ok() {}
    sandbox.gpus("gpu=1 celsius=61");
    let agent = sandbox.agent(sandbox.command("sh").args(["-c", "exec $0 agent --interval 50ms 2>log", WARPMETER]));
    sandbox.snapshot_like(json!({"devices": [{"uuid": uuid("GPU", 1)}]}));
    (agent, File::open(sandbox.path("log")).unwrap())
}

#[test]
fn it_answers_and_ends_at_sigterm() {
    let sandbox = Sandbox::new();
    let (agent, _pipe) = agent_with_full_stderr(&sandbox);
    sandbox.gpus("gpu=1 celsius=91");
    sandbox.snapshot_like(json!({"alarms": [{"kind": "gpu_temperature"}]}));
    assert_eq!(agent.stop().status.code(), Some(0));
}

#[test]
fn each_message_is_written_or_counted_once_the_pipe_is_read() {
    const GPUS: usize = 16;
    const CHANGES: usize = 50;
    let sandbox = Sandbox::new();
    let (agent, pipe) = agent_with_full_stderr(&sandbox);
    for change in 1..=CHANGES {
        let (celsius, alarms) = if change % 2 == 1 { (91, GPUS) } else { (40, 0) };
        sandbox.gpus(&String::from_iter((1..=GPUS).map(|gpu| format!("gpu={gpu} celsius={celsius}\n"))));
        sandbox.snapshot_like(json!({"alarms": vec![json!({"kind": "gpu_temperature"}); alarms]}));
    }
    let log = std::thread::spawn(|| Vec::from_iter(BufReader::new(pipe).lines().map(Result::unwrap)));
    agent.stop();
    let log = log.join().unwrap();
    let written = log.iter().filter(|line| line.contains("GPU_TEMP_")).count();
    let notice = "warpmeter: messages left out while stderr was full: ";
    let dropped = Vec::from_iter(log.iter().filter_map(|line| line.strip_prefix(notice)?.parse::<usize>().ok()));
    assert_eq!(dropped, [GPUS * CHANGES - written]);
}
