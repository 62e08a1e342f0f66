"""Hardware counters over a run of minutes: their instructions against ncu's for one step, and what they cost.

The cost has two parts. Windows of counters are too rare for paired on and off measurements, so their pauses are taken
from the steps that are outliers. The steady cost, of twins and of whatever libcupti leaves behind, is a difference in
differences. The process takes turns with one that has no warpmeter: first with sampling off and before any window, and
again after the last window, with the half of the budget that windows leave.
"""

import csv
import functools
import random
import time

import ncu
import numpy as np

from . import estimator
from .agent import SETTINGS_DELAY_SECONDS
from .bench import Bench, Figures, Row
from .estimator import Pair
from .remote import Job
from .results import Figure

SECONDS, TURN_SECONDS, TURN_STEPS, WARM_UP_SECONDS = 150, 0.03, 6, 3
# Training's steps are long, so it needs more time for an equally narrow confidence interval.
ALTERNATION_SECONDS = {"training": 60, "decode": 6}
# A step that takes this much longer than the median is attributed to a window.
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


def alternate(measured: Job, plain: Job, seconds: float) -> list[Pair]:
    """Runs the jobs in turns. Each turn's first step is dropped, since it pays for the GPU's context switch."""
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
    bench.sleep(SETTINGS_DELAY_SECONDS)
    alternation_seconds = ALTERNATION_SECONDS[load] * bench.scale
    before, memory = alternate(measured, plain, alternation_seconds), measured.call("memory")

    bench.agent.command("set", "enabled=true", "hardware_counters=true")
    steps = np.diff(measured.call("run", seconds=SECONDS * bench.scale))
    process, all_steps = bench.agent.process(), measured.call("steps_taken")
    bench.agent.command("set", "hardware_counters=false", "budget=0.5")
    bench.sleep(SETTINGS_DELAY_SECONDS)
    after, grown = alternate(measured, plain, alternation_seconds), measured.call("memory")
    excess = steps - np.median(steps)
    pauses = excess[excess > PAUSE_SECONDS]
    bench.keep("run", {"process": process, "ncu": truth, "steps": all_steps, "seconds": steps.tolist()})

    found = process["hardware_counters"] or {}
    ours = found.get("warp_instructions")
    note = found.get("not_counted") or f"{found.get('windows')} windows saw {found.get('seen_share') or 0:.1%}"
    yield Figure("instructions, % off ncu's", ours and 100 * (ours / all_steps / truth - 1), None, -5, 5, note)
    yield Figure("twins' part of them, %", 100 * (process["warp_instructions"] or 0) / all_steps / truth)

    paused = 100 * pauses.sum() / steps.sum()
    (low, high), (low_before, high_before) = (estimator.interval(estimator.means, it) for it in (after, before))
    steady = 100 * (1 - estimator.means(before) / estimator.means(after))
    margin = 100 * float(np.hypot(high - low, high_before - low_before)) / 2
    lost, note = paused + steady, f"in {steps.sum():.0f} s; reported {100 * process['overhead']:.2f}%"
    yield Figure("throughput lost with them, %", lost, (lost - margin, lost + margin), most=1, note=note)
    yield Figure("of it in pauses", paused, note=f"{len(pauses)}, the longest {1e3 * pauses.max(initial=0):.0f} ms")
    for kind, used in grown.items():
        yield Figure(f"{kind}, MB more than without them", (used - memory[kind]) / 1e6)


ROWS = [
    Row(f"counters.{load}", functools.partial(measure, load), SECONDS + 2 * alternation_seconds + 100)
    for load, alternation_seconds in ALTERNATION_SECONDS.items()
]
