"""Turns a sweep file into runs, each of which is a chain of stages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from mocl_dist.data.rows import TaskInfo
from mocl_dist.registry import BUILT_IN, Registry
from mocl_dist.registry.parameters import labels
from mocl_dist.runs.configs import RunSettings, traits_of
from mocl_dist.runs.jobs import KnownJob, RoutedJob, Stage, StageJob, StageSpec
from mocl_dist.spec import Params, SweepSpec
from mocl_dist.spec.params import built_in_labels
from mocl_dist.spec.search import Values
from mocl_dist.spec.traits import MethodTraits
from mocl_dist.store import Record, digest


@dataclass(frozen=True)
class TaskDigests:
    info: TaskInfo
    train: Mapping[int, str]  # by seed
    validation: Mapping[int, str]
    test: str


@dataclass(frozen=True)
class Chain:
    """The stages of one method, order, seed and set of parameters."""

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


@dataclass(frozen=True)
class Run:
    """A final run: a chain, and the test rows that it is scored on."""

    config: str
    order: int
    seed: int
    chain: Chain
    tests: tuple[str, ...]
    routers: tuple[str, ...]
    router_code: Mapping[str, str] = field(default_factory=dict)

    @property
    def scores(self) -> int:
        tasks = len(self.tests)
        known = tasks * (tasks + 1) // 2 if self.chain.traits.forgets else tasks
        return known + tasks * len(set(self.routers) - {"known"})

    def known_jobs(self, index: int, stages: Mapping[int, Stage]) -> dict[int, KnownJob]:
        """Returns the scoring jobs, by task, whose results the stage at `index` decides."""
        method = self.chain.traits
        lineage = tuple(stages[each] for each in range(method.lineage_start(index), index + 1))
        tasks = range(index + 1) if method.forgets else [index]
        return {task: KnownJob(self.tests[task], stages[task], lineage) for task in tasks}

    def routed_job(self, router: str, task: int, result: "RunResult") -> RoutedJob:
        stages = tuple(result.stages[each] for each in range(len(self.tests)))
        traits = self.chain.traits
        known = result.known[len(stages) - 1 if traits.forgets else task, task]
        return RoutedJob(
            self.tests[task], task, router, traits, stages, known, self.router_code.get(router, "")
        )


@dataclass
class RunResult:
    """The part of a run that has finished. Tasks and stages are identified by their index in its order."""

    run: Run
    stages: dict[int, Stage] = field(default_factory=dict)
    known: dict[tuple[int, int], Record] = field(default_factory=dict)  # by the deciding stage and the task
    routed: dict[tuple[str, int], Record] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # by task


@dataclass(frozen=True)
class Plan:
    spec: SweepSpec
    model: str
    tasks: Mapping[str, TaskDigests]

    @cached_property
    def registry(self) -> Registry:
        return Registry.of(self.spec.plugins)

    @property
    def code(self) -> dict[str, str]:
        """A hash of each plugin's code, which changes when the plugin is edited."""
        return {plugin.title: plugin.code for plugin in self.registry.plugins}

    @property
    def labels(self) -> dict[str, str]:
        """What the report calls each parameter that declares a label."""
        kinds = {params.module for method in self.spec.methods for params in self.given(method).values()}
        owners = [
            *(self.registry.find("module", kind) for kind in sorted(kinds)),
            *(self.registry.find("method", method) for method in self.spec.methods),
        ]
        return built_in_labels() | {
            name: label for each in owners for name, label in labels(each.Params).items()
        }

    def traits(self, method: str) -> MethodTraits:
        return traits_of(self.registry, method)

    def given(self, method: str) -> dict[str, Params]:
        """Returns each task's given parameters, with the method's and the module's defaults filled in."""
        given = {task: self.spec.params.of(task, method) for task in self.tasks}
        return {
            task: each.model_copy(
                update=each.of_method(method, self.registry) | each.of_module(self.registry)
            )
            for task, each in given.items()
        }

    def chain(self, method: str, order: Sequence[str], seed: int, params: Mapping[str, Params]) -> Chain:
        run, specs = (
            RunSettings(self.registry, method, seed, self.spec.compose, self.spec.scoring),
            list[StageSpec](),
        )
        for name in order:
            task = self.tasks[name]
            config = run.config_for(task.info, params[name], specs[-1].config if specs else None)
            specs.append(StageSpec(self.model, config, task.train[seed], task.validation[seed]))
        return Chain(method, self.traits(method), tuple(specs))

    def space(self, method: str, order: Sequence[str], task: str) -> dict[str, Values]:
        """The part of the search's space that changes the task's training."""
        assert self.spec.search
        space = self.spec.search.space.of(task, method)
        return {name: values for name, values in space.items() if self.reads(method, order, task, name)}

    def reads(self, method: str, order: Sequence[str], task: str, parameter: str) -> bool:
        """Whether a parameter changes the task's training.

        For example, `sequential` keeps its first task's module size, and ignores the later tasks' sizes.
        """
        given = self.given(method)
        probes = (given[task].model_copy(update={parameter: value}) for value in (1, 2))
        one, two = (self.chain(method, order, self.spec.seeds[0], given | {task: each}) for each in probes)
        return one != two

    def runs(self, method: str, config: str, params: Mapping[str, Params]) -> list[Run]:
        routers = self.traits(method).routers_among(self.spec.routers)
        codes = {router: self.registry.code("router", router) for router in routers if router != "known"}
        return [
            Run(
                config,
                number,
                seed,
                self.chain(method, order, seed, params),
                tuple(self.tasks[task].test for task in order),
                routers,
                codes,
            )
            for seed, (number, order) in product(self.spec.seeds, enumerate(self.spec.orders, 1))
        ]

    def given_runs(self) -> list[Run]:
        return [run for method in self.spec.methods for run in self.runs(method, "given", self.given(method))]

    def digest(self) -> str:
        """Hashes the given runs' stages, and the versions of the built-in routers that score them."""
        runs = self.given_runs()
        versions = {
            f"{router} {code}"
            for run in runs
            for router, code in run.router_code.items()
            if code and router in BUILT_IN["router"]
        }
        return digest([*(list(run.chain.plan_ids()) for run in runs), *sorted(versions)])

    def tuned_by(self) -> dict[str, str]:
        """For each method, the one whose search gives its tuned parameters."""
        return dict(self._tuned_by)

    def tuners(self) -> list[str]:
        """The methods that have studies of their own."""
        searched = self.spec.search.method if self.spec.search else []
        return [method for method in searched if self._tuned_by[method] == method]

    @cached_property
    def _tuned_by(self) -> dict[str, str]:
        """Maps each method to the one whose search tunes it.

        Methods that train the same stages share a search. A method that is not searched borrows another's
        winners.
        """
        if not self.spec.search:
            return {}
        searched, order, seed = self.spec.search.method, self.spec.orders[0], self.spec.seeds[0]
        stages = {
            method: list(self.chain(method, order, seed, self.given(method)).plan_ids())
            for method in self.spec.methods
        }

        def is_twin(one: str, other: str) -> bool:
            return one == other or (
                stages[one] == stages[other]
                and all(self.space(one, order, task) == self.space(other, order, task) for task in order)
            )

        def source(method: str) -> str:
            twins = [each for each in searched if is_twin(each, method)]
            alike = [
                each for each in searched if not (self.traits(each).chained or self.traits(method).chained)
            ]
            first = (twins or alike or searched)[0]
            return first if twins else source(first)

        return {method: source(method) for method in self.spec.methods}

    def with_winners(self, method: str, winners: Mapping[str, Params]) -> dict[str, Params]:
        """Returns the method's given parameters, with the searched ones replaced by their winning values."""
        tuner, search = self._tuned_by[method], self.spec.search
        assert search

        def won(task: str, given: Params) -> dict[str, Any]:
            tuned = {*Params.model_fields, *winners[task].of_method(tuner, self.registry)}
            if winners[task].module == given.module:
                tuned |= winners[task].of_module(self.registry).keys()
            donors = self._donors[tuner] if method in search.method else {}
            names = (name for name in search.space.of(task, tuner) if name in tuned)
            return {name: getattr(winners[donors.get((task, name), task)], name) for name in names}

        return {task: each.model_copy(update=won(task, each)) for task, each in self.given(method).items()}

    @cached_property
    def _donors(self) -> dict[str, dict[tuple[str, str], str]]:
        """For each method, task and parameter, the nearest task whose study searched that parameter.

        A task may ignore a parameter in the first order, but read it in another. For example, a penalty has
        no effect on whichever task comes first.
        """
        first, *others = self.spec.orders
        donors: dict[str, dict[tuple[str, str], str]] = {method: {} for method in self.tuners()}
        for method in donors if others else ():
            spaces = [self.space(method, first, task) for task in first]
            for name in {name for space in spaces for name in space}:
                places = [place for place, space in enumerate(spaces) if name in space]
                for place, task in enumerate(first):
                    _, nearest = min((abs(each - place), each) for each in places)
                    donors[method][task, name] = first[nearest]
        return donors
