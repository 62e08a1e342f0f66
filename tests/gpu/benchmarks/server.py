"""What a server of 10 us requests loses, beside each kind of other work in its process."""

import dataclasses
import functools
import statistics

import numpy as np
from harm import SERVER

from . import estimator
from .bench import Bench, Figures, Row
from .results import Figure

NEIGHBOURS = "none", "copies", "resident", "long", "full", "pageable"
PAIRS = 6
SECONDS = 3


def measure(neighbour: str, bench: Bench) -> Figures:
    program = dataclasses.replace(SERVER, name=f"server_{neighbour}")
    command = [*bench.build(program), neighbour, str(SECONDS * bench.scale)]
    yield None
    sides, windows, slowest = [], [], {False: [], True: []}
    for pair in range(PAIRS):
        for is_measured in (False, True) if pair % 2 else (True, False):
            variables = {"SERVER_CPU": str(bench.cpu)} | (bench.agent.variables if is_measured else {})
            figures = bench.run(f"{pair}.{'with' if is_measured else 'without'}", command, variables).tagged("figure")
            sides.append(is_measured)
            windows.append(np.array(figures["windows"].split(), dtype=float).reshape(-1, 3).T)
            slowest[is_measured].append(float(figures["slowest"]) * 1e3)
    served, seconds, probes = zip(*windows)
    slowdowns = estimator.slowdowns([time / count for time, count in zip(seconds, served)], probes)
    means = np.array([(time / by).sum() / count.sum() for time, by, count in zip(seconds, slowdowns, served)])
    lost, low, high = estimator.loss(list(means[sides]), list(means[np.logical_not(sides)]))
    yield Figure("requests lost, %", lost, (low, high), most=2, note=f"of {1e6 * np.median(means):.1f} us each")
    usual = statistics.median(slowest[False])
    yield Figure("slowest request, ms more", max(slowest[True]) - usual, most=5, note=f"than {usual:.2f} ms")


ROWS = [Row(f"server.{neighbour}", functools.partial(measure, neighbour), 80) for neighbour in NEIGHBOURS]
