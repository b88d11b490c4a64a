"""How many seeds or test rows it would take to make a gap clear."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mocl_dist.results.estimates import Estimate, Verdict, quantile

POWER = 0.8  # how often the larger sweep would call the gap clear, if the true gap is the one measured
MOST_SEEDS, MOST_GROWTH = 50, 100  # no advice goes beyond these seeds, or this many times the rows
FIRST_SEEDS = 3  # what to ask of a sweep with one seed, which cannot say how much its seeds vary
SIMPLER = 2  # advice to change one thing wins unless it takes this many times the work of changing both
_GROWTHS = np.geomspace(1, MOST_GROWTH, 60)


class Remedy(NamedTuple):
    """The size of a sweep that would settle a gap. A field is None if it need not grow."""

    seeds: int | None
    rows: int | None  # the test rows of all the tasks together


@cache
def _quantiles(comparisons: int, degrees_per_seed: int, fewest: int) -> np.ndarray:
    counts = range(fewest, max(fewest, MOST_SEEDS) + 1)
    return np.array([quantile(comparisons, degrees_per_seed * (seeds - 1)) for seeds in counts])


def _rounded_up(rows: float) -> int:
    """Keep two digits, since the figure is rough."""
    step = 10 ** max(0, len(str(int(rows))) - 2)
    return int(math.ceil(rows / step) * step)


def remedy(gap: Estimate, comparisons: int, rows: int) -> Remedy | None:
    """Find the least work that would settle a gap which was measured on `rows` test rows.

    The result is None if the gap is clear already, or too small for any sweep within the limits.
    """
    if not gap.mean or gap.verdict(comparisons) is Verdict.CLEAR:
        return None
    fewest = FIRST_SEEDS if gap.seed_error is None else gap.seeds
    critical = _quantiles(comparisons, gap.degrees_per_seed, fewest)[:, None]
    seeds = fewest + np.arange(len(critical))[:, None]
    seed_variance = (gap.seed_error or 0) ** 2 * gap.seeds / seeds
    row_variance = gap.row_error**2 / _GROWTHS
    margin = np.sqrt(critical**2 * seed_variance + quantile(comparisons) ** 2 * row_variance)
    settles = margin + NormalDist().inv_cdf(POWER) * np.sqrt(seed_variance + row_variance) < abs(gap.mean)
    if not settles.any():
        return None
    # Both arrays are [seeds, growth of the rows], and the work is counted in predictions.
    work = np.where(settles, seeds * _GROWTHS, np.inf)
    work[1:, 1:] *= SIMPLER
    more_seeds, more_rows = np.unravel_index(work.argmin(), work.shape)
    needed = fewest + int(more_seeds)
    return Remedy(
        needed if needed > gap.seeds else None, _rounded_up(rows * _GROWTHS[more_rows]) if more_rows else None
    )
