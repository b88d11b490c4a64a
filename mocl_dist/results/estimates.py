"""Mean scores and their errors, which come from the random seeds and from the choice of test rows."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

import numpy as np

CONFIDENCE = 0.95
# Means are rounded to this many decimals before they are compared, so that the order of a sum cannot matter.
DECIMALS = 12


class Verdict(StrEnum):
    """Whether a difference of scores is more than noise. The `comparisons` table stores the values."""

    CLEAR = "clear"  # it exceeds the margin that allows for every comparison made
    LIKELY = "likely"  # it would be clear if it were the only comparison
    WITHIN_NOISE = "within noise"
    ONE_SEED = "one seed"  # it exceeds the test rows' margin, but the error over seeds is unknown
    IDENTICAL = "identical"


@cache
def quantile(comparisons: int, degrees: int | None = None) -> float:
    """Return the two-sided critical value of Student's t, or of the normal if `degrees` is None.

    Bonferroni's correction divides the error rate among the comparisons.
    """
    level = 1 - (1 - CONFIDENCE) / 2 / comparisons
    if degrees is None:
        return NormalDist().inv_cdf(level)
    from scipy.special import stdtrit

    return float(stdtrit(degrees, level))


class Estimate(NamedTuple):
    """A mean with its standard errors over seeds and over test rows.

    A margin is half the width of a 95% confidence interval.
    """

    mean: float
    seed_error: float | None  # None if there is only one seed
    seeds: int
    row_error: float = 0.0
    degrees_per_seed: int = 1  # what each seed after the first adds; more than 1 if `seed_error` is pooled

    @property
    def degrees(self) -> int:
        """The degrees of freedom of `seed_error`."""
        return self.degrees_per_seed * (self.seeds - 1)

    @property
    def is_nothing(self) -> bool:
        """Whether this is exactly 0, with no error."""
        return not (self.mean or self.seed_error or self.row_error)

    @property
    def margin(self) -> float | None:
        """The margin over the seeds alone, without the error of the test rows."""
        return self._replace(row_error=0.0).total_margin()

    def row_margin(self, comparisons: int = 1) -> float:
        return quantile(comparisons) * self.row_error

    def total_margin(self, comparisons: int = 1) -> float | None:
        """Return the margin over both seeds and test rows, or None if there is only one seed.

        This is Banerjee's sum, in which each source of error keeps its own quantile. Welch's pooled degrees
        of freedom give narrower intervals, but with three seeds those miss the true mean too often.
        """
        if self.seed_error is None:
            return None
        seed_margin = quantile(comparisons, self.degrees) * self.seed_error
        return math.hypot(seed_margin, self.row_margin(comparisons))

    def bounds(self, margin: float | None) -> tuple[float, float] | tuple[None, None]:
        return (None, None) if margin is None else (self.mean - margin, self.mean + margin)

    def verdict(self, comparisons: int = 1) -> Verdict:
        """Judge whether this difference is more than noise, given how many comparisons are made."""
        size, alone, among_all = abs(self.mean), self.total_margin(), self.total_margin(comparisons)
        if self.is_nothing:
            return Verdict.IDENTICAL
        if alone is None or among_all is None:
            return Verdict.ONE_SEED if size > self.row_margin() else Verdict.WITHIN_NOISE
        if size > among_all:
            return Verdict.CLEAR
        return Verdict.LIKELY if size > alone else Verdict.WITHIN_NOISE


def whole_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean, or None if there are no values or any of them is missing."""
    expected = list(values)
    present = [value for value in expected if value is not None]
    return fmean(present) if present and len(present) == len(expected) else None


def over_seeds(values: Iterable[float]) -> Estimate:
    """Estimate a mean and its standard error from one value for each seed."""
    values = list(values)
    mean, count = fmean(values), len(values)
    if count == 1:
        return Estimate(mean, None, count)
    # Equal values must have an error of exactly 0, even if rounding moved their mean.
    spread = math.dist(values, [mean] * count) if len(set(values)) > 1 else 0.0
    return Estimate(mean, spread / math.sqrt(count * (count - 1)), count)


@dataclass(frozen=True, eq=False)
class MeanScore:
    """A mean of scores that keeps each seed's and test row's part, so that differences can be paired."""

    by_seed: Mapping[int, float]
    # For each set of test rows, how far each row moves the mean. The squares sum to the mean's variance.
    by_row: Mapping[Hashable, np.ndarray]
    # How far one more row could move the mean. Without this, a few rows that all agree would show no error.
    one_row: Mapping[Hashable, float] = field(default_factory=dict)

    @cached_property
    def estimate(self) -> Estimate:
        seen = sum(float(part @ part) for part in self.by_row.values())
        unseen = sum(weight**2 for weight in self.one_row.values())
        return over_seeds(self.by_seed.values())._replace(row_error=math.sqrt(seen + unseen))

    def _rows_less(self, other: "MeanScore") -> tuple[dict[Hashable, np.ndarray], dict[Hashable, float]]:
        by_row = {
            rows: self.by_row.get(rows, np.zeros(1)) - other.by_row.get(rows, np.zeros(1))
            for rows in {**self.by_row, **other.by_row}
        }
        weights = {**self.one_row, **other.one_row}
        return by_row, {rows: weight for rows, weight in weights.items() if by_row[rows].any()}

    def __sub__(self, other: "MeanScore") -> "MeanScore":
        """Subtract a score of the same seeds, and keep each seed's and test row's part."""
        by_seed = {seed: round(value - other.by_seed[seed], DECIMALS) for seed, value in self.by_seed.items()}
        return MeanScore(by_seed, *self._rows_less(other))

    def less(self, other: "MeanScore") -> Estimate:
        """Subtract `other`, pairing by test row and by seed wherever the two scores share them."""
        if self.by_seed.keys() == other.by_seed.keys():
            return (self - other).estimate
        ours, theirs = self.estimate, other.estimate
        errors = [each.seed_error for each in (ours, theirs) if each.seed_error is not None]
        return Estimate(
            round(ours.mean - theirs.mean, DECIMALS),
            math.hypot(*errors) if len(errors) == 2 else None,
            min(ours.seeds, theirs.seeds),
            MeanScore(self.by_seed, *self._rows_less(other)).estimate.row_error,
        )


def mean_of(scores: Sequence[MeanScore]) -> MeanScore:
    """Average scores that were all measured with the same seeds."""

    def means(parts: list[Mapping[Any, Any]]) -> dict[Any, Any]:
        keys = dict.fromkeys(key for part in parts for key in part)
        return {key: sum(part.get(key, 0) for part in parts) / len(parts) for key in keys}

    return MeanScore(
        means([each.by_seed for each in scores]),
        means([each.by_row for each in scores]),
        means([each.one_row for each in scores]),
    )
