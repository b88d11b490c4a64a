"""The search space of a study, in Optuna's terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from mocl_dist.registry import Range
from mocl_dist.runs.plan import Plan
from mocl_dist.spec import SearchSpec


@dataclass(frozen=True)
class Axis:
    task: str
    parameter: str
    values: Range | list[Any]
    whole: bool  # its values are whole numbers

    @property
    def distribution(self) -> BaseDistribution:
        if not isinstance(self.values, Range):
            return CategoricalDistribution(self.values)
        low, high, log = self.values.low, self.values.high, self.values.log
        if self.whole:
            return IntDistribution(int(low), int(high), log=log)
        return FloatDistribution(low, high, log=log)

    def holds(self, value: Any) -> bool:
        if isinstance(self.values, Range):
            return value is not None and self.values.low <= value <= self.values.high
        return value in self.values


def axes_of(plan: Plan, search: SearchSpec, method: str, order: Sequence[str]) -> dict[str, Axis]:
    """Returns the axes of the study that tunes the order's last task, or all its tasks under `joint`.

    They are keyed by the names that Optuna's dashboard shows.
    """
    joint, given = search.strategy == "joint", plan.given(method)
    return {
        f"{task}: {parameter}" if joint else parameter: Axis(
            task, parameter, values, isinstance(getattr(given[task], parameter), int)
        )
        for task in (order if joint else order[-1:])
        for parameter, values in plan.space(method, order, task).items()
    }


class Grid:
    """Numbers the combinations of a grid search, without listing them, since there may be too many.

    The given combination is skipped, because it is trial 0.
    """

    def __init__(self, axes: Mapping[str, Axis], given: Mapping[str, Any]) -> None:
        self.lists = {name: axis.values for name, axis in axes.items() if isinstance(axis.values, list)}
        self.size = math.prod(map(len, self.lists.values()))
        self.skipped = self.size
        if given.keys() == self.lists.keys():
            self.skipped = 0
            for name, values in self.lists.items():
                self.skipped = self.skipped * len(values) + values.index(given[name])

    @property
    def trials(self) -> int:
        is_given_outside = self.skipped == self.size
        return self.size + 1 if is_given_outside else self.size

    def point(self, trial: int) -> dict[str, Any]:
        index = trial if trial > self.skipped else trial - 1
        point = {}
        for name, values in reversed(self.lists.items()):
            index, place = divmod(index, len(values))
            point[name] = values[place]
        return point
