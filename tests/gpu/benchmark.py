"""Measures what warpmeter costs on a Hopper GPU, and how right its totals are, beside the targets.

Needs what suite.py needs, and the GPU to itself. The rows, in the order in which they run:
  in_place.LOAD    the library's share of a load's time, by a sampling profiler
  cost.LOAD        throughput lost against processes without the library, and torch.profiler's cost
  twins            counting twin over original, for the suite's kernels
  hook             what an unsampled launch costs
  throughput.LOAD  throughput lost, the reported overhead and torch.profiler's cost; for decode, the slowest steps
  server.NEIGHBOUR requests lost and the slowest one, for a server beside other work of its process
  server.parts     the same server alone, also without stacks and without samples
  autotuners       how often Triton's and cuDNN's choose as they do without warpmeter, and what Triton's measures
  totals.LOAD      totals against --exact and torch.profiler; for training, the time to first counts
  flops.LOAD       FLOPs against Nsight Compute's, and the tensor cores' utilisation against NVML's
  footprint.*      start_up and memory: what is added to PyTorch, and whether it grows; modules: the cost of loads
  ncu.LOAD         Nsight Compute's cost
  counters.LOAD    with hardware counters: instructions against Nsight Compute's, and throughput lost

All rows first prepare at once: they build, import and compile. Then each is measured with the others asleep.

--out receives, after each figure:
  table.txt       the figures beside their targets
  figures.json    the same, with each row's time and any failure
  ncu_flops.json  Nsight Compute's FLOPs for a step of each load, for --ncu-from
  logs.zip        each process's output, the agent's snapshots, and the time of every step
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import catalogue
from benchmarks import (
    autotuners,
    cost,
    counters,
    flops,
    footprint,
    hook,
    in_place,
    server,
    throughput,
    totals,
    twins,
    under_ncu,
)
from benchmarks.agent import Agent
from benchmarks.bench import Bench, Row
from benchmarks.results import Results
from runner import Runner
from suite import absolute, expand

MODULES = in_place, cost, twins, hook, throughput, server, autotuners, totals, flops, footprint, under_ncu, counters
ROWS = {row.name: row for module in MODULES for row in module.ROWS}
BASE_SECONDS = 30
PREPARE_TIMEOUT_SECONDS = 150
KERNELS = catalogue.Program("kernels.cubin", "tool", "benchmarks/kernels.cu", (catalogue.SM_90, "-cubin"))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--warpmeter", type=absolute, required=True, metavar="PATH", help="the binary under test")
    add("--out", type=absolute, metavar="DIR", help="where results go (default: a new temporary folder)")
    add("--only", nargs="+", default=["*"], metavar="ROW", help="names or globs among: " + ", ".join(ROWS))
    add("--seconds", type=float, default=BASE_SECONDS, metavar="S", help="of a run for totals; all scale with it (30)")
    add("--ncu-from", type=absolute, metavar="DIR", help="an earlier --out; ncu runs for the flops.* that it lacks")
    add("--deadline", type=int, default=1500, metavar="S", help="stop then, with what there is (default: 1500)")
    options = parser.parse_args()
    options.only = expand(parser, options.only, list(ROWS))
    if not options.warpmeter.is_file():
        parser.error(f"{options.warpmeter} is not a file")
    if options.ncu_from and not (options.ncu_from / flops.NCU_FILE).is_file():
        parser.error(f"{options.ncu_from} has no {flops.NCU_FILE}")
    if not options.seconds >= 3:
        parser.error("--seconds must be at least 3")
    options.out = options.out or Path(tempfile.mkdtemp(prefix="warpmeter-results-"))
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def environment(work: Path) -> dict[str, str | Path]:
    inherited = {name: value for name, value in catalogue.environment(work).items() if "WARPMETER_" not in name}
    paths = [catalogue.HERE, catalogue.HERE / "workloads", *filter(None, [inherited.get("PYTHONPATH")])]
    return inherited | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "BENCHMARK_KERNELS": work / KERNELS.name,
        "TORCHINDUCTOR_CACHE_DIR": work / "inductor-cache",
        # A pool of compilers would still be starting during a measurement.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


class RowRun:
    """Runs one row's two phases: preparing and measuring. A failure ends only that row."""

    def __init__(self, row: Row, bench: Bench) -> None:
        self.row, self.bench, self.figures = row, bench, row.run(bench)

    def guarded(self, seconds: float, work: Callable[[], object]) -> bool:
        self.bench.deadline = time.monotonic() + seconds
        try:
            work()
        except Exception as error:  # noqa: BLE001
            self.bench.runner.keep(f"{self.row.name}.failure.txt", traceback.format_exc())
            self.bench.results.fail(self.row.name, f"{type(error).__name__}: {error}")
            self.bench.close()
            return False
        return True

    def prepare(self) -> bool:
        return self.guarded(PREPARE_TIMEOUT_SECONDS, lambda: next(self.figures))

    def measure(self) -> None:
        def take_figures() -> None:
            self.bench.agent.reset()
            for figure in filter(None, self.figures):
                self.bench.results.add(self.row.name, figure)

        with self.bench.results.timed(self.row.name), self.bench:
            self.guarded(self.row.limit * max(1, self.bench.scale), take_figures)


def main() -> int:
    options = parse_options()
    results, scale = Results(options.out), options.seconds / BASE_SECONDS
    # The last processor is kept for the measured thread. The one before it may be its SMT sibling, and stays free.
    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cpus[:-2] or cpus)
    with tempfile.TemporaryDirectory(prefix="warpmeter-benchmark-", ignore_cleanup_errors=True) as folder:
        work = Path(folder)
        runner = Runner(work, options.out / "logs.zip", environment(work), options.deadline)
        for interruption in (signal.SIGINT, signal.SIGTERM):
            signal.signal(interruption, lambda *_: runner.expire())
        runner.run("kernels.build", KERNELS.build_command(work), 60)
        with Agent(runner, options.warpmeter, "agent") as agent:
            rows = [row for name, row in ROWS.items() if name in options.only]
            benches = [Bench(row.name, runner, agent, results, scale, cpus[-1], options.ncu_from) for row in rows]
            row_runs = [RowRun(row, bench) for row, bench in zip(rows, benches)]
            with results.timed("preparing"), ThreadPoolExecutor(len(row_runs)) as pool:
                prepared = list(pool.map(RowRun.prepare, row_runs))
            for row_run, is_prepared in zip(row_runs, prepared):
                if is_prepared:
                    row_run.measure()
    print(f"\n{results.text()}\nresults in {options.out}")
    return int(not results.all_met())


if __name__ == "__main__":
    sys.exit(main())
