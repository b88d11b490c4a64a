"""The width, coverage and power of the report's intervals, on simulated sweeps whose true scores are known.

python -m benchmarks.intervals
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mocl_dist.results.estimates import quantile
from mocl_dist.results.pooling import pooled_errors

SWEEPS, AT_ONCE = 4000, 100
# A row is right when the sum of these normal effects, the run's luck and the method's skill is above 0.
ROW, ROW_BY_METHOD, REST = 1.0, 0.4, 0.3
POINT = 0.035  # the skill that moves a score by about one point
COLLAPSE = 0.8  # the skill that a run loses when its training fails: about 25 points
BEST, GAPS = 0.75, (0.01, 0.03, 0.10)  # the true score of the first method, and its leads over the next three


@dataclass(frozen=True)
class Setting:
    methods: int = 5
    seeds: int = 3
    rows: int | None = 2000  # None stands for so many that they add no error
    spread: float = 1  # how far the seed moves each method, in points
    last_spread: float | None = None  # the same for the last method, if it differs
    shared: float = 0  # how far the seed moves all methods together, as its choice of training rows does
    untrained: bool = False  # no seed moves the last method
    collapses: float = 0  # the share of runs that collapse, which makes the seeds far from normal


SETTINGS = {
    "equal spreads, seeds alone": Setting(rows=None),
    "equal spreads": Setting(),
    "equal spreads, 200 rows": Setting(rows=200),
    "rows alone": Setting(spread=0),
    "one method 4 times as noisy, seeds alone": Setting(last_spread=4, rows=None),
    "one method 4 times as noisy": Setting(last_spread=4),
    "one method untrained, and seeds move the rest together": Setting(shared=2, untrained=True),
    "one run in ten collapses": Setting(collapses=0.1),
}


class Sweeps(NamedTuple):
    truth: np.ndarray  # [methods]
    scores: np.ndarray  # [sweeps, methods, seeds]
    by_row: np.ndarray  # [sweeps, methods, rows]: how far each row moves a method's mean
    one_row: float


def simulate(setting: Setting, sweeps: int, random: np.random.Generator) -> Sweeps:
    methods, seeds, rows = setting.methods, setting.seeds, setting.rows
    trained = np.ones((methods, 1))
    trained[-1] = not setting.untrained
    spreads = np.full((methods, 1), float(setting.spread))
    spreads[-1] = setting.last_spread or setting.spread
    spreads, shared, collapses = (
        POINT * spreads * trained,
        POINT * setting.shared * trained,
        setting.collapses,
    )

    truth = BEST - np.array([0, *GAPS, *np.linspace(0.05, 0.15, methods - len(GAPS) - 1)])
    of_rows, grid = math.hypot(ROW, ROW_BY_METHOD, REST), np.linspace(-3, 3, 6001)
    noise = np.sqrt(of_rows**2 + spreads**2 + shared**2)
    by_skill = (1 - collapses) * ndtr(grid / noise) + collapses * ndtr((grid - COLLAPSE) / noise)
    skills = np.array([[np.interp(true, curve, grid)] for true, curve in zip(truth, by_skill, strict=True)])

    runs = skills + spreads * random.normal(size=(sweeps, methods, seeds))
    runs += shared * random.normal(size=(sweeps, 1, seeds)) - COLLAPSE * (
        random.random(runs.shape) < collapses
    )
    if rows is None:
        return Sweeps(truth, ndtr(runs / of_rows), np.zeros((sweeps, methods, 1)), 0)

    def effect(size: float, *shape: int) -> np.ndarray:
        return size * random.standard_normal((sweeps, *shape, rows), np.float32)

    rest = effect(REST, methods, seeds)
    if setting.untrained:
        rest[:, -1] = rest[:, -1, :1]
    right = effect(ROW, 1, 1) + effect(ROW_BY_METHOD, methods, 1) + rest > -runs[..., None]
    by_row = right.mean(2)
    by_row = (by_row - by_row.mean(-1, keepdims=True)) / math.sqrt(rows * (rows - 1))
    return Sweeps(truth, right.mean(-1), by_row, 1 / rows)


class Gaps(NamedTuple):
    """Every pair of every sweep, as arrays of [sweeps, pairs]. A test holds them equal to the report's."""

    mean: np.ndarray
    own_error: np.ndarray
    seed_error: np.ndarray
    degrees: np.ndarray
    row_error: np.ndarray

    def margin(self, comparisons: int) -> np.ndarray:
        by_degrees = np.array([quantile(comparisons, each + 1) for each in range(self.degrees.max())])
        return np.hypot(
            by_degrees[self.degrees - 1] * self.seed_error, quantile(comparisons) * self.row_error
        )


def gaps_of(sweeps: Sweeps, setting: Setting) -> Gaps:
    one, other = np.triu_indices(setting.methods, 1)
    by_seed = sweeps.scores[:, one] - sweeps.scores[:, other]
    own = by_seed.std(-1, ddof=1) / math.sqrt(setting.seeds)
    pooled = slice(-1) if setting.untrained else slice(None)
    errors, per_seed = np.zeros(sweeps.scores.shape[:2]), np.ones(sweeps.scores.shape[:2], int)
    errors[:, pooled], per_seed[:, pooled] = pooled_errors(sweeps.scores[:, pooled])
    products = sweeps.by_row @ sweeps.by_row.swapaxes(1, 2)
    of_rows = products[:, one, one] + products[:, other, other] - 2 * products[:, one, other]
    return Gaps(
        by_seed.mean(-1),
        own,
        np.maximum.reduce([own, errors[:, one], errors[:, other]]),
        np.maximum(per_seed[:, one], per_seed[:, other]) * (setting.seeds - 1),
        np.sqrt(of_rows + sweeps.one_row**2),
    )


def _measure_batch(sweeps: Sweeps, setting: Setting) -> dict[str, np.ndarray]:
    gaps, (one, other) = gaps_of(sweeps, setting), np.triu_indices(setting.methods, 1)
    unpooled = gaps._replace(seed_error=gaps.own_error, degrees=np.full_like(gaps.degrees, setting.seeds - 1))
    miss, margin = abs(gaps.mean - (sweeps.truth[one] - sweeps.truth[other])), gaps.margin(len(one))
    unpooled_margin = unpooled.margin(len(one))
    score_margin = np.hypot(
        quantile(1, setting.seeds - 1) * sweeps.scores.std(-1, ddof=1) / math.sqrt(setting.seeds),
        quantile(1) * np.sqrt((sweeps.by_row**2).sum(-1) + sweeps.one_row**2),
    )
    found = {
        "margin": margin,
        "unpooled margin": unpooled_margin,
        "all pairs": (miss <= margin).all(-1),
        "pair": miss <= gaps.margin(1),
        "pair with the last method": (miss <= gaps.margin(1))[:, other == other.max()],
        "pair, seeds alone": miss <= gaps._replace(row_error=np.zeros(1)).margin(1),
        "score": abs(sweeps.scores.mean(-1) - sweeps.truth) <= score_margin,
    }
    for pair, size in enumerate(GAPS):  # the first pairs are those of the first method
        found[f"power at {100 * size:.0f}"] = (gaps.mean > margin)[:, pair]
        found[f"unpooled power at {100 * size:.0f}"] = (gaps.mean > unpooled_margin)[:, pair]
    return found


def measure(setting: Setting, sweeps: int = SWEEPS) -> dict[str, float]:
    """Return the share of intervals that hold the truth, and of true gaps that are called clear.

    "width" is the mean width for all pairs, as a share of that from each pair's own seeds.
    """
    random = np.random.default_rng(0)
    batches = [_measure_batch(simulate(setting, AT_ONCE, random), setting) for _ in range(sweeps // AT_ONCE)]
    means = {name: float(np.mean([batch[name] for batch in batches])) for name in batches[0]}
    return {"width": means["margin"] / means["unpooled margin"]} | means


if __name__ == "__main__":
    for methods, seeds in ((5, 3), (5, 5), (16, 3)):
        for name, setting in SETTINGS.items():
            found = measure(replace(setting, methods=methods, seeds=seeds))
            shares = ", ".join(f"{what} {share:.1%}" for what, share in found.items())
            print(f"{methods} methods, {seeds} seeds, {name}: {shares}", flush=True)
