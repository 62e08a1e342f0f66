"""Whether Triton's and cuDNN's autotuners choose under warpmeter what they choose without it.

Candidates that are about equally fast are chosen by chance, so a few runs can agree or differ by luck. A permutation
test says how likely that is. Triton also shows the times that it measured, which say whether warpmeter moves them, and
what a different choice costs.
"""

import itertools
import statistics
from collections.abc import Sequence

import numpy as np

from .bench import Bench, Figures, Row, in_turns
from .results import Figure

RUNS = 8
PYTHON = ("-m", "benchmarks.tuning")

# What one run chose for each problem.
Choices = Sequence[object]


def agreement(one: Choices, other: Choices) -> float:
    return 100 * statistics.mean(ours == theirs for ours, theirs in zip(one, other))


def chance_of_as_little_agreement(plain: list[Choices], measured: list[Choices]) -> float:
    """Of all ways to divide the runs into two sides, the share in which they agree as little as the real sides do."""
    runs = plain + measured
    agreements = np.array([[agreement(one, other) for other in runs] for one in runs])

    def across(side: Sequence[int]) -> float:
        return float(np.delete(agreements[list(side)], side, axis=1).mean())

    found = across(range(len(plain)))
    return statistics.mean(
        across(side) <= found + 1e-9 for side in itertools.combinations(range(len(runs)), len(plain))
    )


def same_choice(tuner: str, plain: list[Choices], measured: list[Choices]) -> Figures:
    baseline = statistics.mean(agreement(*pair) for pair in itertools.combinations(plain, 2))
    found = statistics.mean(agreement(*pair) for pair in itertools.product(plain, measured))
    # With so few choices, the target allows one more disagreement than plain runs have among themselves.
    lower_bound = round(baseline - 100 / len(plain[0]), 1)
    yield Figure(f"{tuner}: same choice, %", found, least=lower_bound, note=f"two plain runs: {baseline:.0f}")
    # A difference within that bound is a miss too, unless luck could explain it.
    yield Figure(f"{tuner}: chance of so few, %", 100 * chance_of_as_little_agreement(plain, measured), least=5)


def triton_times(plain: list[dict], measured: list[dict]) -> Figures:
    # The axes are the run, the problem and the candidate.
    without, beside = (np.array([run["triton_times"] for run in side]) for side in (plain, measured))
    true_times = np.median(without, axis=0)
    shifts = 100 * (np.median(beside, axis=0) / true_times - 1)
    spread = 100 * np.median(without.std(axis=0, ddof=1) / true_times)
    note = f"from {shifts.min():.2f} to {shifts.max():.2f}; plain runs vary by {spread:.2f}"
    yield Figure("triton: candidates' times, % more", float(np.median(shifts)), note=note)

    def cost(side: list[dict]) -> float:
        chosen = np.array([true_times[range(len(true_times)), run["triton"]] for run in side])
        return float(100 * (chosen / true_times.min(axis=1) - 1).mean())

    yield Figure("triton: choices over the best, %", cost(measured), note=f"plain runs: {cost(plain):.2f}")


def measure(bench: Bench) -> Figures:
    sides = {"with": bench.agent.variables, "without": {}}
    jobs = [(side, bench.job(f"{side}.{run}", sides[side], PYTHON)) for run, side in in_turns(list(sides), RUNS)]
    for _, job in jobs:
        job.call("prepare")
    yield None

    runs: dict[str, list[dict]] = {side: [] for side in sides}
    for side, job in jobs:
        runs[side].append(job.call("tune"))
    bench.keep("choices", runs)
    plain, measured = runs["without"], runs["with"]
    for tuner in "triton", "cudnn":
        yield from same_choice(tuner, [run[tuner] for run in plain], [run[tuner] for run in measured])
    yield from triton_times(plain, measured)


ROWS = [Row("autotuners", measure, 300)]
