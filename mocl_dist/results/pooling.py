"""Pools the variation between seeds over the methods of a ranking.

Three seeds say little about how much one pair's gap varies, and its interval must allow for that. All the
pairs together say much more.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mocl_dist.results.estimates import CONFIDENCE, Estimate, MeanScore

FEWEST_METHODS = 3  # two methods make a single pair, which leaves nothing to pool
# Methods never vary equally. A large pool that was trusted in full would miss the noisier ones too often.
MOST_DEGREES_PER_SEED = 6


def pooled_errors(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each method, the pool's standard error of a gap and its degrees of freedom per seed.

    `scores` is [..., methods, seeds]. The error comes from the residuals of a two-way analysis of variance.
    If one method is significantly noisier than the rest, the rest get a pool without it.
    """
    from scipy.special import fdtri

    methods, seeds = scores.shape[-2:]
    centred = scores - scores.mean(-1, keepdims=True)
    squares = ((centred - centred.mean(-2, keepdims=True)) ** 2).sum(-1)
    of_all = squares.sum(-1, keepdims=True)
    of_noisiest = squares.max(-1, keepdims=True) * methods / (methods - 1)
    of_rest = np.maximum(of_all - of_noisiest, 0)
    critical = fdtri(seeds - 1, (methods - 2) * (seeds - 1), 1 - (1 - CONFIDENCE) / methods)
    stands_out = of_noisiest > critical * of_rest / (methods - 2)
    is_spared = stands_out & (np.arange(methods) != squares.argmax(-1, keepdims=True))
    degrees_per_seed = np.where(is_spared, methods - 2, methods - 1)
    variance = np.where(is_spared, of_rest, of_all) / (degrees_per_seed * (seeds - 1))
    return np.sqrt(2 * variance / seeds), np.minimum(degrees_per_seed, MOST_DEGREES_PER_SEED)


class _Share(NamedTuple):
    """What the pool says about the gaps of one score."""

    error: float
    degrees_per_seed: int


class SeedPool:
    """Takes the gaps between scores that are ranked together.

    `trainings` has a key for each score, which is equal for the scores that come from the same stages.
    """

    def __init__(self, trainings: Mapping[MeanScore, Hashable]) -> None:
        self._shares: dict[MeanScore, _Share] = {}
        groups: dict[frozenset[int], dict[Hashable, list[MeanScore]]] = {}
        for score, training in trainings.items():
            if score.estimate.seed_error:  # a score that no seed moves says nothing about those that vary
                groups.setdefault(frozenset(score.by_seed), {}).setdefault(training, []).append(score)
        for seeds, by_training in groups.items():
            self._add(sorted(seeds), list(by_training.values()))

    def _add(self, seeds: Sequence[int], groups: Sequence[list[MeanScore]]) -> None:
        """Pool scores of the same seeds. Each group counts once, and so do groups with equal scores."""
        members: dict[tuple[float, ...], list[MeanScore]] = {}
        for group in groups:
            noisiest = max(group, key=lambda score: score.estimate.seed_error or 0)
            members.setdefault(tuple(noisiest.by_seed[seed] for seed in seeds), []).extend(group)
        if len(members) >= FEWEST_METHODS:
            errors, degrees = pooled_errors(np.array(list(members)))
            for group, error, per_seed in zip(members.values(), errors, degrees, strict=True):
                self._shares |= dict.fromkeys(group, _Share(float(error), int(per_seed)))

    def gap(self, one: MeanScore, other: MeanScore) -> Estimate:
        """Subtract `other` from `one`. The error over seeds is the pair's own, or the pool's if greater."""
        gap = one.less(other)
        shares = [self._shares[score] for score in (one, other) if score in self._shares]
        if not shares or one.by_seed.keys() != other.by_seed.keys() or gap.is_nothing:
            return gap
        error, degrees_per_seed = max(shares)
        return gap._replace(seed_error=max(gap.seed_error or 0, error), degrees_per_seed=degrees_per_seed)
