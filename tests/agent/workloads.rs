//! Whose each process is, and how many get series of their own.

use std::collections::BTreeSet;
use std::os::fd::AsFd;

use serde_json::json;
use warpmeter::model::cumulative::{HOST_ROWS, MAX_EXPORTED};
use warpmeter_proto::handshake::Offer;
use warpmeter_proto::{Device, Job, Origin, Process, Shape, Writer};

use crate::WORK;
use crate::support::*;

const POD: &str = "0a1b2c3d-1111-2222-3333-444455556666";
const SLUID: &str = "s5K1KKYAYG5D00";

fn container(number: u8) -> String {
    format!("{number:02x}").repeat(32)
}

#[test]
fn each_runtimes_cgroups_and_each_launchers_variables_are_read() {
    let (id, underscored) = (container(0xab), POD.replace('-', "_"));
    let outer = container(0xcd);
    let docker = json!({"container_id": id, "pod_uid": null, "slurm_job": null});
    let pod = json!({"container_id": id, "pod_uid": POD});
    let nobody = json!({"container_id": null, "pod_uid": null, "slurm_job": null, "rank": null});
    let cases = [
        (format!("0::/system.slice/docker-{id}.scope"), "", &docker),
        (format!("12:pids:/docker/{id}\n1:name=systemd:/docker/{id}"), "", &docker),
        (format!("0::/user.slice/libpod-{id}.scope/container"), "", &docker),
        (format!("0::/kubepods.slice/kubepods-burstable-pod{underscored}.slice/cri-containerd-{id}.scope"), "", &pod),
        (format!("0::/../../kubepods/besteffort/pod{POD}/crio-{id}"), "", &pod),
        (format!("3:cpu:/kubepods-pod{underscored}.slice:cri-containerd:{id}"), "", &pod),
        (
            "0::/system.slice/slurmstepd.scope/job_4242/step_0/user/task_1".into(),
            "SLURM_JOB_ID=1\0SLURM_JOB_ACCOUNT=phys\0SLURM_JOB_PARTITION=gpu\0SLURM_PROCID=1\0LOCAL_RANK=3\0RANK=11\0",
            &json!({"slurm_job": "4242", "slurm_account": "phys", "slurm_partition": "gpu", "rank": 11}),
        ),
        (format!("0::/docker/{outer}/kubepods/besteffort/pod{POD}/{id}"), "", &pod),
        (format!("2:rdma:/docker/{outer}\n1:cpu:/docker/{outer}/kubelet/kubepods/pod{POD}/{id}"), "", &pod),
        (
            format!("0::/docker-{outer}.scope/kubelet-kubepods-pod{underscored}.slice/cri-containerd-{id}.scope"),
            "",
            &pod,
        ),
        (format!("0::/kubepods/pod{POD}/{id}/docker/{outer}"), "", &pod),
        (format!("0::/docker/{id}/docker/{outer}"), "", &docker),
        (format!("0::/system.slice/slurmstepd.scope/{SLUID}/step_0/user/task_0"), "", &json!({"slurm_job": SLUID})),
        (format!("0::/n1_slurmstepd.scope/{SLUID}/step_batch"), "SLURM_JOB_ID=31\0", &json!({"slurm_job": "31"})),
        (format!("0::/user.slice/{SLUID}"), "", &nobody),
        ("7:freezer:/slurm/uid_1000/job_77/step_batch".into(), "", &json!({"slurm_job": "77", "slurm_account": null})),
        ("0::/".into(), "SLURM_JOB_ID=9\0OMPI_COMM_WORLD_RANK=2\0", &json!({"slurm_job": "9", "rank": 2})),
        ("0::/user.slice/job_5/podcast.scope".into(), "RANK=first\0XSLURM_JOB_ID=3\0", &nobody),
    ];
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    let mut machine = "gpu=1\n".to_owned();
    for (pid, (cgroup, environment, _)) in (10..).zip(&cases) {
        sandbox.process(pid, b"python", 1, "libcuda.so.1");
        sandbox.files(&format!("proc/{pid}"), &[("cgroup", cgroup), ("environ", environment)]);
        machine += &format!("process={pid} on=1\n");
    }
    sandbox.gpus(&machine);
    let processes = &sandbox.snapshot()["unmeasured_processes"];
    assert_like(processes, cases.iter().map(|(_, _, wanted)| (*wanted).clone()).collect());
    assert_eq!(processes[0]["user"], stdout_of(sandbox.command("id").arg("-un")).trim());
}

#[test]
fn a_job_with_a_sluid_has_the_number_in_its_daemons_title() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    // The process between them only pretends.
    for (pid, parent, uid, title) in
        [(8, 1, 0, "slurmstepd: [4242.0]"), (9, 8, 5001, "slurmstepd: [1.0]"), (10, 9, 5001, "python")]
    {
        sandbox.process(pid, b"name", parent, "libcuda.so.1");
        let (status, cgroup) = (format!("Uid:\t{uid}\t{uid}"), format!("0::/slurmstepd.scope/{SLUID}/step_0"));
        let files = [("cmdline", title), ("status", &status), ("cgroup", &cgroup), ("environ", "SLURM_JOB_ID=2\0")];
        sandbox.files(&format!("proc/{pid}"), &files);
    }
    sandbox.gpus("gpu=1\nprocess=10 on=1 bytes=5");
    assert_has(&sandbox.metrics(), "gpu_workload=\"slurm/4242\"");
}

#[test]
fn of_pods_within_pods_the_one_that_the_kubelet_knows_is_named() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    let (node, inner) = (container(1), container(2));
    sandbox.process(10, b"python", 1, "libcuda.so.1");
    sandbox.file("proc/10/cgroup", format!("0::/kubepods/pod{}/{node}/kubepods/pod{POD}/{inner}", "f".repeat(32)));
    sandbox.file(&format!("logs/train_team_main-{inner}.log"), "");
    sandbox.gpus("gpu=1\nprocess=10 on=1");
    let snapshot = json_of(&mut sandbox.warpmeter("snapshot --container-logs logs"));
    assert_like(&snapshot["unmeasured_processes"], json!([{"pod": "train", "pod_uid": POD, "container_id": inner}]));
}

#[test]
fn under_wsl_a_foreign_pid_costs_no_other_its_name() {
    let sandbox = Sandbox::new();
    sandbox.files("proc/sys/kernel", &[("osrelease", "6.6.87.2-microsoft-standard-WSL2")]);
    // The display server has PIDs of another namespace. One is nobody's here, and two are other programs'.
    for (pid, name, library) in
        [(24, "cron", "libc.so.6"), (25, "journal", ""), (4001, "python3", "libcuda.so.1"), (4002, "guarded", "")]
    {
        sandbox.process(pid, name.as_bytes(), 1, library);
        if library.is_empty() {
            std::fs::remove_file(sandbox.path(&format!("proc/{pid}/maps"))).unwrap();
        }
    }
    let drawing: String = [23, 24, 25].map(|pid| format!("process={pid} on=1 graphics=1\n")).concat();
    sandbox.gpus(&format!("gpu=1\n{drawing}process=4001 on=1\nprocess=4002 on=1"));
    let names = [None, None, None, Some("python3"), Some("guarded")];
    assert_like(&sandbox.snapshot()["unmeasured_processes"], json!(names.map(|name| json!({"name": name}))));
}

#[test]
fn what_a_process_says_of_its_job_fills_only_what_its_cgroup_leaves_open() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent --keep-ended 10m"));
    let (pid, id) = (std::process::id(), container(1));
    sandbox.process(pid, b"job", 1, "libcuda.so.1");
    sandbox.file(&format!("proc/{pid}/environ"), "SLURM_PROCID=0\0SLURM_JOB_PARTITION=gpu\0");
    let job = Job { id: Some("9".into()), account: Some("a\"b\nc".into()), rank: Some(5), ..Job::default() };
    let cases = [
        ("0::/".to_owned(), json!("9"), "slurm/9".to_owned()),
        ("0::/system.slice/slurmstepd.scope/job_4242/step_0".into(), json!("4242"), "slurm/4242".into()),
        (format!("0::/docker/{id}"), json!(null), format!("container/{}", &id[..12])),
        (format!("0::/kubepods/pod{POD}/{id}"), json!("9"), format!("pod/{POD}")),
    ];
    for (count, (cgroup, slurm_job, name)) in (1..).zip(cases) {
        sandbox.file(&format!("proc/{pid}/cgroup"), cgroup);
        let (_, region) = Writer::create(&Process { name: "p".into(), started_unix_nanos: 1, exact: None }).unwrap();
        let offer = Offer { exported_elsewhere: false, job: job.clone() };
        let _connection = offer.send(&sandbox.path("host/agent.sock"), region.as_fd()).unwrap();
        let process = eventually("it is taken", || sandbox.snapshot()["processes"].get(count - 1).cloned());
        let wanted = json!({"slurm_job": slurm_job, "slurm_account": job.account, "slurm_partition": "gpu", "rank": 5});
        assert_like(&process, wanted);
        let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
        assert_has(&metrics, &format!("gpu_workload=\"{name}\""));
        assert_has(&metrics, r#"slurm_job_account="a\"b"#);
    }
}

#[test]
fn pods_that_share_a_gpu_have_their_own_figures_and_the_device_has_none_of_their_labels() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    sandbox.gpus("gpu=1");
    let mut command = sandbox.warpmeter("agent --interval 50ms");
    let _agent = sandbox.agent(command.env("WARPMETER_CONTAINER_LOGS", sandbox.folder("logs", 0o755)));
    let (mut jobs, mut machine) = (Vec::new(), "gpu=1 percent=71 celsius=60 sampled=1\n".to_owned());
    for number in [1, 2] {
        let mut job =
            Running::start(&mut sandbox.job(&format!("{WORK} launch={number} pause offer=WARPMETER_SOCKET pause")));
        let (pid, id) = (job.paused(), container(number));
        sandbox.process(pid, b"job", 1, "libcuda.so.1");
        sandbox.file(&format!("proc/{pid}/cgroup"), format!("0::/kubepods/pod{POD}/{id}\n"));
        sandbox.file(&format!("logs/train-{number}_team-a_main-{id}.log"), "");
        job.type_in("\n");
        job.paused();
        machine += &format!("process={pid} on=1 bytes={number}00 sm={number}0\n");
        jobs.push(job);
    }
    sandbox.gpus(&machine);
    let process = |n: u32| {
        let usage = json!({"memory_bytes": n * 100, "utilization": f64::from(n) / 10.0});
        json!({"pod": format!("train-{n}"), "namespace": "team-a", "container": "main", "launches": 10 + n, "devices": [usage]})
    };
    sandbox.snapshot_like(json!({"processes": [process(1), process(2)], "unmeasured_processes": []}));

    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
    let of_pod = |line: &&str| line.contains("k8s_namespace_name=\"team-a\",k8s_pod_name=\"train-2\"");
    let launches = metrics.lines().filter(of_pod).find(|line| line.starts_with("process_gpu_launches_total"));
    assert!(launches.is_some_and(|line| line.ends_with(" 12")), "{metrics}");
    assert!(
        metrics
            .lines()
            .filter(|line| line.contains("k8s_"))
            .all(|line| line.starts_with("process_") || line.starts_with("gpu_kernel"))
    );
}

#[test]
fn an_environment_that_cannot_be_read_in_time_costs_only_its_labels() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    sandbox.process(10, b"stuck", 1, "libcuda.so.1");
    succeed(sandbox.command("mkfifo").arg("proc/10/environ"));
    sandbox.gpus("gpu=1\nprocess=10 on=1 bytes=5");
    let snapshot = sandbox.snapshot();
    assert_like(&snapshot["unmeasured_processes"], json!([{"name": "stuck", "devices": [{"memory_bytes": 5}]}]));
    assert_like(source(&snapshot, "workloads"), json!({"up": false}));
}

#[test]
fn series_are_capped_and_no_launch_is_left_out() {
    const KERNELS: u64 = 3;
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let processes = MAX_EXPORTED + 50;
    for _ in 0..processes {
        let (mut writer, region) =
            Writer::create(&Process { name: "p".into(), started_unix_nanos: 1, exact: None }).unwrap();
        let device = writer.add_device(&Device { uuid: [1; 16], name: "d".into(), capability: 90, sms: 132 }).unwrap();
        for number in 0..KERNELS {
            let kernel = writer.add_kernel(device, &format!("k{number}"), Origin::Program).unwrap();
            let shape = Shape { kernel, blocks: 1, threads: 1, ..Shape::default() };
            let shape = writer.add_shape(&shape).unwrap();
            writer.counter().add(shape, 1);
        }
        eventually("there is room", || Offer::default().send(&sandbox.path("host/agent.sock"), region.as_fd()).ok());
    }

    let metrics = stdout_of(&mut sandbox.warpmeter("snapshot --format prometheus"));
    let values = |name: &str, part: &str| -> Vec<u64> {
        let lines = metrics.lines().filter(|line| line.starts_with(name) && line.contains(part));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    };
    let launches = values("process_gpu_launches_total", "");
    assert_eq!((launches.len(), launches.iter().sum()), (MAX_EXPORTED + 1, processes as u64 * KERNELS));
    assert_eq!(values("process_gpu_launches_total", "\"(other)\""), [50 * KERNELS]);
    assert!((1..=HOST_ROWS).contains(&values("gpu_kernel_launches_total", "name=\"k").len()));
    let series: Vec<_> =
        metrics.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(series.iter().collect::<BTreeSet<_>>().len(), series.len(), "a series comes twice");
}
