"""Hardware counters over a run of minutes: their instructions against ncu's for one step, and what they cost.

Windows are too rare for sampling to be switched on and off around them. So their pauses are read from the steps' times.
All else, such as twins and whatever libcupti leaves behind, comes from turns with a process that has no warpmeter:
once with sampling off and before any window, and once after the last, with the half of the budget that windows leave.
"""

import csv
import functools
import random
import time

import ncu
import numpy as np

from . import estimator
from .agent import SETTLING_SECONDS
from .bench import Bench, Figures, Row
from .estimator import Pair
from .remote import Job
from .results import Figure

SECONDS, TURN_SECONDS, TURN_STEPS, WARM_UP_SECONDS = 150, 0.03, 6, 3
# Long steps are few, so they take longer to give as narrow an interval.
TURNS_SECONDS = {"training": 60, "decode": 6}
# A step that takes this much longer than the median is put down to a window.
PAUSE_SECONDS = 0.005
METRIC = ncu.SUMS["warp_instructions"]


def log_of(bench: Bench) -> str:
    return f"{bench.name}.csv"


def under_ncu(bench: Bench) -> Job:
    """The metric is a counter, so no kernel is patched."""
    options = "--clock-control none --cache-control none --csv --page raw --print-units base --profile-from-start off"
    under = ["ncu", *options.split(), "--metrics", METRIC, "--log-file", bench.runner.work / log_of(bench)]
    return bench.job("ncu", {}, under=under)


def by_ncu(bench: Bench, job: Job, load: str) -> float:
    """The instructions of one step's kernels, NVIDIA's included. It needs the GPU's counters to itself."""
    log = log_of(bench)
    job.call("load", name=load)
    job.call("step_for_ncu")
    job.close()
    bench.runner.keep(log, text := bench.runner.read(log))
    rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    total = sum(ncu.number(row[METRIC]) for row in rows if row["ID"].isdigit())
    if ncu.errors(text) or not total:
        raise RuntimeError(f"ncu gave no counts: {ncu.errors(text)[:1]}")
    return float(total)


def turns(measured: Job, plain: Job, seconds: float) -> list[Pair]:
    """A turn's first step finds the GPU with the other process."""
    pairs, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        order = random.sample([measured, plain], 2)
        steps = {job: np.diff(job.call("run", seconds=TURN_SECONDS, steps=TURN_STEPS))[1:] for job in order}
        pairs.append((steps[measured], steps[plain]))
    return pairs


def measure(load: str, bench: Bench) -> Figures:
    measured, plain = bench.job("measured", bench.agent.variables), bench.job("plain", {})
    profiled = under_ncu(bench)
    for job in measured, plain, profiled:
        job.await_imports()
    yield None

    truth = by_ncu(bench, profiled, load)
    for job in plain, measured:
        job.call("load", name=load)
        job.call("pin", cpu=bench.cpu)
    measured.call("run", seconds=WARM_UP_SECONDS)
    bench.agent.enable(False)
    bench.sleep(SETTLING_SECONDS)
    turns_seconds = TURNS_SECONDS[load] * bench.scale
    before, memory = turns(measured, plain, turns_seconds), measured.call("memory")

    bench.agent.command("set", "enabled=true", "hardware_counters=true")
    steps = np.diff(measured.call("run", seconds=SECONDS * bench.scale))
    process, all_steps = bench.agent.process(), measured.call("steps_taken")
    bench.agent.command("set", "hardware_counters=false", "budget=0.5")
    bench.sleep(SETTLING_SECONDS)
    after, grown = turns(measured, plain, turns_seconds), measured.call("memory")
    excess = steps - np.median(steps)
    pauses = excess[excess > PAUSE_SECONDS]
    bench.keep("run", {"process": process, "ncu": truth, "steps": all_steps, "seconds": steps.tolist()})

    found = process["hardware_counters"] or {}
    ours = found.get("warp_instructions")
    note = found.get("not_counted") or f"{found.get('windows')} windows saw {found.get('seen_share') or 0:.1%}"
    yield Figure("instructions, % off ncu's", ours and 100 * (ours / all_steps / truth - 1), None, -5, 5, note)
    yield Figure("twins' part of them, %", 100 * (process["warp_instructions"] or 0) / all_steps / truth)

    paused = 100 * pauses.sum() / steps.sum()
    (low, high), (least, most) = (estimator.interval(estimator.means, it) for it in (after, before))
    steady = 100 * (1 - estimator.means(before) / estimator.means(after))
    doubt = 100 * float(np.hypot(high - low, most - least)) / 2
    lost, note = paused + steady, f"in {steps.sum():.0f} s; reported {100 * process['overhead']:.2f}%"
    yield Figure("throughput lost with them, %", lost, (lost - doubt, lost + doubt), most=1, note=note)
    yield Figure("of it in pauses", paused, note=f"{len(pauses)}, the longest {1e3 * pauses.max(initial=0):.0f} ms")
    for kind, used in grown.items():
        yield Figure(f"{kind}, MB more than without them", (used - memory[kind]) / 1e6)


ROWS = [
    Row(f"counters.{load}", functools.partial(measure, load), SECONDS + 2 * turns_seconds + 100)
    for load, turns_seconds in TURNS_SECONDS.items()
]
