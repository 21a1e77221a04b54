"""Statistics over the few seeds of a setting."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 10_000


class Estimate(NamedTuple):
    """An interquartile mean, and the ends of its 95% interval."""

    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _middle_half(count: int) -> slice:
    return slice(count // 4, count - count // 4)


@functools.lru_cache(maxsize=8)
def _resampled_weights(count: int) -> np.ndarray:
    """The share of each of so many sorted values in each resample's mean [resamples, count]."""
    generator, weights = np.random.default_rng(0), np.empty((RESAMPLES, count))
    for row in weights:
        ranks = np.sort(generator.integers(count, size=count))[_middle_half(count)]
        row[:] = np.bincount(ranks, minlength=count) / len(ranks)
    return weights


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean of the middle half along the first axis, with a percentile bootstrap interval."""
    ordered = np.sort(np.asarray(values, float), axis=0)
    ends = np.percentile(_resampled_weights(len(ordered)) @ ordered, [2.5, 97.5], axis=0)
    iqm = ordered[_middle_half(len(ordered))].mean(axis=0)
    # Rounding must not give equal values an interval.
    return Estimate(*np.clip([iqm, *ends], ordered[0], ordered[-1]))


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> float:
    """How likely a run of the first kind is to beat one of the second. A tie counts half."""
    signs = np.sign(np.subtract.outer(first, second))
    return float(signs.sum() + signs.size) / (2 * signs.size)
