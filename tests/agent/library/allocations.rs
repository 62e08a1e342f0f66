//! Once warm, sampling, CSV and scrapes allocate nothing. Every call to malloc in the real binary is counted.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::built::built;
use super::rig::*;
use crate::support::*;

/// More than two rounds of the sources that are read least often.
const POLLS: u64 = 25;

/// Waits for a stretch without an allocation, in which `wanted` is scraped all the time.
pub fn settles(sandbox: &Sandbox, arguments: &str, wanted: &[&str], start: impl FnOnce()) {
    sandbox.file("allocations", [0; 8]);
    let mut command = sandbox.warpmeter(arguments);
    command.env("LD_PRELOAD", built("liballocations.so")).env("ALLOCATIONS", sandbox.path("allocations"));
    let agent = Running::start(&mut command);
    let port = eventually("it listens", || listening_port(agent.pid()));
    start();
    let scrape = || {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        wanted.iter().all(|name| answer.contains(name))
    };
    eventually("all is there", || scrape().then_some(()));

    let allocations = || u64::from_ne_bytes(fs::read(sandbox.path("allocations")).unwrap().try_into().unwrap());
    let length = |name| fs::metadata(sandbox.path(name)).unwrap().len();
    let mut stretches = Vec::new();
    while stretches.last() != Some(&0) {
        assert!(stretches.len() < 12, "it keeps allocating: {stretches:?}");
        let (before, polls, rows) = (allocations(), length("gpus.polls"), length("log.csv"));
        for tick in 1..=POLLS {
            sandbox.cpu_ticks(&[(before + tick * 7 + polls * 99, polls * 99 + tick); 2]);
            eventually("it polls", || (scrape() && length("gpus.polls") >= polls + tick).then_some(()));
        }
        assert!(before > 0 && length("log.csv") > rows);
        stretches.push(allocations() - before);
    }
}

pub fn full_host() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.server();
    sandbox.spark();
    sandbox.on_the_host();
    sandbox.files("proc", &[("mounts", "/dev/sda1 / ext4 rw 0 0")]);
    sandbox.process(10, b"caf\xe9", 1, "libcuda.so.1");
    let others = "gpu=2 lost=1\ngpu=3 sliced=1 gpm=1\nmig=4 parent=3 slot=1 sm=5 used=1 total=2";
    let machine = format!("gpu=1 sampled=1 {H200}\n{others}\nprocess=10 on=1 sm=9 bytes=5\nxid=31 on=1\n");
    sandbox.gpus(&machine);
    (sandbox, machine)
}

#[test]
fn an_agent_with_every_source_and_a_busy_job() {
    let ((sandbox, machine), mut job) = (full_host(), None);
    let arguments = "agent --interval 50ms --listen 127.0.0.1:0 --csv log.csv --compat nv-monitor,dcgm";
    let wanted = ["gpu_kernel_sectors_total{", "nv_gpu_info{", "DCGM_FI_PROF_SM_ACTIVE{", "system_rdma_up{"];
    settles(&sandbox, arguments, &wanted, || {
        let pid = job.insert(Running::start(&mut host("linked launch_until_input_ends").preloaded(&sandbox))).paused();
        sandbox.process(pid, b"linked", 1, "libcuda.so.1");
        sandbox.gpus(&format!("{machine}process={pid} on=1 bytes=7"));
    });
}

#[test]
fn nv_monitors_headless_mode() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let arguments = format!("-n -l log.csv -i 100 -p {port} --listen 127.0.0.1");
    settles(&full_host().0, &arguments, &["nv_gpu_info{", "nv_disk_total_bytes{", "nv_rdma_info{"], || {});
}
