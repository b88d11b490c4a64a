"""Device time by what it was spent on, so that work which several variants share counts once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple, Self

from mocl_dist.results.manifest import Cost


class TrialTime(NamedTuple):
    state: str
    seconds: float


@dataclass
class Spending:
    # These three hold seconds, by the store's keys.
    stages: dict[str, float] = field(default_factory=dict)
    stopped: dict[str, float] = field(default_factory=dict)  # stages, up to where a trial was pruned
    scores: dict[str, float] = field(default_factory=dict)
    uses: Counter[str] = field(default_factory=Counter)  # how many runs and trials use each stage
    trials: dict[tuple[str, int], TrialTime] = field(default_factory=dict)  # by study and number

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            whole.stages |= part.stages
            whole.stopped |= part.stopped
            whole.scores |= part.scores
            whole.uses.update(part.uses)
            whole.trials |= part.trials
        return whole

    def cost(self) -> Cost:
        return Cost(
            training=sum(self.stages.values()),
            pruned=sum(seconds for key, seconds in self.stopped.items() if key not in self.stages),
            scoring=sum(self.scores.values()),
            saved_by_sharing=sum(self.stages[key] * (count - 1) for key, count in self.uses.items()),
            saved_by_pruning=self._saved_by_pruning(),
        )

    def _saved_by_pruning(self) -> float:
        """Estimates the seconds saved, if a pruned trial would have taken its study's mean time."""
        complete: dict[str, list[float]] = {}
        for (study, _), trial in self.trials.items():
            if trial.state == "complete":
                complete.setdefault(study, []).append(trial.seconds)
        usual = {study: fmean(times) for study, times in complete.items()}
        return sum(
            max(0, usual.get(study, 0) - trial.seconds)
            for (study, _), trial in self.trials.items()
            if trial.state == "pruned"
        )
