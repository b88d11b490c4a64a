"""A run: its chain of stages, the scores that are due after each stage, and what has finished.

Stages and tasks are identified by their index in the run's order. Held-out tasks are numbered after those.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from mocl_dist.runs.jobs import (
    FitJob,
    KnownJob,
    RoutedJob,
    RouterSpec,
    ScoredTask,
    Stage,
    StageJob,
    StageSpec,
    UnlearntJob,
)
from mocl_dist.spec.evaluate import EvaluateSpec
from mocl_dist.spec.traits import WITHOUT_ROUTING, MethodTraits
from mocl_dist.store import Record, digest


@dataclass(frozen=True)
class Chain:
    """The stages of one method, order, seed and set of parameters. The backbone alone has none."""

    method: str
    traits: MethodTraits
    specs: tuple[StageSpec, ...]

    def job(self, index: int, stages: Mapping[int, Stage]) -> StageJob:
        start = self.traits.lineage_start(index)
        return StageJob(self.specs[index], tuple(stages[before] for before in range(start, index)))

    def plan_ids(self) -> Iterator[str]:
        """Yields an id for each stage that, unlike its key, is known before its parent is trained.

        Stages with equal ids are trained only once.
        """
        plan_id = None
        for spec in self.specs:
            plan_id = digest([spec.stored(), plan_id if self.traits.chained else None])
            yield plan_id


class Score(NamedTuple):
    """Names one score of a run: that of `task` under `router`, once the stage at index `stage` is trained."""

    router: str
    stage: int
    task: int

    @property
    def is_learnt(self) -> bool:
        return self.task <= self.stage


@dataclass(frozen=True)
class Run:
    """A final run: a chain, and the test rows that it is scored on."""

    config: str
    order: int
    seed: int
    chain: Chain
    tests: tuple[ScoredTask, ...]  # the tasks of its order
    routers: Mapping[str, RouterSpec]
    held_out: tuple[ScoredTask, ...] = ()
    evaluate: EvaluateSpec = field(default_factory=EvaluateSpec)

    @property
    def tasks(self) -> tuple[ScoredTask, ...]:
        return self.tests + self.held_out

    @cached_property
    def scores(self) -> int:
        """The number of its jobs that train nothing."""
        return sum(
            len(self._known_tasks(stage)) + len(self.fit_jobs(stage)) + len(self.further_scores(stage))
            for stage in range(len(self.tests))
        )

    def _known_tasks(self, stage: int) -> range:
        """Frozen modules do not change, so only a method that forgets is scored again after each task."""
        return range(0 if self.chain.traits.forgets else stage, stage + 1)

    def known_jobs(self, index: int, stages: Mapping[int, Stage]) -> dict[int, KnownJob | UnlearntJob]:
        """Returns the scoring jobs, by task, whose results the stage at `index` decides."""
        traits = self.chain.traits
        if not traits.trains:
            return {index: UnlearntJob(self.tests[index])}
        lineage = tuple(stages[each] for each in range(traits.lineage_start(index), index + 1))
        return {
            task: KnownJob(self.tests[task].rows, stages[task], lineage) for task in self._known_tasks(index)
        }

    def fit_jobs(self, index: int) -> dict[str, FitJob]:
        """Returns, by router, the jobs that fit a task. Training has already done the default fit."""
        routers = self.routers.items()
        return {name: FitJob(self.chain.specs[index], each) for name, each in routers if each.has_own_fit}

    def further_scores(self, stage: int) -> list[Score]:
        """Lists the scores due after a stage, apart from those of learnt tasks with the task known."""
        routes = self.evaluate.routers == "every_task" or stage == len(self.tests) - 1
        routers = [each for each in self.routers if each != "known"] if routes else []
        scores = [Score(router, stage, task) for router in routers for task in range(stage + 1)]
        unlearnt = range(stage + 1 if self.evaluate.future_tasks else len(self.tests), len(self.tasks))
        for router in self.chain.traits.unlearnt_routers(list(self.routers)):
            scores += [Score(router, stage, task) for task in unlearnt]
        return scores

    def further_job(self, score: Score, result: "RunResult") -> RoutedJob | UnlearntJob:
        traits, task, router = self.chain.traits, self.tasks[score.task], self.routers[score.router]
        if not traits.trains:
            so_far = [each.task for each in self.tests[: score.stage + 1]] if score.is_learnt else []
            # Sorted, so that every order shares the job.
            return UnlearntJob(task, classes_of=tuple(sorted(so_far, key=lambda each: each.name)))
        stages = tuple(result.stages[each] for each in range(score.stage + 1))
        if score.is_learnt:
            known = result.known_at(score.stage, score.task)
            assert known
            return RoutedJob(task.rows, score.task, router, traits, stages, known)
        if score.router in WITHOUT_ROUTING:
            return UnlearntJob(task, stages[traits.lineage_start(score.stage) :])
        return UnlearntJob(task, stages, router, traits)


@dataclass
class RunResult:
    """The part of a run that has finished."""

    run: Run
    stages: dict[int, Stage] = field(default_factory=dict)
    known: dict[tuple[int, int], Record] = field(default_factory=dict)  # by the deciding stage and the task
    fits: dict[tuple[str, int], Record] = field(default_factory=dict)  # by the router and the task
    further: dict[Score, Record] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # by task

    @property
    def records(self) -> list[Record]:
        """The records of its jobs that train nothing. A finished run has `run.scores` of them."""
        return [*self.known.values(), *self.fits.values(), *self.further.values()]

    def known_at(self, stage: int, task: int) -> Record | None:
        """Returns a learnt task's score after a stage, with the task known."""
        return self.known.get((stage if self.run.chain.traits.forgets else task, task))

    def has_reached(self, stage: int) -> bool:
        return stage in self.stages or not self.run.chain.traits.trains

    def fail(self, task: int, cause: Exception) -> None:
        self.failures.setdefault(self.run.tasks[task].task.name, str(cause))

    def snapshot(self) -> Self:
        """Copies it while work goes on. Scores are copied before stages, so that none lacks its stage."""
        names = ("further", "fits", "known", "stages", "failures")
        return replace(self, **{name: copy(getattr(self, name)) for name in names})
