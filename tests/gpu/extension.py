"""Checks that the Dynatrace extension, embedding the aggregator without root, agrees with `run` on a PyTorch job."""

import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import report
from catalogue import HERE
from delivery import SCRIPT

sys.path.append(str(HERE.parent / "python"))
from controller import Controller, write_snapshot  # noqa: E402

SUBJECT = "extension"
NOBODY = 65534
# The extension accumulates each launch at the estimate of that moment, while the report revises its totals at the end.
TOLERANCE = 0.05
# Each field of the report, and the counters of the extension that give it: one, or a numerator and a denominator.
FIGURES = {
    "gpu_time_seconds": ["gpu_time"],
    "warp_instructions": ["warp_instructions"],
    "occupancy": ["occupied_time", "occupancy_time"],
    "coalescence": ["ideal_sectors", "sectors"],
}
GAUGES = ["instructions_per_second", "gpu_occupancy", "gmem_access_coalescence", "coverage", "gpu_mem_used_by_pgi"]


def install(signed, folder):
    """A wheel can be imported once it is unpacked, and this machine may lack pip."""
    inner = zipfile.ZipFile(zipfile.ZipFile(signed).open("extension.zip"))
    for name in inner.namelist():
        if name.endswith(".whl"):
            zipfile.ZipFile(inner.open(name)).extractall(folder)


def start(folder, controller):
    """As root, it tries each Python in turn until `nobody` can run one."""
    who = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    if who:
        os.chown(folder / "host", NOBODY, NOBODY)
    paths = {"PYTHONPATH": folder / "lib", "HOME": folder / "host", "WARPMETER_SOCKET": folder / "host/agent.sock"}
    options = {"env": os.environ | paths, "cwd": folder, "stdin": subprocess.DEVNULL, **who}
    for python in filter(None, [sys.executable, shutil.which("python3", path=os.defpath)]):
        if subprocess.run(["env", python, "-c", "import warpmeter"], capture_output=True, **options).returncode == 0:
            with open(folder / "log", "w") as log:
                command = [python, "-m", "warpmeter_dynatrace", *controller.arguments(folder)]
                return subprocess.Popen(command, stdout=log, stderr=log, **options)
    raise RuntimeError("no Python here can import the zip's warpmeter module as an unprivileged user")


def train(stages, folder, controller):
    """Returns the job's run, once the extension has sent all that it saw."""
    options, runner = stages.options, stages.runner
    extension = start(folder, controller)
    try:
        if not runner.wait_for((folder / "host/agent.sock").exists, 30):
            raise RuntimeError(f"the extension did not listen: {(folder / 'log').read_text()[-300:]}")
        # The shell writes its PID to a file, and the script keeps that PID through exec.
        script = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', folder / "pid", sys.executable, SCRIPT]
        command = [*script, "--seconds", str(options.train_seconds)]
        variables = {"WARPMETER_SOCKET": str(folder / "host/agent.sock")}
        job = stages.pool.submit(stages.under_warpmeter, "extension.train", (), command, options.timeout, variables)
        runner.wait_for(lambda: (folder / "pid").exists() or job.done(), options.timeout)
        # OneAgent lists a process a while after it has started.
        time.sleep(1)
        write_snapshot(folder / "oneagent.json", {"train": (folder / "pid").read_text().split()})
        run = job.result()
        extension.send_signal(signal.SIGINT)
        extension.wait(30)
        return run
    finally:
        extension.kill()
        runner.keep("extension.log", (folder / "log").read_text() + "\n".join(controller.texts))


def check(verdicts, stages):
    signed = stages.options.extension
    if not signed:
        return verdicts.skip(SUBJECT, "all", "--extension does not name the extension's zip")

    with tempfile.TemporaryDirectory(prefix="warpmeter-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "host").mkdir()
        install(signed, folder / "lib")
        subprocess.run(["chmod", "-R", "a+rX,go-w", folder], check=True)
        with Controller({"sums": True, "snapshot_file": str(folder / "oneagent.json")}) as controller:
            run = train(stages, folder, controller)

    processes = [process for process in report.processes(run) if process["launches"]]
    verdicts.check(SUBJECT, "runs", run.problems() + ([] if processes else ["the report has no launches"]))
    if not processes:
        return None
    process = processes[0]

    def total(name):
        return controller.total(f"{name}.count", process_group="train")

    listed, sent = process["launches"] - process["unlisted_launches"], total("launches")
    verdicts.check(SUBJECT, f"launches = {sent:.0f}", [] if sent == listed else [f"the report has {listed}"])
    for field, (part, *whole) in FIGURES.items():
        found = total(part) / (total(*whole) or math.nan) if whole else total(part)
        agrees = math.isclose(found, process[field] or math.nan, rel_tol=TOLERANCE)
        verdicts.check(SUBJECT, f"{field} = {found:.3g}", [] if agrees else [f"the report has {process[field]}"])
    missing = [key for key in GAUGES if not controller.total(key, process_group="train")]
    missing += [key for key in ("gpu_utilization", "gpu_mem_used") if not controller.lines(key)]
    verdicts.check(SUBJECT, "sends every gauge", [f"{key} is missing" for key in missing])
