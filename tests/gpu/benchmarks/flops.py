"""The FLOPs of a default run against ncu's for one step, and `tensor_utilization` against NVML's tensor activity."""

import functools
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import ncu

from .bench import Bench, Figures, Row
from .remote import Job
from .results import Figure

SECONDS, WARM_UP_SECONDS = 30, 2
LOADS = "training", "fp8", "convnet", "resnet", "compiled", "decode", "jax", "cupy"
NCU_FILE = "ncu_flops.json"
# ncu replays each kernel several times, and a step can have over a thousand.
MAX_NCU_SECONDS = 400
# The agent's tensor activity is a mean over 5 s, which it then gives for another 5. So for this long after a load has
# begun, it can include time from before.
ACTIVITY_LAG_SECONDS = 10


def stored_flops(folder: Path | None) -> dict[str, float]:
    return json.loads((folder / NCU_FILE).read_text()) if folder and (folder / NCU_FILE).exists() else {}


def flops_by_ncu(bench: Bench, profiled: Job, load: str, log: str) -> float:
    profiled.call("load", name=load)
    profiled.call("step_for_ncu")
    profiled.close()
    bench.runner.keep(log, text := bench.runner.read(log))
    total = sum(sum(kernel.values()) for kernel in ncu.flops(text).values())
    if not total:
        raise RuntimeError(f"ncu gave no counts: {ncu.errors(text)[:1]}")
    return total


def watch_device(bench: Bench, done: Event) -> list[dict]:
    """The agent's readings of the GPU until `done`, for a load that has just warmed up."""
    readings = []
    done.wait(ACTIVITY_LAG_SECONDS - WARM_UP_SECONDS)
    while not done.wait(2):
        readings.append(bench.agent.snapshot()["devices"][0])
    return readings


def against_nvml(tensor_utilization: float, readings: list[dict]) -> Figures:
    """NVML's activity is a share of the GPU's cycles. The agent's estimate from it also allows for a lower clock."""
    for field, name in ("tensor_activity", "NVML's"), ("tensor_utilization", "the estimate from it"):
        title, shares = f"tensor_utilization, points off {name}", [it[field] for it in readings]
        if not shares or None in shares:
            yield Figure(title, None, None, -5, 5, "NVML has none" if shares else "the run was too short")
        else:
            share = statistics.mean(shares)
            yield Figure(title, 100 * (tensor_utilization - share), None, -5, 5, f"which is {share:.1%}")


def measure(load: str, bench: Bench) -> Figures:
    log, truth = f"{bench.name}.csv", stored_flops(bench.ncu_from).get(load)
    measured = bench.job("measured", bench.agent.variables)
    if not truth:
        profiled = bench.job("ncu", {}, under=ncu.flops_command(bench.runner.work / log))
        profiled.await_imports()
    measured.await_imports()
    yield None

    truth = truth or flops_by_ncu(bench, profiled, load, log)
    known = stored_flops(bench.ncu_from) | stored_flops(bench.results.folder) | {load: truth}
    (bench.results.folder / NCU_FILE).write_text(json.dumps(known, indent=1) + "\n")

    measured.call("load", name=load)
    measured.call("run", seconds=WARM_UP_SECONDS)
    before, done = bench.agent.process(), Event()
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch_device, bench, done)
        try:
            times = measured.call("run", seconds=SECONDS * bench.scale)
        finally:
            done.set()
    after, readings = bench.agent.process(), watcher.result()
    bench.keep("run", {"before": before, "after": after, "ncu": truth, "readings": readings})

    flops = sum((after["flops"] or {}).values()) - sum((before["flops"] or {}).values())
    yield Figure("FLOPs, % off ncu's", 100 * (flops / (len(times) - 1) / truth - 1), None, -3, 3)
    yield Figure("flops_coverage, %", 100 * (after["flops_coverage"] or 0), None, 95)
    start, end = ((it["tensor_utilization"] or 0) * it["wall_seconds"] for it in (before, after))
    yield from against_nvml((end - start) / (times[-1] - times[0]), readings)


ROWS = [Row(f"flops.{load}", functools.partial(measure, load), SECONDS + MAX_NCU_SECONDS + 60) for load in LOADS]
