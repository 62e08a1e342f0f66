"""How much longer steps take with sampling on, from pairs of adjacent windows. No outlier is dropped."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

BOOTSTRAP_RESAMPLES = 400

# The seconds of each step.
Window = NDArray[np.float64]
# With sampling on, and off.
Pair = tuple[Window, Window]
Ratio = Callable[[Sequence[Pair]], float]


def on_over_off(measure: Callable[[Window], float]) -> Ratio:
    def ratio(pairs: Sequence[Pair]) -> float:
        on, off = (measure(np.concatenate(windows)) for windows in zip(*pairs))
        return on / off

    return ratio


means = on_over_off(lambda steps: float(steps.mean()))


def percentile(rank: float) -> Ratio:
    return on_over_off(lambda steps: float(np.percentile(steps, rank)))


def interval(ratio: Ratio, pairs: Sequence[Pair]) -> tuple[float, float]:
    """A 95% confidence interval, by a percentile bootstrap over whole pairs."""
    draws = np.random.default_rng(0).integers(len(pairs), size=(BOOTSTRAP_RESAMPLES, len(pairs)))
    low, high = np.percentile([ratio([pairs[index] for index in draw]) for draw in draws], [2.5, 97.5])
    return float(low), float(high)
