"""What the library costs a program that never stops stepping.

The program switches sampling on and off between its steps. Launches are counted in both kinds of window, so what that
costs comes from the row `hook`, and is added.
"""

import functools
from dataclasses import dataclass

import numpy as np

from . import estimator, hook
from .agent import Process
from .bench import Bench, Figures, Row
from .estimator import Pair, Ratio
from .remote import Job
from .results import COUNTED, IDLE_HOOK, LOST, PROFILER, STEP, Figure

# Long enough to make the twins, and to spend the credit that a process starts with.
WARM_UP_SECONDS = 4
# The machine's speed drifts by far more than 1%, but rarely within windows this short.
WINDOW_SECONDS = 0.015
IDLE_SECONDS = 0.5
PROFILED_SECONDS, MAX_PROFILED_STEPS = 0.3, 150


@dataclass(frozen=True)
class Plan:
    seconds: float
    # How many times longer the windows with sampling are than those without. Steady steps need only a short baseline.
    on_off_ratio: int = 1


PLANS = {
    "eager": Plan(50),
    "decode": Plan(20),
    "training": Plan(45),
    "compiled": Plan(45),
    "many_blocks": Plan(12, on_off_ratio=6),
    "persistent": Plan(40, on_off_ratio=12),
}


def slowdown(name: str, ratio: Ratio, limit: float, pairs: list[Pair]) -> Figure:
    value, low, high = (100 * (it - 1) for it in (ratio(pairs), *estimator.interval(ratio, pairs)))
    return Figure(
        f"{name}, % longer", value, (low, high), most=limit, note=f"of {sum(len(on) for on, _ in pairs)} steps"
    )


def counted_launches(process: Process) -> int:
    return sum(kernel["counted_launches"] for kernel in process["kernels"])


def overhead_seconds(process: Process) -> float:
    return process["overhead"] * process["wall_seconds"]


def beside_profiler(job: Job, step_seconds: float) -> tuple[float, float]:
    """How many times longer torch.profiler makes a step, and the launch calls in a second."""
    # The profiler's threads would inherit the one processor.
    job.call("unpin")
    steps = max(3, min(MAX_PROFILED_STEPS, int(PROFILED_SECONDS / step_seconds)))
    plain = [job.call("turn", steps=steps, first=0) for _ in range(2)][-1]
    trace = job.call("profile", steps=steps)
    # The first step starts the profiler up.
    return (trace["times"][-1] - trace["times"][1]) / sum(plain[1:]), trace["calls"] / steps / step_seconds


def measure(load: str, bench: Bench) -> Figures:
    job = bench.job("worker", bench.agent.variables | {"WARPMETER_RUN_SOCKET": bench.runner.work / f"{load}.switch"})
    if load == "compiled":
        fill_compiler_cache(bench)
    job.await_imports()
    yield None

    job.call("load", name=load)
    job.call("pin", cpu=bench.cpu)
    step_seconds = float(np.median(np.diff(job.call("run", seconds=WARM_UP_SECONDS))))
    before, steps = bench.agent.process(), max(1, int(WINDOW_SECONDS / step_seconds))
    seconds, on_off_ratio = PLANS[load].seconds * bench.scale, PLANS[load].on_off_ratio
    windows = job.call("alternate", seconds=seconds, steps_on=steps * on_off_ratio, steps_off=steps)
    after = bench.agent.process()
    idle = job.call("run", seconds=IDLE_SECONDS)
    idle_share = (overhead_seconds(bench.agent.process()) - overhead_seconds(after)) / (idle[-1] - idle[0])
    bench.keep("steps", {"windows": windows, "before": before, "after": after})
    fresh_windows = job.call("beside_fresh", name=load, seconds=2, steps=steps) if load == "decode" else []
    profiler, calls = beside_profiler(job, step_seconds)

    # The GPU is idle before a window's first step. That matters for short steps, so the first is dropped there.
    pairs, beside_fresh = (
        [(np.array(a[steps > 3 :]), np.array(b[steps > 3 :])) for a, b in it] for it in (windows, fresh_windows)
    )
    nanos = bench.results.value(hook.NAME, hook.AS_IN_PYTORCH)
    by_hook = 100 * calls * max(0, nanos or 0) * 1e-9
    ratios = estimator.means(pairs), *estimator.interval(estimator.means, pairs)
    lost, low, high = (100 * (1 - 1 / ratio) + by_hook for ratio in ratios)
    yield Figure(STEP, 1e3 * step_seconds)
    yield Figure(LOST, lost, (low, high), most=1, note=f"{len(pairs)} pairs")
    note = "needs the row hook" if nanos is None else f"{calls:.0f} calls a second"
    yield Figure(IDLE_HOOK, None if nanos is None else by_hook, note=note)
    coverage = "unknown" if after["coverage"] is None else f"{after['coverage']:.0%}"
    yield Figure(COUNTED, counted_launches(after) - counted_launches(before), least=1, note=f"coverage {coverage}")

    on, off = (sum(map(sum, side)) for side in zip(*windows))
    reported = 100 * (overhead_seconds(after) - overhead_seconds(before) - idle_share * off) / on
    gaps, note = (reported - high, reported - low), f"reported {reported:.2f}%"
    yield Figure("reported less lost, points", reported - lost, gaps, -0.5, 0.5, note)
    if load == "decode":
        yield slowdown("99th percentile", estimator.percentile(99), 3, pairs)
        yield slowdown("99.9th percentile", estimator.percentile(99.9), 10, pairs)
        # On and off windows cannot show a permanent slowdown of a graph that has been sampled.
        yield slowdown("median beside an unsampled graph", estimator.percentile(50), 1, beside_fresh)
    yield Figure(PROFILER, profiler)


def fill_compiler_cache(bench: Bench) -> None:
    """In a process of its own, since the one that is measured must not have launched before its turn."""
    compiler = bench.job("compiler", {})
    compiler.call("load", name="compiled")
    compiler.close()


ROWS = [Row(f"throughput.{load}", functools.partial(measure, load), plan.seconds + 40) for load, plan in PLANS.items()]
