"""Whether Triton's and cuDNN's autotuners choose under warpmeter what they choose without it."""

import itertools
import statistics

from .bench import Bench, Figures, Row
from .results import Figure

RUNS = 3
PYTHON = ("-m", "benchmarks.tuning")


def agreement(pairs: list[tuple[list[str], list[str]]]) -> float:
    return 100 * statistics.mean(one == other for pair in pairs for one, other in zip(*pair))


def measure(bench: Bench) -> Figures:
    sides = [("without", {}), ("with", bench.agent.variables)]
    jobs = [bench.job(f"{name}.{run}", variables, PYTHON) for run in range(RUNS) for name, variables in sides]
    for job in jobs:
        job.call("prepare")
    yield None
    choices = [job.call("tune") for job in jobs]
    bench.keep("choices", choices)
    for tuner in "triton", "cudnn":
        plain, measured = ([it[tuner] for it in choices[side::2]] for side in (0, 1))
        baseline = agreement(list(itertools.combinations(plain, 2)))
        found = agreement(list(itertools.product(plain, measured)))
        # With so few choices, the target allows one more disagreement than plain runs have among themselves.
        lower_bound = round(baseline - 100 / len(plain[0]), 1)
        yield Figure(f"{tuner}: same choice, %", found, least=lower_bound, note=f"two plain runs: {baseline:.0f}")


ROWS = [Row("autotuners", measure, 150)]
