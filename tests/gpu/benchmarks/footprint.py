"""The start-up time and memory that the library adds to PyTorch's training, and whether the memory grows.

Start-up runs from CUDA's start to the end of the first step. Before that the library does only what it does in a
program that never uses CUDA. Each start is in a new child of a process that has done its imports, since many such
processes at once make the times far noisier.
"""

import statistics
from typing import Any

from .bench import Bench, Figures, Row, in_turns
from .remote import Job
from .results import Figure
from .throughput import overhead_seconds

# With fewer pairs, even their whole range is not a 95% confidence interval of the median.
MIN_PAIRS = 6
# Long enough for all twins to be made.
TRAINING_SECONDS = 8
MAX_ADDED_MEGABYTES = {"RSS": 40, "GPU memory": 16}
REPEATS = {"launches": 1_000_000, "module_loads": 10_000}
# The driver takes GPU memory in pieces of 2 MiB.
MAX_GROWTH_MEGABYTES = 2.1

Memory = dict[str, int]


def training_peak(job: Job, seconds: float) -> Any:
    job.call("load", name="training")
    job.call("run", seconds=seconds)
    return job.call("memory", rss="VmHWM")


def growth(job: Job, work: str, count: int) -> Memory:
    job.call(work, count=count // 20)
    before = job.call("memory")
    job.call(work, count=count)
    return {kind: used - before[kind] for kind, used in job.call("memory").items()}


def start(bench: Bench, name: str, preloaded: bool) -> Job:
    return bench.job(f"{name}.preloaded", bench.agent.variables) if preloaded else bench.job(f"{name}.plain", {})


def start_up(bench: Bench) -> Figures:
    jobs = {preloaded: start(bench, "parent", preloaded) for preloaded in (False, True)}
    for job in jobs.values():
        job.await_imports()
    yield None

    pairs, seconds = range(int(MIN_PAIRS * max(1, 1.5 * bench.scale))), {}
    # The first start reads the libraries from the disk.
    for pair, preloaded in [(-1, False), *in_turns([True, False], len(pairs))]:
        seconds[pair, preloaded], was_measured = jobs[preloaded].call("start_in_child", name="training")
        if was_measured != preloaded:
            raise RuntimeError("the library did not follow the child")
    added = sorted(1e3 * (seconds[pair, True] - seconds[pair, False]) for pair in pairs)
    # A 95% confidence interval of the median, from order statistics: sqrt(n) ranks on each side.
    cut = max(0, int(len(added) / 2 - len(added) ** 0.5))
    note = f"to {statistics.median(seconds[pair, False] for pair in pairs):.2f} s"
    yield Figure("start-up, ms more", statistics.median(added), (added[cut], added[-1 - cut]), most=100, note=note)


def memory(bench: Bench) -> Figures:
    plain, preloaded = start(bench, "worker", False), start(bench, "worker", True)
    plain.await_imports()
    preloaded.await_imports()
    yield None

    counts = {work: int(count * bench.scale) for work, count in REPEATS.items()}
    plain_peak = training_peak(plain, 1)
    plain_growth = {work: growth(plain, work, count) for work, count in counts.items()}
    plain.close()

    peak = training_peak(preloaded, TRAINING_SECONDS)
    note = f"with {sum(bool(it['counted_launches']) for it in bench.agent.process()['kernels'])} kernels counted"
    for kind, limit in MAX_ADDED_MEGABYTES.items():
        yield Figure(f"peak {kind}, MB more", (peak[kind] - plain_peak[kind]) / 1e6, most=limit, note=note)
    for work, count in counts.items():
        for kind, grown in growth(preloaded, work, count).items():
            megabytes = (grown - plain_growth[work][kind]) / 1e6
            yield Figure(
                f"{kind} over {work.replace('_', ' ')}, MB",
                megabytes,
                most=MAX_GROWTH_MEGABYTES,
                note=f"{count} of them",
            )


def modules(bench: Bench) -> Figures:
    """A job that loads a module for each launch, as a compiler's search does."""
    job = start(bench, "worker", True)
    job.await_imports()
    yield None

    job.call("load", name="eager")
    # This spends the credit that a process starts with.
    job.call("module_loads", count=REPEATS["module_loads"] // 2)
    before = bench.agent.process()
    job.call("module_loads", count=REPEATS["module_loads"])
    after = bench.agent.process()
    bench.keep("run", {"before": before | {"kernels": None}, "after": after | {"kernels": None}})
    spent, seconds = overhead_seconds(after) - overhead_seconds(before), after["wall_seconds"] - before["wall_seconds"]
    yield Figure("reported overhead, %", 100 * spent / seconds, most=1, note=f"over {seconds:.1f} s")


ROWS = [
    Row("footprint.start_up", start_up, 70),
    Row("footprint.memory", memory, 90),
    Row("footprint.modules", modules, 40),
]
