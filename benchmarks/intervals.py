"""How often the report's intervals hold the truth, on simulated sweeps whose true scores are known.

python -m benchmarks.intervals
"""

import math
from itertools import combinations, product
from statistics import NormalDist

import numpy as np

from mocl_dist.results.estimates import MeanScore

SWEEPS, METHODS = 2000, 5
# A row is right when the sum of these normal effects and the method's skill is above 0.
ROW, ROW_BY_METHOD, REST = 1.0, 0.4, 0.3
SKILLS = np.linspace(0.7, 1.0, METHODS)
SEED_EFFECTS = {"none": 0.0, "1 point": 0.04, "4 points": 0.16}
COLLAPSE = 0.8  # the skill that a run loses when its training fails: about 25 points


def coverage(
    seeds: int, rows: int, seed_effect: float, sweeps: int, collapses: float = 0.0
) -> dict[str, float]:
    """`collapses` is the share of runs that do, which makes the seeds far from normal."""
    random = np.random.default_rng(0)
    spreads = seed_effect * np.linspace(0.5, 1.5, METHODS)  # some methods are steadier than others
    noises = [NormalDist(0, math.hypot(ROW, ROW_BY_METHOD, REST, spread)) for spread in spreads]
    truth = [
        (1 - collapses) * noise.cdf(skill) + collapses * noise.cdf(skill - COLLAPSE)
        for skill, noise in zip(SKILLS, noises, strict=True)
    ]
    pairs = list(combinations(range(METHODS), 2))
    held: dict[str, list[bool]] = {"score": [], "pair": [], "all pairs": [], "pair, seeds alone": []}
    for _ in range(sweeps):
        margins = SKILLS[:, None, None] + spreads[:, None, None] * random.normal(size=(METHODS, seeds, 1))
        margins -= COLLAPSE * (random.random(margins.shape) < collapses)
        margins = margins + random.normal(0, ROW, rows) + random.normal(0, ROW_BY_METHOD, (METHODS, 1, rows))
        samples = [_sample(right) for right in margins + random.normal(0, REST, margins.shape) > 0]
        for sample, true in zip(samples, truth, strict=True):
            held["score"].append(abs(sample.estimate.mean - true) <= (sample.estimate.total_margin() or 0))
        gaps = [(samples[one].less(samples[other]), truth[one] - truth[other]) for one, other in pairs]
        errors = [(gap, abs(gap.mean - true)) for gap, true in gaps]
        held["pair"] += [error <= (gap.total_margin() or 0) for gap, error in errors]
        held["pair, seeds alone"] += [error <= (gap.margin or 0) for gap, error in errors]
        held["all pairs"].append(all(error <= (gap.total_margin(len(pairs)) or 0) for gap, error in errors))
    return {name: float(np.mean(each)) for name, each in held.items()}


def _sample(right: np.ndarray) -> MeanScore:
    """Of one task, from [seeds, rows]."""
    rows = right.shape[1]
    moves = (right.mean(0) - right.mean()) / math.sqrt(rows * (rows - 1))
    return MeanScore(dict(enumerate(right.mean(1).tolist())), {"task": moves}, {"task": 1 / rows})


if __name__ == "__main__":
    settings = {name: (effect, 0.0) for name, effect in SEED_EFFECTS.items()}
    settings["1 point, and one run in ten collapses"] = (SEED_EFFECTS["1 point"], 0.1)
    for seeds, rows, (name, (effect, collapses)) in product((3, 5), (100, 2000), settings.items()):
        held = coverage(seeds, rows, effect, SWEEPS, collapses)
        shares = [f"{what} {share:.1%}" for what, share in held.items()]
        print(f"{seeds} seeds, {rows} rows, seeds' effect {name}:", ", ".join(shares), flush=True)
