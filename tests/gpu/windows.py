"""Checks windows of hardware counters, at a budget that makes them frequent.

Run as a script, it is a PyTorch program that starts torch.profiler after so many seconds.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import ncu
import report
from catalogue import SM_90, Program, toolkit

SUBJECT = "windows"
PROGRAM = Program("windows", "tool", "programs/windows.cu", (SM_90,))
OPTIONS = ("--hardware-counters", "--budget", "100")
ALONE_SECONDS, SHARED_SECONDS, TOGETHER_SECONDS = 6, 12, 20
HARD_CASES = ["captures", "later_launch", "resets", "bursts", "other_calls"]
# If another process's work were counted, the figures would be several times too high. Preemption only adds noise.
TOLERANCE, SHARED_TOLERANCE = 0.03, 0.5


def work(first_seconds):
    import torch
    from workloads import harness

    values = torch.zeros(1 << 24, device="cuda")

    def launch(seconds):
        launches, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            values.add_(1)
            launches += 1
            if launches % 20 == 0:
                torch.cuda.synchronize()
        torch.cuda.synchronize()
        return launches

    launch(first_seconds)
    with harness.kernels_traced() as kernels:
        launches = launch(5)
    if (seen := Counter(kernel["name"][:60] for kernel in kernels)).total() != launches:
        print(f"error profiler it saw {dict(seen)} for {launches} launches")
    launch(2)


def cupti():
    """The variable that names libcupti for programs that do not load it: pip's, as PyTorch has it, or the toolkit's."""
    roots = [*(Path(entry, "nvidia/cu13") for entry in sys.path), toolkit(), toolkit() / "extras/CUPTI"]
    found = [library for root in roots for library in root.absolute().glob("lib*/libcupti.so.13")]
    return {"WARPMETER_CUPTI": found[0]} if found else {}


def counted(run):
    """The process, and its figures from the counters."""
    process = next(iter(report.processes(run)), {})
    return process, process.get("hardware_counters") or {}


def against_twins(run, tolerance):
    """Compares with the twins' counts, which cover all kernels here, and which other checks compare with ncu's."""
    process, found = counted(run)
    if not found.get("warp_instructions"):
        return [f"no counts: {found.get('not_counted')}", *run.problems()]
    ratios = {name: found[name] / process[name] for name in ("warp_instructions", "thread_instructions", "sectors")}
    problems = [f"{name} is {it:.3f} of the twins'" for name, it in ratios.items() if abs(it - 1) > tolerance]
    # Its kernel fills the SMs, for all but the last of four waves.
    if not 0.75 <= found["occupancy"] <= 1:
        problems.append(f"occupancy is {found['occupancy']:.2f}")
    return problems + run.problems()


def check(verdicts, stages):
    runner = stages.runner

    def measure(name, command):
        return stages.under_warpmeter(f"{SUBJECT}.{name}", OPTIONS, command, 60, {"WARPMETER_LOG": "1"} | cupti())

    def case(name, seconds):
        return [*PROGRAM.command(runner.work), name, str(seconds)]

    alone = stages.unbuilt(PROGRAM) or measure("alone", case("steady", ALONE_SECONDS))
    if "does not let this user" in (counted(alone)[1].get("not_counted") or ""):
        return verdicts.skip(SUBJECT, "count as twins do", "this user may not read the counters")
    verdicts.check(SUBJECT, "count as twins do", against_twins(alone, TOLERANCE))

    commands = {name: case(name, TOGETHER_SECONDS) for name in ["steady", *HARD_CASES]}
    commands |= {f"profiler_{when}": [sys.executable, __file__, str(at)] for when, at in (("first", 0), ("later", 5))}
    started = {name: stages.pool.submit(measure, name, command) for name, command in commands.items()}
    runs = {name: it.result() for name, it in started.items()}
    shared = runs["steady"]
    if not counted(shared)[1].get("warp_instructions"):
        # It lost every turn to the others, or dropped its windows for their leaks. It runs again beside two that take
        # no turns, and must have counts then.
        rivals = [runner.background(f"{SUBJECT}.rival{it}", case("steady", SHARED_SECONDS + 2)) for it in range(2)]
        with rivals[0], rivals[1]:
            shared = measure("shared", case("steady", SHARED_SECONDS))
    verdicts.check(SUBJECT, "see no other process", against_twins(shared, SHARED_TOLERANCE))
    for name, run in runs.items():
        verdicts.check(SUBJECT, f"do no harm: {name}", run.problems())
    # There is time for about a dozen windows. Processes with a profiler mostly open none, so they are left out. Any
    # window that was opened counts as a turn, even if its counts were discarded.
    competing = ["steady", *HARD_CASES]
    had_turns = [name for name in competing if "opened a window" in runs[name].stderr]
    verdicts.check(
        SUBJECT, "are taken in turns", [f"only {had_turns} had any"] * (2 * len(had_turns) <= len(competing))
    )

    log = f"{SUBJECT}.ncu.csv"
    command = [*ncu.command(runner.work / log), "--launch-count", "2", *case("steady", ALONE_SECONDS)]
    run = measure("ncu", command)
    problems = run.problems() + ncu.errors(runner.read(log))
    verdicts.check(
        SUBJECT, "step aside for ncu", problems + ["it has no figures"] * ("advance" not in runner.read(log))
    )


if __name__ == "__main__":
    work(float(sys.argv[1]))
