"""What a server of 10 us requests loses, beside each kind of other work in its process.

The row `server.parts` finds where the loss comes from. It runs the server alone, twice as often, and also with parts of
the library switched off.
"""

import dataclasses
import functools
import statistics
from typing import Any

import numpy as np
from harm import SERVER

from . import estimator
from .bench import Bench, Figures, Row, in_turns
from .results import Figure

NEIGHBOURS = "none", "copies", "resident", "long", "full", "pageable"
ROUNDS = 6
SECONDS = 3
WITHOUT, WITH = "without", "with"
# The further sides of `server.parts`: the name of each one's figure, and what it has in its environment.
PARTS = {
    "stackless": ("without stacks, %", {"WARPMETER_STACKS": "0"}),
    "unsampled": ("without samples, %", {"WARPMETER_BUDGET": "0"}),
}


@dataclasses.dataclass(frozen=True)
class ServerRun:
    side: str
    # For each window of a millisecond: its requests, its seconds, and the probe of the processor's speed.
    served: estimator.Window
    seconds: estimator.Window
    probes: estimator.Window
    slowest_milliseconds: float
    reported_overhead: float | None


def run_server(bench: Bench, command: list[Any], side: str, round_number: int) -> ServerRun:
    variables: dict[str, Any] = {"SERVER_CPU": str(bench.cpu)}
    if side != WITHOUT:
        variables |= bench.agent.variables | (PARTS[side][1] if side in PARTS else {})
    figures = bench.run(f"{round_number}.{side}", command, variables).tagged("figure")
    report = bench.agent.last_ended() if side != WITHOUT else None
    if report:
        bench.keep(f"{round_number}.{side}", report)
    served, seconds, probes = np.array(figures["windows"].split(), dtype=float).reshape(-1, 3).T
    return ServerRun(
        side, served, seconds, probes, 1e3 * float(figures["slowest"]), report["overhead"] if report else None
    )


def request_seconds(runs: list[ServerRun]) -> dict[str, list[float]]:
    """For each side, each run's mean time for a request, as if the processor had kept to its usual speed."""
    slowdowns = estimator.slowdowns([run.seconds / run.served for run in runs], [run.probes for run in runs])
    means: dict[str, list[float]] = {}
    for run, slowdown in zip(runs, slowdowns):
        means.setdefault(run.side, []).append(float((run.seconds / slowdown).sum() / run.served.sum()))
    return means


def reported(runs: list[ServerRun], side: str) -> str:
    shares = [run.reported_overhead for run in runs if run.side == side and run.reported_overhead is not None]
    return f"reported {statistics.mean(shares):.2%}" if shares else "none reported"


def measure(neighbour: str, parts: list[str], rounds: int, bench: Bench) -> Figures:
    program = dataclasses.replace(SERVER, name=bench.name.replace(".", "_"))
    command = [*bench.build(program), neighbour, str(SECONDS * bench.scale)]
    yield None

    runs = [run_server(bench, command, side, number) for number, side in in_turns([WITH, WITHOUT, *parts], rounds)]

    means = request_seconds(runs)
    lost, low, high = estimator.loss(means[WITH], means[WITHOUT])
    note = f"of {1e6 * statistics.median(means[WITHOUT]):.1f} us each; {reported(runs, WITH)}"
    yield Figure("requests lost, %", lost, (low, high), most=2, note=note)
    for part in parts:
        lost, low, high = estimator.loss(means[part], means[WITHOUT])
        yield Figure(PARTS[part][0], lost, (low, high), note=reported(runs, part))
    usual = statistics.median(run.slowest_milliseconds for run in runs if run.side == WITHOUT)
    slowest = max(run.slowest_milliseconds for run in runs if run.side == WITH)
    yield Figure("slowest request, ms more", slowest - usual, most=5, note=f"than {usual:.2f} ms")


ROWS = [Row(f"server.{it}", functools.partial(measure, it, [], ROUNDS), 80) for it in NEIGHBOURS]
ROWS.append(Row("server.parts", functools.partial(measure, "none", list(PARTS), 2 * ROUNDS), 320))
