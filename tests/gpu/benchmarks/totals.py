"""A sampled run's totals against --exact's and torch.profiler's, and how soon it has counts.

Set-up is subtracted from each. A load's steps are identical, so the reference is extrapolated from a few. The load with
a growing context is a single step, which all three run in full.
"""

import functools
import time
from dataclasses import dataclass
from typing import Any

from comparison import coalescence

from .agent import SETTINGS_DELAY_SECONDS, Agent, Process
from .bench import Bench, Figures, Row
from .results import Figure

SUMS = ("launches", "gpu_time_seconds", "warp_instructions", "sectors", "ideal_sectors")
COVERED_SHARE, POLL_SECONDS = 0.9, 0.25


@dataclass(frozen=True)
class Plan:
    seconds: float
    first_steps: int
    exact_steps: int
    profiled_steps: int
    # A training loop need not wait for its GPU, which leaves no idle moment in which to load twins.
    waits: bool = True


PLANS = {
    "training": Plan(30, 3, 2, 60, waits=False),
    "decode": Plan(30, 3, 5, 100),
    "tokens": Plan(8, 3, 5, 100),
    "eager": Plan(4, 3, 5, 100),
    "medium": Plan(6, 3, 5, 100),
    "ungraphed": Plan(6, 3, 5, 100),
    "growing": Plan(0, 0, 1, 1),
}


def delta(before: Process, after: Process) -> dict[str, Any]:
    return {field: None if after[field] is None else after[field] - (before[field] or 0) for field in SUMS}


def counted_exactly(bench: Bench, load: str) -> dict[str, Any]:
    """Other processes on the GPU do not change counts. A separate agent keeps this process apart from them."""
    with Agent(bench.runner, bench.agent.warpmeter, f"{bench.name}.agent") as agent:
        job = bench.job("exact", agent.variables | {"WARPMETER_EXACT": "counts"})
        job.call("load", name=load, steps=PLANS[load].first_steps)
        before = agent.process()
        job.call("run", steps=PLANS[load].exact_steps)
        after = agent.process()
        job.close()
    bench.keep("exact", {"before": before, "after": after})
    return delta(before, after)


def counted_share(process: Process, last: Process) -> float:
    """Kernels are weighted by their time at the end. Any that is not NVIDIA's is taken to be countable."""
    weights = {it["symbol"]: it["gpu_time_seconds"] or 0 for it in last["kernels"] if it["origin"] == "program"}
    counted = sum(weights.get(it["symbol"], 0) for it in process["kernels"] if it["counted_launches"])
    return float(counted / (sum(weights.values()) or 1))


def first_counts(history: list[Process]) -> Figure:
    for process in history:
        if (share := counted_share(process, history[-1])) >= COVERED_SHARE:
            break
    seconds = process["wall_seconds"] if share >= COVERED_SHARE else None
    return Figure("first counts, s", seconds, most=10, note=f"for {share:.0%} of the countable time")


def compare_total(name: str, ours: float | None, truth: float, error: float | None, is_varied: bool) -> Figures:
    """Where launches vary, the target is that the stated error covers the truth."""
    off = None if ours is None else 100 * (ours / truth - 1)
    note = f"stated error {100 * error / truth:.2f}%" if error is not None else ""
    yield Figure(f"{name}, % off", off, note=note) if is_varied else Figure(f"{name}, % off", off, None, -3, 3, note)
    if is_varied:
        errors = (ours - truth) / error if ours is not None and error else 0 if ours == truth else None
        yield Figure(f"{name}, stated errors off", errors, least=-2, most=2)


def measure(load: str, bench: Bench) -> Figures:
    plan, job = PLANS[load], bench.job("sampled", bench.agent.variables)
    exact = counted_exactly(bench, load)
    job.await_imports()
    yield None

    job.call("load", name=load, steps=plan.first_steps)
    history, end = [bench.agent.process()], time.monotonic() + plan.seconds * bench.scale
    job.begin("run", seconds=plan.seconds * bench.scale, steps=1, waits=plan.waits)
    while load == "training" and time.monotonic() < end:
        bench.sleep(POLL_SECONDS)
        history.append(bench.agent.process())
    steps = len(job.answer()) - 1
    history.append(after := bench.agent.process())
    bench.keep("sampled", {"steps": steps, "before": history[0], "after": after})
    ours, is_varied = delta(history[0], after), load == "growing"
    if load == "training":
        yield first_counts(history)
    if load in ("training", "decode"):
        yield Figure("time outside NVIDIA's with counts, %", 100 * counted_share(after, after), least=99)

    truth = exact["warp_instructions"] * steps / plan.exact_steps
    yield from compare_total(
        "instructions", ours["warp_instructions"], truth, after["warp_instructions_error"], is_varied
    )
    points = 100 * (coalescence(ours) - coalescence(exact)) if coalescence(ours) else None
    yield Figure("coalescence, points off", points, least=-2, most=2)

    # In the same process, which has the same kernels and a GPU as warm.
    bench.agent.enable(False)
    bench.sleep(SETTINGS_DELAY_SECONDS)
    trace = job.call("profile", steps=plan.profiled_steps, waits=plan.waits)
    bench.keep("profiled", trace)
    truth = trace["gpu_time_seconds"] * steps / plan.profiled_steps
    yield from compare_total("GPU time", ours["gpu_time_seconds"], truth, after["gpu_time_seconds_error"], is_varied)
    truth = trace["launches"] * steps / plan.profiled_steps
    note = f"of {truth:.0f}" + ", but the profiler's steps differ" * bool(trace["launches"] % plan.profiled_steps)
    yield Figure("launches, off by", ours["launches"] - truth, least=0, most=0, note=note)


ROWS = [Row(f"totals.{load}", functools.partial(measure, load), plan.seconds + 40) for load, plan in PLANS.items()]
