"""Turns a sweep file into runs, each of which is a chain of stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from mocl_dist.data.kinds import kind_of
from mocl_dist.data.rows import TaskInfo
from mocl_dist.errors import InputError
from mocl_dist.registry import BUILT_IN, Registry
from mocl_dist.registry.parameters import labels
from mocl_dist.runs.configs import RunSettings, router_spec, traits_of
from mocl_dist.runs.jobs import ScoredTask, StageSpec
from mocl_dist.runs.run import Chain, Run
from mocl_dist.spec import Params, SweepSpec
from mocl_dist.spec.params import built_in_labels
from mocl_dist.spec.search import Values
from mocl_dist.spec.traits import ALL_CLASSES, MethodTraits
from mocl_dist.store import digest


@dataclass(frozen=True)
class TaskDigests:
    info: TaskInfo
    train: Mapping[int, str]  # by seed; a held-out task has none
    validation: Mapping[int, str]
    test: str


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

    @property
    def trained_methods(self) -> list[str]:
        return [method for method in self.spec.methods if self.traits(method).trains]

    def given(self, method: str) -> dict[str, Params]:
        """Returns each task's given parameters, with the method's and the module's defaults filled in."""
        given = {task: self.spec.params.of(task, method) for task in self.spec.learnt_tasks}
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
        traits = self.traits(method)
        for name in order if traits.trains else ():
            task = self.tasks[name]
            config = run.config_for(task.info, params[name], specs[-1].config if specs else None)
            specs.append(StageSpec(self.model, config, task.train[seed], task.validation[seed]))
        return Chain(method, traits, tuple(specs))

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

    def scored(self, name: str) -> ScoredTask:
        info = self.tasks[name].info
        scoring = self.spec.scoring if kind_of(info).reads_scoring() else "rank"
        metric_code = self.registry.code("metric", info.metric)
        return ScoredTask(info, self.tasks[name].test, self.model, scoring, metric_code)

    def runs(self, method: str, config: str, params: Mapping[str, Params]) -> list[Run]:
        spec, scored = self.spec, {name: self.scored(name) for name in self.tasks}
        routers = {
            name: router_spec(self.registry, name, spec.params)
            for name in self.traits(method).routers_among(spec.routers)
        }
        generative = [name for name in spec.learnt_tasks if not self.tasks[name].info.classes]
        if ALL_CLASSES in routers and generative:
            raise InputError(
                f'routers: {ALL_CLASSES} chooses among classes, and "{generative[0]}" is a generative task; '
                "leave one of them out"
            )
        return [
            Run(
                config,
                number,
                seed,
                self.chain(method, order, seed, params),
                tuple(scored[task] for task in order),
                routers,
                tuple(scored[task] for task in spec.evaluate.held_out),
                spec.evaluate,
            )
            for seed, (number, order) in product(spec.seeds, enumerate(spec.orders, 1))
        ]

    def given_runs(self) -> list[Run]:
        return [run for method in self.spec.methods for run in self.runs(method, "given", self.given(method))]

    def digest(self) -> str:
        """Hashes the given runs' stages, and the versions of the built-in routers that score them."""
        runs = self.given_runs()
        versions = {
            f"{router.name} {router.code}"
            for run in runs
            for router in run.routers.values()
            if router.code and router.name in BUILT_IN["router"]
        }
        return digest([*(list(run.chain.plan_ids()) for run in runs), *sorted(versions)])

    def tuned_by(self) -> dict[str, str]:
        """For each method that trains, the one whose search gives its tuned parameters."""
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
            for method in self.trained_methods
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

        return {method: source(method) for method in self.trained_methods}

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
