"""What a server of 10 us requests loses, beside each kind of other work in its process."""

import dataclasses
import functools
import statistics

from harm import SERVER

from .bench import Bench, Figures, Row
from .results import Figure

NEIGHBOURS = "none", "copies", "resident", "long"
PAIRS = 3
SECONDS = 4


def measure(neighbour: str, bench: Bench) -> Figures:
    program = dataclasses.replace(SERVER, name=f"server_{neighbour}")
    command = [*bench.build(program), neighbour, str(SECONDS * bench.scale)]
    yield None
    losses, slowest = [], {False: [], True: []}
    for pair in range(PAIRS):
        served = {}
        for is_measured in (False, True) if pair % 2 else (True, False):
            variables = {"SERVER_CPU": str(bench.cpu)} | (bench.agent.variables if is_measured else {})
            figures = bench.run(f"{pair}.{'with' if is_measured else 'without'}", command, variables).tagged("figure")
            served[is_measured] = int(figures["served"])
            slowest[is_measured].append(float(figures["slowest"]) * 1e3)
        losses.append(100 * (1 - served[True] / served[False]))
    yield Figure("requests lost, %", statistics.median(losses), most=2, note=", ".join(f"{it:.1f}" for it in losses))
    usual = statistics.median(slowest[False])
    yield Figure("slowest request, ms more", max(slowest[True]) - usual, most=5, note=f"than {usual:.2f} ms")


ROWS = [Row(f"server.{neighbour}", functools.partial(measure, neighbour), 60) for neighbour in NEIGHBOURS]
