"""How many times longer a counting twin takes than its original, for the kernels of the suite's workloads.

Under --exact every launch runs its twin, or with counts turned off the original, and the library logs what a pair of
events read for it. Events add a few microseconds to both, so the longer kernels are also judged apart.
"""

import contextlib
import functools
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator

from catalogue import HERE, PROGRAMS
from comparison import LONG_NANOSECONDS

from .agent import SETTINGS_DELAY_SECONDS
from .bench import Bench, Figures, Row
from .remote import Job
from .results import Figure

TWIN = re.compile(r"events read (\d+) ns for the counting twin: (\S+)")
ORIGINAL = re.compile(r"events read (\d+) ns: (\S+)")
# The faster round is used, since the first launch finds cold caches and the host can stall in any.
ROUNDS = 2


def next_round(job: Job) -> str:
    """Returns what the library logged in it."""
    logged = len(job.stderr())
    job.call("take_round")
    return job.stderr()[logged:]


def nanoseconds(reading: re.Pattern[str], logs: list[str]) -> dict[str, float]:
    """Each symbol's mean in its best round."""
    means = defaultdict(list)
    for log in logs:
        launches = defaultdict(list)
        for nanos, symbol in reading.findall(log):
            launches[symbol].append(int(nanos))
        for symbol, readings in launches.items():
            means[symbol].append(statistics.fmean(readings))
    return {symbol: min(found) for symbol, found in means.items()}


def measure(bench: Bench) -> Figures:
    variables = bench.agent.variables | {"WARPMETER_EXACT": "counts", "WARPMETER_LOG": "1"}
    programs = [program for program in PROGRAMS if program.kind in ("workload", "reference")]
    rounds: dict[str, Callable[[], str]] = {}

    @contextlib.contextmanager
    def guarded(name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            rounds.pop(name, None)
            bench.results.fail(f"{bench.name}.{name}", str(error))

    def program_rounds(name: str, command: list[object]) -> Callable[[], str]:
        numbers = iter(range(2 * ROUNDS))
        return lambda: bench.run(f"{name}.{next(numbers)}", command, variables).stderr

    jobs = {
        it.name: bench.job(it.name, variables, ["-m", "benchmarks.rounds", HERE / it.source])
        for it in programs
        if it.python
    }
    for program in programs:
        with guarded(program.name):
            if program.python:
                # A first round compiles the kernels and makes their twins.
                jobs[program.name].begin("take_round")
                rounds[program.name] = functools.partial(next_round, jobs[program.name])
            else:
                rounds[program.name] = program_rounds(program.name, bench.build(program))
    for name in jobs.keys() & rounds.keys():
        with guarded(name):
            jobs[name].answer()
    for name in jobs.keys() - rounds.keys():
        jobs[name].close()
    yield None

    def read_all(reading: re.Pattern[str]) -> dict[str, float]:
        found: dict[str, float] = {}
        for name, take_round in list(rounds.items()):
            with guarded(name):
                logs = [take_round() for _ in range(ROUNDS)]
                found |= {f"{name}/{symbol}": nanos for symbol, nanos in nanoseconds(reading, logs).items()}
        return found

    twins = read_all(TWIN)
    bench.agent.command("set", "metrics=timing")
    bench.sleep(SETTINGS_DELAY_SECONDS)
    # A new process's first launch comes before its settings, so that kernel may have no reading.
    originals = read_all(ORIGINAL)
    ratios = {kernel: nanos / originals[kernel] for kernel, nanos in twins.items() if originals.get(kernel)}
    ranked = sorted(ratios, key=ratios.__getitem__, reverse=True)
    bench.keep("kernels", {it: {"times": ratios[it], "original_nanoseconds": originals[it]} for it in ranked})

    long = [kernel for kernel in ranked if originals[kernel] > LONG_NANOSECONDS]
    for label, kernels in ("", ranked), (f" over {LONG_NANOSECONDS // 1000} us", long):
        median = statistics.median(map(ratios.__getitem__, kernels)) if kernels else None
        yield Figure(f"median{label}, times", median, most=3, note=f"{len(kernels)} of {len(twins)} counted kernels")
        yield Figure(
            f"worst{label}, times", ratios[kernels[0]] if kernels else None, most=20, note="".join(kernels[:1])
        )


ROWS = [Row("twins", measure, 80)]
