"""A trial as the workers see it: the chains to train, and a curve for the pruner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import NamedTuple

from mocl_dist.learning.config import Epoch
from mocl_dist.runs.facts import ScoreFacts
from mocl_dist.runs.jobs import KnownJob, Stage, StageJob
from mocl_dist.runs.run import Chain
from mocl_dist.runs.walk import Request, stage_requests
from mocl_dist.store import Record


class CurvePoint(NamedTuple):
    value: float
    last: bool  # no work follows, so pruning would save nothing


@dataclass
class Trial:
    """One point of the search, with one chain for each of the search's seeds.

    With `by_epoch`, only the chains' last stage is judged, epoch by epoch. Otherwise all their stages are
    judged, task by task.
    """

    chains: Sequence[Chain]
    by_epoch: bool
    # The last stage is scored on every task's validation rows, and that is the trial's value.
    looks_back: bool = False
    # The scores of `looks_back`, by their keys.
    scores: dict[str, float] = field(default_factory=dict, init=False)
    # These are indexed by chain, and then by stage. A stage's epochs arrive before the stage does.
    stages: list[dict[int, Stage]] = field(init=False)
    epochs: list[dict[int, Sequence[Epoch]]] = field(init=False)
    keys: list[dict[int, str]] = field(init=False)
    done: bool = False
    error: Exception | None = None

    def __post_init__(self) -> None:
        self.stages = [{} for _ in self.chains]
        self.epochs = [{} for _ in self.chains]
        self.keys = [{} for _ in self.chains]

    @property
    def judged(self) -> range:
        """The indices of the stages that the trial is judged on."""
        length = len(self.chains[0].specs)
        return range(length - 1 if self.by_epoch else 0, length)

    def requests(self) -> list[Request]:
        """Requests the stages task by task, even independent ones, so that pruning saves the later ones."""

        def replay(seed: int, index: int) -> list[Request]:
            self.epochs[seed][index] = self.stages[seed][index].facts.epochs
            is_last = index == self.judged[-1]
            return self._look_back(self.stages[seed]) if self.looks_back and is_last else []

        indices = range(self.chains[0].traits.lineage_start(self.judged[0]), self.judged.stop)
        return [
            request
            for seed, chain in enumerate(self.chains)
            for request in stage_requests(chain, self.stages[seed], indices, partial(replay, seed))
        ]

    def _look_back(self, stages: dict[int, Stage]) -> list[Request]:
        def keep(record: Record) -> list[Request]:
            (self.scores[record.key],) = ScoreFacts.of(record).scores.values()
            return []

        lineage = tuple(stages[index] for index in sorted(stages))
        return [
            Request(KnownJob(stage.spec.validation, stage, lineage), index, keep)
            for index, stage in stages.items()
        ]

    def hear(self, request: Request, epochs: Sequence[Epoch]) -> None:
        """Records the epochs that one of its stages has finished so far."""
        if not isinstance(request.job, StageJob):
            return
        seed = [chain.specs[request.index] for chain in self.chains].index(request.job.spec)
        self.keys[seed][request.index], self.epochs[seed][request.index] = request.job.key, epochs

    @property
    def entries(self) -> list[str]:
        """The keys of the store's entries that the trial uses."""
        return [key for keys in self.keys for key in keys.values()] + list(self.scores)

    def value(self) -> float:
        """Returns the score that the search maximizes. The trial must be done."""
        return fmean(self.scores.values() if self.looks_back else map(self.validation, self.judged))

    def validation(self, index: int) -> float:
        return fmean(_scored(stages[index]) for stages in self.stages)

    def curve(self) -> list[CurvePoint]:
        """Returns the pruner's points so far.

        They depend on the stages alone, and not on timing or on what was already stored.
        """
        points: list[CurvePoint] = []
        if self.looks_back:  # the new task's scores say nothing of forgetting, so they prune nothing
            return points
        if not self.by_epoch:
            while len(points) < len(self.judged) and all(len(points) in stages for stages in self.stages):
                count = len(points) + 1
                points.append(
                    CurvePoint(fmean(map(self.validation, range(count))), count == len(self.judged))
                )
            return points
        histories = [epochs.get(self.judged[-1], ()) for epochs in self.epochs]
        growing = [len(epochs) for epochs in histories if not (epochs and epochs[-1].last)]
        length = min(growing, default=max(map(len, histories)))
        for count in range(1, length + 1):
            best = fmean(_best(epochs[:count]) for epochs in histories)
            points.append(CurvePoint(best, not growing and count == length))
        return points


def _scored(stage: Stage) -> float:
    score = stage.facts.validation
    assert score is not None, "a search requires validation rows"
    return score


def _best(epochs: Sequence[Epoch]) -> float:
    """Returns the best validation score. An epoch lacks one only if it could not beat an earlier epoch."""
    return max(epoch.validation for epoch in epochs if epoch.validation is not None)
