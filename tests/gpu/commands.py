"""Checks doctor, load, demo and the examples of advice, and makes the report that demo shows without a GPU."""

import json
import math
import statistics
import sys
import time
from datetime import datetime

from catalogue import SM_90, Program
from delivery import SCRIPT as TRAINING

SUBJECT = "commands"

# Each example, and the finding that its slow form must get.
FINDINGS = {
    "scattered": "scattered_access",
    "occupancy": "low_occupancy",
    "small_grid": "small_grid",
    "divergent": "divergence",
} | {name: name for name in ("no_tensor_cores", "unaligned_matmul", "double_precision", "memory_bound")}
LIBRARIES = dict.fromkeys(["no_tensor_cores", "unaligned_matmul"], ("-lcublas",))
EXAMPLES = {
    name: Program(f"advice_{name}", "tool", f"../../examples/advice/{name}.cu", (SM_90, *LIBRARIES.get(name, ())))
    for name in FINDINGS
}
# A mended example may take at most this share of its slow form's time.
MAX_MENDED_TIME_RATIO = 0.8
# Each of demo's patterns, and the title of its finding.
PATTERNS = {
    "coalesced": None,
    "scattered": "Scattered memory access",
    "divergent": "Divergent branches",
    "low-occupancy": "Occupancy limited by shared memory",
}
# The frequency of `warpmeter load`'s sine wave, and enough time for two periods.
WAVE_RADIANS_PER_SECOND, WAVE_SECONDS = 0.8, 18
RECORDING_SECONDS = 6


def warpmeter(stages, *arguments):
    """The command, with sockets of the suite's own, so that an agent on this host neither helps nor hinders."""
    work = stages.runner.work
    sockets = [f"WARPMETER_SOCKET={work / 'agent/agent.sock'}", f"WARPMETER_USER_SOCKET={work / 'user/user.sock'}"]
    return ["env", *sockets, "WARPMETER_SOCKET_OPTIONAL=1", stages.options.warpmeter, *arguments]


def check_doctor(verdicts, stages):
    run = stages.runner.run("commands.doctor", warpmeter(stages, "doctor", "--json"), 90)
    checks = json.loads(run.stdout)["checks"]
    wrong = [it for it in checks if it["status"] == "failed" or ("twin" in it["name"] and it["status"] != "ok")]
    verdicts.check(SUBJECT, "doctor passes", run.problems() + [f"{it['name']}: {it['detail']}" for it in wrong])


def fit_wave(samples):
    """Fits a sine of load's frequency to (seconds, percent) samples. Returns its mean, amplitude and correlation."""
    values = [value for _, value in samples]
    waves = [[math.sin(WAVE_RADIANS_PER_SECOND * at + step * math.tau / 64) for at, _ in samples] for step in range(64)]
    best = max(waves, key=lambda wave: statistics.correlation(wave, values))
    amplitude, mean = statistics.linear_regression(best, values)
    return mean, amplitude, statistics.correlation(best, values)


def check_wave(verdicts, stages):
    runner = stages.runner
    query = ["--id=0", "--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
    with runner.background("commands.utilisation", ["stdbuf", "-oL", "nvidia-smi", *query]):
        run = runner.run("commands.load", warpmeter(stages, "load", "--gpu", "--duration", str(WAVE_SECONDS)), 60)
        ended = time.time()
    rows = (line.split(", ") for line in runner.read("commands.utilisation.stdout").splitlines()[:-1])
    samples = [(datetime.strptime(at, "%Y/%m/%d %H:%M:%S.%f").timestamp() - ended, float(it)) for at, it in rows]
    # The load takes a moment to begin, and its context to end.
    mean, amplitude, correlation = fit_wave([sample for sample in samples if 3 - WAVE_SECONDS < sample[0] < -1])
    follows = 35 <= mean <= 65 and 30 <= amplitude <= 55 and correlation >= 0.8
    name = f"load's wave is {mean:.0f} +- {amplitude:.0f}%, r = {correlation:.2f}"
    verdicts.check(SUBJECT, name, run.problems() + ([] if follows else ["it should be 50 +- 45%"]))


def wrong_advice(text):
    problems = []
    for pattern, title in PATTERNS.items():
        found = [line for line in text.splitlines() if f" in {pattern} (PID " in line]
        if len(found) != bool(title) or not all(title in line for line in found):
            problems.append(f"{pattern} should get {title}, and got {[line.strip() for line in found]}")
    return problems


def check_demo(verdicts, stages):
    run = stages.runner.run("commands.demo", warpmeter(stages, "demo"), 60)
    absent = [
        f"{pattern} is not in the report" for pattern in PATTERNS if f"\n{pattern} (PID " not in f"\n{run.stdout}"
    ]
    verdicts.check(SUBJECT, "demo advises on its patterns", run.problems() + absent + wrong_advice(run.stdout))


def check_recording(verdicts, stages):
    runner, recording = stages.runner, stages.runner.work / "patterns.recording"
    with runner.background("commands.patterns", warpmeter(stages, "demo", "--duration", "2m")):
        runner.wait_for(lambda: False, 5)
        with runner.background("commands.recorder", warpmeter(stages, "agent", "--record", recording)):
            runner.wait_for(lambda: False, RECORDING_SECONDS)
    size = {"COLUMNS": "132", "LINES": "50", "LC_ALL": "C.UTF-8"}
    run = runner.run("commands.top", warpmeter(stages, "top", "--replay", recording), 30, size)
    (stages.options.out / "top-screen.txt").write_text(run.stdout)
    verdicts.check(SUBJECT, "top gives that advice on a recording", run.problems() + wrong_advice(run.stdout))


def check_sample(verdicts, stages):
    """The README's first command."""
    run = stages.under_warpmeter(
        "commands.sample", (), [sys.executable, TRAINING, "--fresh-text", "--seconds", "8"], 60
    )
    (stages.options.out / "demo.sample").write_text(run.product)
    found = [(it["kind"], (it["location"] or {}).get("function") or "") for it in json.loads(run.product)["advice"]]
    is_right = bool(found) and found[0][0] == "host_bound" and found[0][1].startswith("make_text")
    verdicts.check(SUBJECT, "finds train.py's fault", run.problems() + ([] if is_right else [f"it got {found}"]))


def check_example(verdicts, stages, name):
    program, problems, micros, digests = EXAMPLES[name], [], [], []
    for form, wanted in ("slow", [FINDINGS[name]]), ("mended", []):
        command = [*program.command(stages.runner.work), form]
        run = stages.unbuilt(program) or stages.under_warpmeter(f"{program.name}.{form}", (), command, 60)
        if run.problems():
            return verdicts.check(SUBJECT, name, run.problems())
        if (found := [finding["kind"] for finding in json.loads(run.product)["advice"]]) != wanted:
            problems.append(f"{form} got {found}, not {wanted}")
        micros.append(float(run.tagged("time")["launch"].split()[0]))
        digests.append(run.tagged("digest")["result"])
    if digests[0] != digests[1]:
        problems.append("the results differ")
    if micros[1] > MAX_MENDED_TIME_RATIO * micros[0]:
        problems.append("mended is not clearly faster")
    verdicts.check(SUBJECT, f"{name}: {micros[0]:.0f} us slow, {micros[1]:.0f} us mended", problems)


def check(verdicts, stages):
    """It needs the GPU to itself."""
    for step in check_doctor, check_wave, check_demo, check_recording, check_sample:
        with verdicts.guarded(f"{SUBJECT} {step.__name__}"):
            step(verdicts, stages)
    for name in EXAMPLES:
        with verdicts.guarded(f"{SUBJECT} {name}"):
            check_example(verdicts, stages, name)
