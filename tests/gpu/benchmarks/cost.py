"""The library's whole cost: long-lived processes with it against processes without it, which take turns on the GPU.

A machine's speed drifts, so turns are short, in random order, and adjusted by a probe of that speed. Each process also
has a speed of its own, so each side has several, and the confidence interval comes from how they differ. A disabled
library is the control, and should lose nothing.
"""

import functools
import random
import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from catalogue import SM_90, Program

from . import estimator
from .agent import Process
from .bench import Bench, Figures, Row
from .remote import Job
from .results import COUNTED, LOST, PROFILER, STEP, UNSAMPLED_LOST, Figure
from .throughput import beside_profiler, counted_launches, overhead_seconds

WITHOUT, WITH, UNSAMPLED, DISABLED = "without", "with", "unsampled", "disabled"
# How many processes each side has, and what they have in their environment besides the library.
SIDES: dict[str, tuple[int, dict[str, str]]] = {
    WITHOUT: (6, {}),
    WITH: (6, {}),
    UNSAMPLED: (3, {"WARPMETER_BUDGET": "0"}),
    DISABLED: (3, {"WARPMETER_DISABLE": "1"}),
}
REQUESTS = Program("requests.so", "tool", "benchmarks/requests.cu", (SM_90, "-shared", "-Xcompiler=-fPIC"))
CPU_SPEED = Program("cpu_speed.so", "tool", "benchmarks/cpu_speed.cpp", ("-O2", "-shared", "-Xcompiler=-fPIC"))
TURN_SECONDS = 0.03
# A process earns its budget until it has given the GPU nothing to do for this long.
IDLE_AFTER_SECONDS = 0.5
# The processes get in each other's way while they warm up, so their twins are slow to load. The debt from that would
# outlast the turns, which would then have no samples to pay for. So they warm up with a larger budget, and then take
# turns for a while with one that repays any debt. They lose what they have saved by then when the budget is lowered.
WARM_UP_BUDGET = 5
REPAYING_BUDGET, REPAYING_SECONDS = 50, 2


# For each process, the seconds of its turn and the mean probe of the processor's speed.
Round = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Plan:
    seconds: float
    # All processes warm up at once, for this long and for at least so many steps.
    warm_up_seconds: float = 5
    warm_up_steps: int = 3
    is_pinned: bool = True


# `second_context` changes its processes for good, and so comes last.
PLANS = {
    "generate": Plan(50, warm_up_seconds=10, warm_up_steps=128),
    "convnet": Plan(40, warm_up_seconds=10),
    "training": Plan(25),
    "decode": Plan(15),
    "eager": Plan(30),
    "waits": Plan(30),
    "threads": Plan(25, is_pinned=False),
    "recurrent": Plan(30),
    "second_context": Plan(30),
}


class Cohort:
    """The processes of all sides. They serve every load in turn, since starting them takes as long as measuring one."""

    lock = threading.Lock()
    shared: "Cohort | None" = None

    def __init__(self, bench: Bench) -> None:
        self.jobs: dict[str, Job] = {}
        self.sides = {side: [f"{side}.{index}" for index in range(count)] for side, (count, _) in SIDES.items()}
        for side, names in self.sides.items():
            # Python's sets would otherwise have another order, and another speed, in each process.
            variables = SIDES[side][1] | ({} if side == WITHOUT else bench.agent.variables) | {"PYTHONHASHSEED": "0"}
            self.jobs |= {name: bench.lasting_job(f"cost.{name}", variables) for name in names}
        bench.build(CPU_SPEED)
        # torch.profiler leaves a process slower, so it has one of its own.
        self.profiled = bench.lasting_job("cost.profiled", {})
        self.profiled.begin("import_models")
        self.call_all("import_models")
        self.profiled.answer()
        for name, job in self.jobs.items():
            job.call("rename", name=name)

    @classmethod
    def of(cls, bench: Bench) -> "Cohort":
        with cls.lock:
            cls.shared = cls.shared or cls(bench)
            return cls.shared

    def call_all(self, function: str, **arguments: Any) -> list[Any]:
        for job in self.jobs.values():
            job.begin(function, **arguments)
        return [job.answer() for job in self.jobs.values()]

    def take_round(self, steps: int, first: int) -> Round:
        """Gives each process a turn of the same steps."""
        order = random.sample(list(self.jobs), len(self.jobs))
        return {name: self.jobs[name].call("probed_turn", steps=steps, first=first) for name in order}

    def totals(self, rounds: list[Round]) -> dict[str, list[float]]:
        """For each side, the seconds of each of its processes, as if the processor had kept to its usual speed."""
        seconds, probes = np.array([[it[name] for name in self.jobs] for it in rounds]).transpose(2, 0, 1)
        adjusted = dict(zip(self.jobs, (seconds / estimator.slowdowns(list(seconds), list(probes))).sum(axis=0)))
        return {side: [adjusted[name] for name in names] for side, names in self.sides.items()}


def sampled_processes(bench: Bench, cohort: Cohort) -> list[Process]:
    by_name = {process["name"]: process for process in bench.agent.processes()}
    return [by_name[name] for name in cohort.sides[WITH]]


def measure(load: str, bench: Bench) -> Figures:
    cohort, plan = Cohort.of(bench), PLANS[load]
    if load == "threads":
        bench.build(REQUESTS)
    yield None

    bench.agent.set(f"budget={WARM_UP_BUDGET}")
    cohort.call_all("unpin")
    cohort.call_all("load", name=load)
    cohort.call_all("run", seconds=plan.warm_up_seconds, steps=plan.warm_up_steps)
    if plan.is_pinned:
        cohort.call_all("pin", cpu=bench.cpu)
    step_seconds = float(np.median([seconds for seconds, _ in cohort.take_round(2, 0).values()])) / 2
    steps = max(1, round(TURN_SECONDS / step_seconds))
    bench.agent.set(f"budget={REPAYING_BUDGET}")
    repaid = time.monotonic() + REPAYING_SECONDS
    while time.monotonic() < repaid:
        cohort.take_round(steps, 0)
    # A process earns between its turns too. It is to have for each turn what 1% would give it if it ran alone.
    turn = steps * step_seconds
    bench.agent.set(f"budget={turn / min(turn * len(cohort.jobs), turn + IDLE_AFTER_SECONDS):.4f}")
    cohort.take_round(steps, 0)

    before, rounds, end = sampled_processes(bench, cohort), [], time.monotonic() + plan.seconds * bench.scale
    while time.monotonic() < end:
        rounds.append(cohort.take_round(steps, first=len(rounds) * steps))
    after = sampled_processes(bench, cohort)
    bench.keep("turns", {"rounds": rounds, "before": before, "after": after})
    cohort.call_all("unload")
    cohort.profiled.call("load", name=load)
    profiler, _ = beside_profiler(cohort.profiled, step_seconds)
    cohort.profiled.call("unload")

    totals = cohort.totals(rounds)
    lost, low, high = estimator.loss(totals[WITH], totals[WITHOUT])
    yield Figure(STEP, 1e3 * step_seconds)
    yield Figure(LOST, lost, (low, high), most=1, note=f"{len(rounds)} rounds")
    for side, name, limit in (UNSAMPLED, UNSAMPLED_LOST, 0.5), (DISABLED, "with the library disabled, %", None):
        value, *interval = estimator.loss(totals[side], totals[WITHOUT])
        yield Figure(name, value, (interval[0], interval[1]), most=limit)
    yield Figure(COUNTED, sum(map(counted_launches, after)) - sum(map(counted_launches, before)), least=1)
    seconds = sum(it[name][0] for it in rounds for name in cohort.sides[WITH])
    reported = 100 * (sum(map(overhead_seconds, after)) - sum(map(overhead_seconds, before))) / seconds
    gaps, note = (reported - high, reported - low), f"reported {reported:.2f}%"
    yield Figure("reported less lost, points", reported - lost, gaps, -0.3, 0.3, note)
    yield Figure(PROFILER, profiler)


ROWS = [Row(f"cost.{load}", functools.partial(measure, load), plan.seconds + 90) for load, plan in PLANS.items()]
