"""What Nsight Compute costs a step, with the metrics and kernels that warpmeter counts."""

import functools

import ncu

from . import throughput
from .bench import Bench, Figures, Row
from .results import NCU, STEP, Figure

# ncu takes about 0.1 s for each launch, so it profiles only a step's first few, and the figure is a lower bound.
LAUNCHES = 8


def measure(load: str, bench: Bench) -> Figures:
    log = f"{bench.name}.csv"
    options = ["--profile-from-start", "off", "--launch-count", str(LAUNCHES + 1)]
    job = bench.job("worker", {}, under=[*ncu.command(bench.runner.work / log), *options])
    job.await_imports()
    yield None

    try:
        job.call("load", name=load)
        idle = job.call("run", steps=3)
        job.call("start_ncu")
        times = job.call("run", steps=1)
    finally:
        job.close()
        bench.runner.keep(log, text := bench.runner.read(log))
        if errors := ncu.errors(text):
            raise RuntimeError(errors[0])
    # Even an idle ncu slows launches down.
    millis = bench.results.value(f"throughput.{load}", STEP)
    note = f"for at most {LAUNCHES} of a step's launches" + ("" if millis else "; over a step under an idle ncu")
    yield Figure(NCU, (times[-1] - times[-2]) / (millis / 1e3 if millis else idle[-1] - idle[-2]), note=note)


ROWS = [Row(f"ncu.{load}", functools.partial(measure, load), 45) for load in throughput.PLANS]
