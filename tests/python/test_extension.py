"""The extension from its zip, with the real SDK and a mock controller."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from controller import write_snapshot
from pytest import approx
from rig import ONCE, REAL, eventually, finish, launch, stop, uuid

MIB = 2**20
FIRST, SECOND = (f"PROCESS_GROUP_INSTANCE-{number:016X}" for number in (1, 2))
ODD_NAME = 'say "a\\b"\n'
# 10 launches: 1,000 instructions in 50 us at occupancy 0.5, 100 of 400 sectors, and 20 of 200 branches.
WORK = "device=1 kernel=k shape=8 launch=10 count=100,3200,40,10,20,2 time=5000,50".split()
NOBODY = 65534


def await_status(controller, part):
    return eventually(part, lambda: next((s for s in controller.statuses[-1:] if part in s["message"]), None))


def test_two_groups_of_three_processes_on_two_gpus(host, controller, built):
    """The extension embeds the aggregator."""
    machine = f"gpu=1 percent=80 memory_percent=40 used={1024 * MIB} total={4096 * MIB} celsius=60 milliwatts=300000\n"
    machine += f"gpu=2 percent=20 memory_percent=10 used={512 * MIB} total={4096 * MIB} celsius=50 milliwatts=100000\n"
    host.gpus(machine)
    controller.form |= {"budget": 100, "per_device": True, "sums": True}
    extension = host.extension(controller, pace=ONCE)
    host.await_first_poll()
    a, b, c = [host.cuda_job() for _ in range(3)]
    held = [(a, 1, 100), (b, 1, 20), (b, 2, 200), (c, 2, 50)]
    host.gpus(machine + "\n".join(f"process={job.pid} on={gpu} bytes={size * MIB}" for job, gpu, size in held))

    # The fake driver runs each launch for about 16 us on one SM of 64 warps. A warp runs 10 instructions, touches
    # 8 sectors where 4 would do, and takes 5 branches, of which 1 diverges. 32 blocks at most fit on an SM.
    plan = [
        (a, "add 0 4 64", 6000),  # 8 warps: occupancy 12.5%, of 100%.
        (b, "add 0 4 64", 6000),
        (b, "add 1 32 32", 12000),  # 32 warps: 50%, of 50%.
        (c, "add 1 4 64", 6000),
        (c, "ampere_sgemm_32x32_nn 1 4 64", 18000),  # NVIDIA's: only time and theoretical occupancy.
    ]
    for job, shape, times in plan:
        while not is_sampled(host, job, *shape.split()[:2]):
            launch(job, f"{shape} 20")
            times -= 20
            assert times >= 0
        launch(job, f"{shape} {times}")
    eventually("it is written", lambda: written_later(host, {ODD_NAME: [a.pid, b.pid], "serve": [c.pid], "idle": [1]}))
    eventually("memory is read", lambda: sum(bool(use["memory_bytes"]) for use in uses(host)) == len(held))
    stop(extension)

    def values(key, **dimensions):
        return [controller.total(key, group_instance=group, **dimensions) for group in (FIRST, SECOND)]

    assert values("launches.count") == [24000, 24000]
    assert values("device.launches.count", gpu=uuid(2)) == [12000, 24000]
    assert values("warp_instructions.count") == approx([12000 * 80 + 12000 * 320, 6000 * 80])
    assert values("gmem_access_coalescence") == approx([50, 50]) and values("branch_divergence") == approx([20, 20])
    # The library adds its estimate of what a launch takes besides, so times are not exact.
    assert values("gpu_time.count") == approx([24000 * 17.5e-6] * 2, rel=0.15)
    assert values("gpu_occupancy") == approx([(12.5 + 50) / 2, 12.5], rel=0.1)
    assert values("gpu_theoretical_occupancy") == approx([(100 + 50) / 2, 100], rel=0.1)
    assert values("gpu_mem_used_by_pgi") == [320, 50]
    assert values("coverage") == approx([100, 25], rel=0.2)
    assert controller.lines("launches.count", group_instance=FIRST)[0].dimensions == {
        "dt.entity.host": "HOST-00000000000000FF",
        "dt.entity.process_group_instance": FIRST,
        "process_group": 'say "a\\b"\\n',
    }

    of_host = {
        "gpu_utilization": 50,
        "gpu_memory_controller_utilization": 25,
        "gpu_mem_used": 1536,
        "gpu_mem_total": 8192,
        "gpu_mem_percentage_used": 18.75,
        "gpu_processes_count": 3,
        "gpu_power": 400,
    }
    assert {key: controller.total(key) for key in of_host} == approx(of_host)
    assert controller.lines("gpu_utilization")[0].fields == approx({"min": 20, "max": 80, "sum": 100, "count": 2})
    declared = {metric["key"] for metric in yaml.safe_load((built / "inner/extension.yaml").read_text())["metrics"]}
    assert {line.key for line in controller.lines()} <= declared
    assert not any("pid" in key for line in controller.lines() for key in line.dimensions)


def is_sampled(host, job, name, device):
    kernels = [k for p in host.snapshot()["processes"] if p["pid"] == job.pid for k in p["kernels"]]
    kernel = next((k for k in kernels if (k["name"], k["device"]) == (name, uuid(int(device) + 1))), None)
    return kernel and kernel["gpu_time_seconds"] and (name != "add" or kernel["occupancy"] and kernel["sectors"])


def uses(host):
    return [use for process in host.snapshot()["processes"] for use in process["devices"]]


def test_ratios_are_of_sums_and_a_short_or_unlisted_job_is_kept(host, controller):
    host.gpus("gpu=1\ngpu=2")
    host.agent("--keep-ended", "1h")
    finish(host.fake_job("name=before", *WORK))
    extension = host.extension(controller, pace=ONCE)
    host.await_first_poll()
    # 30 launches: 3,000 instructions in 450 us at occupancy 0.7, 300 of 300 sectors, and none of 600 branches.
    other = "device=2 kernel=k shape=8 launch=30 count=100,3200,10,10,20,0 time=15000,70".split()
    a, b, unlisted = host.fake_job(*WORK), host.fake_job(*other), host.fake_job(f"name={ODD_NAME}", *WORK)
    host.gpus(f"gpu=1\ngpu=2\nprocess={a.pid} on=1 bytes={MIB}\nprocess={b.pid} on=2 bytes={2 * MIB}")
    eventually("memory is read", lambda: sum(bool(use["memory_bytes"]) for use in uses(host)) == 2)
    finish(unlisted)
    eventually("it has ended", lambda: not host.snapshot()["processes"][-1]["running"])
    # The last PID has gone to a process of another group by now.
    eventually("time has passed", lambda: written_later(host, {"train": [a.pid, b.pid], "other": [unlisted.pid]}))
    stop(extension, signal.SIGTERM)

    wanted = {
        "gpu_occupancy": 68,
        "gmem_access_coalescence": 100 * 400 / 700,
        "branch_divergence": 2.5,
        "gpu_theoretical_occupancy": 75,
        "coverage": 100,
        "gpu_mem_used_by_pgi": 3,
        "gpu_time.count": 500e-6,
    }
    assert {key: controller.total(key, group_instance=FIRST) for key in wanted} == approx(wanted)
    rates = [line.value for line in controller.lines("instructions_per_second")]
    assert rates[0] == approx(4 * rates[1])
    on_host = controller.lines("launches.count", group_instance=None)
    assert [(line.dimensions["process_name"], line.value) for line in on_host] == [('say "a\\b"\\n', 10)]
    assert not controller.lines(group_instance=SECOND) and not controller.lines("device.coverage")


def test_flops_come_with_their_coverage_and_a_share_only_on_a_known_card(host, controller, built):
    host.gpus("gpu=1\ngpu=2")
    controller.form |= {"per_device": True, "sums": True}
    extension = host.extension(controller, pace=ONCE)
    host.await_first_poll()
    gemm = "nvidia=k shape=1 launch=8 time=1000 operation=gemm,bf16,tensor_bf16,8x8x8 calls=6,989.4e9,1".split()
    nccl = "nccl=reduce shape=1 launch=1 time=9000000".split()
    host.fake_job("name=known", "card=1,132,NVIDIA_H200", *gemm, *nccl)
    host.fake_job("name=unknown", "device=2", *gemm)
    host.fake_job("name=sliver", "card=1,132,NVIDIA_H200", *gemm, "launch=992")
    eventually("all are seen", lambda: len(host.snapshot()["processes"]) == 3)
    stop(extension)

    def values(key):
        return {line.dimensions["process_name"]: line.value for line in controller.lines(key)}

    assert values("flops_coverage") == approx({"known": 75, "unknown": 75, "sliver": 0.6})
    assert values("flops.count") == approx({"known": 989.4e9, "unknown": 989.4e9, "sliver": 989.4e9})
    assert values("tensor_time.count") == approx({"known": 0.001, "sliver": 0.001})
    rates = values("flops_per_second")
    assert rates.keys() == {"known", "unknown"}
    assert values("tensor_utilization") == approx({"known": 100 * rates["known"] / 989.4e12})
    assert values("device.tensor_utilization") == values("tensor_utilization")
    declared = {metric["key"] for metric in yaml.safe_load((built / "inner/extension.yaml").read_text())["metrics"]}
    assert {line.key for line in controller.lines()} <= declared


def test_wall_time_is_split_and_copies_are_counted(host, controller, built):
    host.gpus("gpu=1")
    controller.form |= {"per_device": True}
    extension = host.extension(controller, pace=ONCE)
    host.await_first_poll()
    # A verdict needs 25 samples.
    states = "state=Busy,2 state=HostWait,3 state=Pause,1 state=Launches,4" + " state=Busy,0" * 25
    host.fake_job(*WORK, *states.split(), "copy=PageableToDevice,100", "copy=OnDevice,7")
    eventually("it is seen", lambda: host.snapshot()["processes"])
    stop(extension)

    def values(key, *dimensions):
        return {tuple(map(line.dimensions.get, dimensions)): line.value for line in controller.lines(key) if line.value}

    split = values("wall_time.count", "activity", "idle_cause")
    wanted = {("compute", None): 2, ("copies", None): 0, ("idle", "host"): 4, ("idle", "launches"): 4}
    assert split == approx(wanted, abs=1e-3)
    assert values("device.wall_time.count", "activity", "idle_cause") == split
    assert controller.total("starved_time.count") == approx(3)
    assert values("verdict_time.count", "bound_by") == approx({("launches",): 9, ("idle",): 1})
    copied = values("copied_bytes.count", "direction", "host_memory")
    assert copied == {("to_device", "pageable"): 100, ("on_device", None): 7}
    declared = {metric["key"] for metric in yaml.safe_load((built / "inner/extension.yaml").read_text())["metrics"]}
    assert {line.key for line in controller.lines()} <= declared


def test_standing_in_for_many_jobs_keeps_few_mapped_and_loses_no_count(host, controller):
    host.gpus("gpu=1")
    extension = host.extension(controller, pace=ONCE)
    host.await_first_poll()
    jobs = [host.fake_job(*WORK) for _ in range(52)]
    eventually("all are known", lambda: len(host.snapshot()["processes"]) == len(jobs))
    maps = Path(f"/proc/{extension.pid}/maps")
    eventually("48 stay mapped", lambda: maps.read_bytes().count(b"memfd:warpmeter") == 48)
    finish(jobs[-1])
    stop(extension)
    assert sum(line.value for line in controller.lines("launches.count")) == 10 * len(jobs)


def written_later(host, groups):
    """A file's time is coarser than the clock."""
    now = host.snapshot()["unix_nanos"]
    time.sleep(0.05)
    write_snapshot(host.folder / "oneagent.json", groups)
    return (host.folder / "oneagent.json").stat().st_mtime_ns > now


def test_the_form_steers_the_library_and_a_restart_doubles_nothing(host, controller):
    host.agent()
    log = {name: host.folder / f"{name}.log" for name in ("train", "serve")}
    jobs = {name: host.cuda_job(FAKE_CUDA_LOG=str(path)) for name, path in log.items()}
    for job in jobs.values():
        launch(job, "add 0 4 64 1")
    eventually("both are known", lambda: len(host.snapshot()["processes"]) == 2)
    eventually("time has passed", lambda: written_later(host, {name: [job.pid] for name, job in jobs.items()}))

    def roles(name):
        """The sampler looks at one launch in 513 at least, so this many show each twin that may run."""
        for _ in range(20):
            launch(jobs[name], "add 0 4 64 200")
        return {line.split()[0] for line in log[name].read_text().splitlines()[-4000:]}

    steps = [
        ({"monitored_pg_names": "Train, absent", "budget": 100}, {"original", "counting", "timing"}, {"original"}),
        ({"monitored_pg_names": None, "timing": False}, {"original", "counting"}, {"original", "counting"}),
        ({"instrumentation_enabled": False}, {"original"}, {"original"}),
    ]
    for change, of_train, of_serve in steps:
        controller.form |= change
        extension = host.extension(controller)
        host.await_first_poll()
        # Rare samples come in short periods of the wall clock, so two jobs that take turns seldom both have one.
        for name, wanted in (("train", of_train), ("serve", of_serve)):
            eventually(f"{change} holds for {name}", lambda name=name, wanted=wanted: roles(name) == wanted)
        if "budget" in change:
            await_status(controller, "No running process group or program has these names: absent")
        stop(extension)
    assert controller.total("launches.count") == sum(len(path.read_text().splitlines()) - 1 for path in log.values())


def test_health_becomes_metrics_and_events(host, controller):
    hot = "gpu=1 percent=100 mhz=495 max_mhz=1980 pstate=0 reasons=64 celsius=91"
    host.gpus(hot)
    host.file("agent.toml", "[thresholds]\nsustained_seconds = 0")
    host.file(
        "proc/pressure/io", "some avg10=40.00 avg60=0 avg300=0 total=1\nfull avg10=0.00 avg60=0 avg300=0 total=1\n"
    )
    write_snapshot(host.folder / "oneagent.json", {})
    host.agent("--config", "agent.toml")
    extension = host.extension(controller)
    eventually("it is throttled", lambda: controller.total("gpu_clock_state", state="THROTTLED"))
    host.gpus(hot.replace("91", "50") + "\nxid=79 on=1\nxid=79 on=1")
    wanted = {"IO pressure", "GPU throttled", "GPU is hot", "Cleared: GPU is hot", "GPU XID error 79"}
    wanted |= {"GPU degraded", "GPU failed"}
    eventually("all are told", lambda: wanted <= {event["title"] for event in controller.events})
    eventually("both XIDs are counted", lambda: controller.total("gpu_xid_errors.count", xid="79") >= 2)
    eventually("it has failed", lambda: controller.total("gpu_health", status="failed"))
    stop(extension)

    assert controller.total("gpu_xid_errors.count", gpu=uuid(1)) == 2 and controller.lines("io_pressure")[0].value == 40
    (throttled,) = (event for event in controller.events if event["title"] == "GPU throttled")
    assert throttled["eventType"] == "PERFORMANCE_EVENT" and throttled["properties"]["gpu"] == uuid(1)
    assert throttled["entitySelector"] == 'type(HOST),entityId("HOST-00000000000000FF")'
    assert controller.lines("gpu_fault", gpu=uuid(1), status="failed", reason="xid", action="reboot")
    failed = next(event["properties"] for event in controller.events if event["title"] == "GPU failed")
    assert (failed["warpmeter.action"], failed["warpmeter.reasons"]) == ("reboot", "xid,throttled")
    assert "hw_thermal_slowdown" in throttled["properties"]["dt.event.description"]


def test_the_status_names_what_is_missing_and_the_rest_still_flows(host, controller):
    host.gpus("driver error=9")
    controller.form["stand_in"] = False
    host.extension(controller)
    status = await_status(controller, "No warpmeter agent is running")
    assert status["status"] == "WARNING"
    assert "NVIDIA's driver cannot be read" in status["message"] and "OneAgent's process snapshot" in status["message"]

    # The second began after OneAgent looked, so its PID was another's then.
    host.listed(9, "plain")
    host.listed(10, "heir", started_ticks=2**40)
    host.gpus(f"gpu=1 percent=70\nprocess=9 on=1 bytes={3 * MIB}\nprocess=10 on=1 bytes={MIB}")
    host.agent()
    write_snapshot(host.folder / "oneagent.json", {"legacy": [9, 10]})
    status = await_status(controller, "without warpmeter's library; preload it and restart them: heir, legacy")
    assert "agent" not in status["message"].lower()
    eventually("it is reported", lambda: controller.lines("gpu_mem_used_by_pgi", group_instance=FIRST))
    assert controller.lines("gpu_mem_used_by_pgi", group_instance=FIRST)[-1].value == 3
    assert controller.lines("gpu_utilization")[-1].value == 70 and not controller.lines("gpu_occupancy")


def test_it_runs_as_the_controller_starts_it(host, controller):
    host.gpus("gpu=1 percent=70")
    extension = host.extension(controller, pace=REAL)
    host.await_first_poll()
    finish(host.fake_job(*WORK))
    stop(extension)
    assert controller.total("launches.count") == 10 and controller.lines("gpu_utilization")[0].value == 70


def test_a_bad_form_is_named(host, controller):
    controller.form["budget"] = "1,5"
    assert host.extension(controller, pace=REAL).wait(120) != 0
    named = [status for status in controller.statuses if status["status"] == "INVALID_CONFIG_ERROR"]
    assert named[0]["message"] == "budget is '1,5', and should be a number"


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to act as another user")
def test_an_unprivileged_user_sees_others_only_when_allowed(host, controller):
    # The shell drops any right to pass through folders.
    if subprocess.run(["sh", "-c", f"{host.python} -c 'import warpmeter'"], user=NOBODY, group=NOBODY).returncode:
        pytest.skip("this checkout's Python 3.14 is in a folder that other users cannot enter")
    host.gpus("gpu=1")
    for flags, total in [((), 0), (("--group", str(NOBODY)), 10), (None, 20)]:
        agent = host.agent(*flags) if flags is not None else os.chown(host.folder / "host", NOBODY, NOBODY)
        if not agent:
            for left in (host.folder / "host").iterdir():
                left.unlink()
        extension = host.extension(controller, user=NOBODY)
        host.await_first_poll()
        finish(host.fake_job(*WORK))
        if not total:
            await_status(controller, "The agent hides other users' processes. Start it with `--group")
        stop(extension)
        assert controller.total("launches.count") == total
        if agent:
            stop(agent)
