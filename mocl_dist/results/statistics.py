"""A sweep's average scores, transfer and forgetting.

A figure that depends on a missing score is None. It is never a mean of the scores that happen to exist.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mocl_dist.results.estimates import Estimate, MeanScore, whole_mean
from mocl_dist.results.influence import by_score, influence
from mocl_dist.results.manifest import Manifest

Tables = Mapping[str, pa.Table]


class Line(NamedTuple):
    """One line of the results: a method's runs over every order and seed, scored with one router."""

    method: str
    config: str
    router: str

    @property
    def task_known(self) -> bool:
        """Whether the model is told each test row's task, so that no router has to guess it."""
        return self.router == "known"


# Given a run's order and seed, this names the scores to average: each is (tasks learnt, task scored).
Pick = Callable[[int, int], Iterable[tuple[int, str]]]


def names_are_ambiguous(manifest: Manifest) -> bool:
    """Whether a label's name could be right by coincidence when a row goes to the wrong task."""
    names = [frozenset(facts.classes) for facts in manifest.tasks.values() if facts.classes]
    numbered = any(all(re.fullmatch(r"[-+]?\d+(\.\d+)?", name) for name in each) for each in names)
    return len(names) > 1 and (numbered or len(set(names)) == 1)


def peak(scores: Mapping[int, float]) -> int:
    """Return the step at which a task scored best, which forgetting counts from. A tie goes to the latest."""
    return max(scores, key=lambda step: (scores[step], step))


def difference(one: MeanScore | None, other: MeanScore | None) -> Estimate | None:
    return one.less(other) if one and other else None


@lru_cache(maxsize=2)
def _rows_by_score(sweep: "NamedSweep", table: str, *more_keys: str) -> dict[tuple[Any, ...], pa.Table]:
    """Keeps the predictions of only the sweep in hand, since those of all variants may not fit in memory."""
    return by_score(sweep.tables[table], *more_keys)


class NamedSweep:
    """One sweep's tables, with the statistics that are computed from them.

    The manifest says which runs to expect, so missing ones are noticed. Results are cached, so make one
    instance and share it between the page, the terminal and the `comparisons` table.

    `name` tells the sweep from the others in a report, and is a variant's name or a folder's. `axes` holds a
    variant's value on each axis, spelt as in its name.
    """

    def __init__(
        self,
        tables: Tables,
        manifest: Manifest,
        name: str | None = None,
        axes: Mapping[str, str] | None = None,
    ) -> None:
        self.tables, self.manifest, self.name = tables, manifest, name or manifest.spec.name
        self.axes = dict(axes or {})
        self.spec = spec = manifest.spec
        self.orders = dict(enumerate(spec.orders, 1))
        self.strict = names_are_ambiguous(manifest)
        self.configs = spec.configs
        self.lines = [
            Line(method, config, router)
            for method in spec.methods
            for router in manifest.methods[method].routers_among(spec.routers)
            for config in self.configs_of(method)
        ]
        key = [*Line._fields, "order", "seed", "after", "task", "metric"]
        self._values = {
            tuple(row[name] for name in key): row["value"]
            for row in tables["scores"].to_pylist()
            if row["value"] is not None and math.isfinite(row["value"])
        }
        self._influences: dict[tuple[Any, ...], tuple[Hashable, np.ndarray]] = {}

    @property
    def predictions(self) -> dict[tuple[Any, ...], pa.Table]:
        """The predictions, keyed by (method, config, router, order, seed, task).

        This is empty until the sweep has finished.
        """
        return _rows_by_score(self, "predictions")

    @property
    def _earlier_predictions(self) -> dict[tuple[Any, ...], pa.Table]:
        """Keyed as `predictions` are, and then by the number of tasks learnt."""
        return _rows_by_score(self, "earlier_predictions", "after")

    def configs_of(self, method: str) -> list[str]:
        return self.configs if self.manifest.methods[method].trains else ["given"]

    def lines_under(self, config: str) -> list[Line]:
        """The lines of a config. A method that trains nothing has only "given" lines, which count in both."""
        methods = self.manifest.methods
        return [each for each in self.lines if each.config == config or not methods[each.method].trains]

    @cached_property
    def _stages(self) -> dict[tuple[str, str], frozenset[str]]:
        found: dict[tuple[str, str], set[str]] = {}
        for row in self.tables["runs"].select(["method", "config", "stage"]).to_pylist():
            found.setdefault((row["method"], row["config"]), set()).add(row["stage"])
        return {run: frozenset(stages) for run, stages in found.items()}

    def training(self, line: Line) -> Hashable:
        """Return a key that is equal for lines, of any sweep, that share all their stages."""
        return self._stages.get((line.method, line.config), (self, line.method, line.config))

    @property
    def test_rows(self) -> int:
        """The number of test rows of all the tasks that are learnt."""
        return sum(facts.test_rows for facts in self.manifest.tasks.values())

    def lines_of(self, method: str, config: str) -> list[Line]:
        return [each for each in self.lines_under(config) if each.method == method]

    def first_line(self, method: str, config: str) -> Line:
        """Return the method's main line, which has the task known if the method can be told the task."""
        return self.lines_of(method, config)[0]

    def is_scored_throughout(self, line: Line) -> bool:
        """Whether the line's learnt tasks are scored after every task, and not only after the last."""
        return line.task_known or self.spec.evaluate.routers == "every_task"

    def scores_unlearnt(self, line: Line) -> bool:
        """Whether this is a line under which the method's held-out and future tasks are scored."""
        return line.router in self.manifest.methods[line.method].unlearnt_routers(self.spec.routers)

    def metric(self, router: str) -> str:
        """Name the headline metric under this router. "mixed" means that each task uses its own."""
        if self.strict and router != "known":
            return "strict"
        own = {task.metric for task in self.spec.learnt_tasks.values()}
        return own.pop() if len(own) == 1 else "mixed"

    def measure(self, router: str) -> Hashable:
        """Return a key that is equal for comparable scores: those of the same tasks and metrics."""
        tasks = self.spec.learnt_tasks.items()
        return frozenset((name, task.metric) for name, task in tasks), self.metric(router)

    def is_hindsight(self, config: str, orders: Iterable[int]) -> bool:
        """Whether these runs' parameters were chosen with knowledge of tasks that come later.

        Among tuned runs, only a `stream` search on the first order avoids that.
        """
        search = self.spec.search
        return config == "tuned" and search is not None and (search.strategy == "joint" or set(orders) != {1})

    def _metric_of(self, task: str, metric: str) -> str:
        return self.spec.tasks[task].metric if metric == "mixed" else metric

    def score(
        self, line: Line, order: int, seed: int, after: int, task: str, metric: str = "mixed"
    ) -> float | None:
        return self._values.get((*line, order, seed, after, task, self._metric_of(task, metric)))

    def finished(self, line: Line) -> tuple[int, int]:
        """Count the line's runs that have every final score, and the runs that it should have."""
        metric = self.metric(line.router)
        finals = [
            whole_mean(self.score(line, order, seed, len(tasks), task, metric) for task in tasks)
            for order, tasks in self.orders.items()
            for seed in self.spec.seeds
        ]
        return len(finals) - finals.count(None), len(finals)

    def _is_final(self, line: Line, order: int, after: int, task: str) -> bool:
        """Whether a score rests on the same predictions as the task's score after the last task."""
        tasks, traits = self.orders[order], self.manifest.methods[line.method]
        is_frozen = not traits.trains or (not traits.forgets and task in tasks[:after])
        return after == len(tasks) or (line.task_known and is_frozen)

    def _influence(
        self, line: Line, order: int, seed: int, after: int, task: str, metric: str, value: float
    ) -> tuple[Hashable, np.ndarray]:
        """Return a key for a score's set of test rows, and how far each of those rows moves the score.

        Scores with equal keys were measured on the same rows, so their difference can be paired.
        """
        metric = self._metric_of(task, metric)
        is_final = self._is_final(line, order, after, task)
        key = (*line, order, seed, task) if is_final else (*line, order, seed, task, after)
        if (key, metric) in self._influences:
            return self._influences[key, metric]
        rows = (self.predictions if is_final else self._earlier_predictions).get(key)
        if rows is None:
            # A score without predictions cannot be paired, so assume the largest variance possible.
            variance = abs(value * (1 - value)) / self.manifest.all_tasks[task].test_rows
            return (self, line, task, is_final), np.array([math.sqrt(variance)])
        numbers = rows["row"].to_numpy()
        in_row_order = numbers.argsort()
        moves = influence(rows, metric, self.spec.tasks[task].metric)[in_row_order]
        self._influences[key, metric] = (task, hash(numbers[in_row_order].tobytes())), moves
        return self._influences[key, metric]

    def mean_score(
        self, line: Line, pick: Pick, orders: Sequence[int], metric: str = "mixed"
    ) -> MeanScore | None:
        """Average the scores that `pick` names, or return None if any is missing.

        The orders of one seed share their data, so together they count as one observation.
        """
        if not orders:
            return None
        seeds = self.spec.seeds
        parts: dict[int, list[float]] = {seed: [] for seed in seeds}
        by_row: dict[Hashable, np.ndarray] = {}
        one_row: dict[Hashable, float] = {}
        for seed, order in product(seeds, orders):
            picked = list(pick(order, seed))
            weight = 1 / (len(picked) * len(orders) * len(seeds))
            for after, task in picked:
                if (value := self.score(line, order, seed, after, task, metric)) is None:
                    return None
                parts[seed].append(value / len(picked))
                rows, moves = self._influence(line, order, seed, after, task, metric, value)
                by_row[rows] = by_row.get(rows, 0) + weight * moves
                one_row[rows] = one_row.get(rows, 0) + weight / self.manifest.all_tasks[task].test_rows
        by_seed = {seed: math.fsum(each) / len(orders) for seed, each in parts.items()}
        return MeanScore(by_seed, by_row, one_row)

    def final(
        self,
        line: Line,
        orders: Sequence[int] | None = None,
        metric: str | None = None,
        task: str | None = None,
    ) -> MeanScore | None:
        """Return the score after the last task: the mean over all tasks, or the score of `task` alone."""

        def pick(order: int, _: int) -> list[tuple[int, str]]:
            tasks = self.orders[order]
            return [(len(tasks), each) for each in tasks if task in (None, each)]

        chosen = [order for order in orders or self.orders if task is None or task in self.orders[order]]
        return self.mean_score(line, pick, chosen, metric or self.metric(line.router))

    def average(
        self,
        line: Line,
        orders: Sequence[int] | None = None,
        metric: str | None = None,
        task: str | None = None,
    ) -> Estimate | None:
        score = self.final(line, orders, metric, task)
        return score.estimate if score else None

    def average_after(self, line: Line, after: int) -> Estimate | None:
        """Average the scores of the first `after` tasks, once they are learnt, in orders that long."""
        score = self.mean_score(
            line,
            lambda order, _: [(after, task) for task in self.orders[order][:after]],
            [order for order, tasks in self.orders.items() if len(tasks) >= after],
            self.metric(line.router),
        )
        return score.estimate if score else None

    def tuning_gain(self, tuned: Line, orders: Sequence[int] | None = None) -> Estimate | None:
        return difference(self.final(tuned, orders), self.final(tuned._replace(config="given"), orders))

    @property
    def transfer_orders(self) -> list[int]:
        """The orders that have at least two tasks, which transfer and forgetting need."""
        return [order for order, tasks in self.orders.items() if len(tasks) > 1]

    def _just_learnt(self, line: Line, places: slice) -> MeanScore | None:
        """Average the scores that the tasks at `places` in each order had just after they were learnt."""
        return self.mean_score(
            line,
            lambda order, _: list(enumerate(self.orders[order], 1))[places],
            self.transfer_orders,
            self.metric(line.router),
        )

    def _earlier_tasks_at_end(self, line: Line) -> MeanScore | None:
        def pick(order: int, _: int) -> list[tuple[int, str]]:
            return [(len(self.orders[order]), task) for task in self.orders[order][:-1]]

        return self.mean_score(line, pick, self.transfer_orders, self.metric(line.router))

    def forward_transfer(self, line: Line) -> Estimate | None:
        """Average, over tasks 2..N, a task's score just after it is learnt minus that of `per_task`."""
        if not line.task_known or line.method == "per_task":
            return None
        later, baseline = slice(1, None), line._replace(method="per_task")
        return difference(self._just_learnt(line, later), self._just_learnt(baseline, later))

    def backward_transfer(self, line: Line) -> Estimate | None:
        """Average, over tasks 1..N-1, a task's final score minus its score just after it was learnt."""
        return difference(self._earlier_tasks_at_end(line), self._just_learnt(line, slice(-1)))

    def forgotten(self, line: Line, task: str | None = None) -> MeanScore | None:
        """Return a task's best score before the last task, minus its final score.

        That is averaged over tasks 1..N-1, or else over the orders in which `task` is one of those.
        """
        metric = self.metric(line.router)

        def earlier(order: int) -> list[tuple[int, str]]:
            return [each for each in enumerate(self.orders[order][:-1], 1) if task in (None, each[1])]

        def peaks(order: int, seed: int) -> Iterable[tuple[int, str]]:
            for learnt, name in earlier(order):
                steps = range(learnt, len(self.orders[order]))
                values = {after: self.score(line, order, seed, after, name, metric) for after in steps}
                # A missing score ranks highest, so that it is picked and the result is missing too.
                best = peak({after: math.inf if each is None else each for after, each in values.items()})
                yield best, name

        def finals(order: int, _: int) -> list[tuple[int, str]]:
            return [(len(self.orders[order]), name) for _, name in earlier(order)]

        orders = [order for order in self.orders if earlier(order)]
        best, final = (self.mean_score(line, pick, orders, metric) for pick in (peaks, finals))
        return best - final if best and final else None

    def forgetting(self, line: Line, task: str | None = None) -> Estimate | None:
        lost = self.forgotten(line, task)
        return lost.estimate if lost else None
