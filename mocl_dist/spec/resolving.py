"""Converts `params` and `search` to their types, and fills in the defaults of modules and methods."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from mocl_dist.registry import Range
from mocl_dist.registry.parameters import default_space
from mocl_dist.spec.building import FieldError, FieldPath, require_distinct, require_known
from mocl_dist.spec.own_params import OwnParams
from mocl_dist.spec.params import ParamsSpec, Settings
from mocl_dist.spec.schema import SweepSpec
from mocl_dist.spec.search import Dimensions, SearchSpec, Space, Values

log = logging.getLogger(__name__)

Part = TypeVar("Part")
SPACE = ("search", "space")


class Resolver:
    """Writes out every learning rate, size and range, so that later defaults cannot change a sweep.

    The shared values are those of `params.module`. A task with another kind gets its own under `methods`.
    """

    def __init__(
        self, spec: SweepSpec, by_kind: Mapping[str, SweepSpec], tasks: Sequence[str], own: OwnParams
    ) -> None:
        """`by_kind` holds the sweep as each further kind of module sees it, and `tasks` those in use."""
        self.spec, self.tasks, self.own = spec, tasks, own
        self.by_kind = {spec.params.module: spec, **by_kind}
        self._params = {kind: self._typed_params(each.params, kind) for kind, each in self.by_kind.items()}
        shared = self._params[spec.params.module]
        self.kinds = {
            (method, task): shared.of(task, method).module for method in spec.methods for task in tasks
        }

    @property
    def _trained_methods(self) -> list[str]:
        return [method for method in self.spec.methods if self.own.registry.method(method).traits.trains]

    def params(self) -> ParamsSpec:
        shared = self._params[self.spec.params.module]
        methods = {method: dict(tasks) for method, tasks in shared.methods.items()}
        for (method, task), kind in self.kinds.items():
            if kind != shared.module:
                inherited = dict(shared.of(task, method))
                wanted = self._params[kind].of(task, method)
                changes = {name: value for name, value in wanted if inherited.get(name) != value}
                methods.setdefault(method, {})[task] = methods.get(method, {}).get(task, {}) | changes
        return shared.model_copy(update={"methods": methods})

    def search(self, order: Sequence[str]) -> SearchSpec | None:
        """Resolves the `search` section, if there is one. `order` is the task order that is tuned on."""
        spec, search = self.spec, self.spec.search
        if search is None:
            return None
        if shared := set(search.seeds) & set(spec.seeds):
            raise FieldError(("search", "seeds"), f"{min(shared)} is also in `seeds`; tune on other seeds")
        require_distinct(search.seeds, ("search", "seeds"))
        require_distinct(search.method, ("search", "method"))
        for method in search.method:
            require_known(method, spec.methods, ("search", "method"), f'"{method}" is not in `methods`')
            if method not in self._trained_methods:
                raise FieldError(("search", "method"), f"{method} trains nothing, so it cannot be tuned")
        methods = search.method or self._trained_methods
        if not methods:
            return None
        space = self._space(search, {pair: kind for pair, kind in self.kinds.items() if pair[0] in methods})
        if not any(space.of(task, method) for task in order for method in methods):
            raise FieldError(SPACE, "nothing to search; give a range or a list, or use --no-search")
        return search.model_copy(update={"method": methods, "space": space, "default_ranges": False})

    def _typed_params(self, params: ParamsSpec, kind: str) -> ParamsSpec:
        declared = self.own.registry.find("module", kind)
        defaults = {name: getattr(declared.Params(), name) for name in ("lr", declared.size_parameter)}
        shared = self.own.typed(params.model_extra or {}, ("params",))
        return params.model_copy(update=defaults | shared | self._parts(params, ("params",), self.own.typed))

    def _parts(
        self, section: Any, path: FieldPath, typed: Callable[[Any, FieldPath], Part]
    ) -> dict[str, Any]:
        """Checks and converts a section's `tasks` and `methods`, and drops tasks that are in no order."""

        def by_task(parts: Mapping[str, Any], path: FieldPath) -> dict[str, Part]:
            for task in parts:
                require_known(task, self.spec.tasks, (*path, task), "unknown task")
            return {task: typed(each, (*path, task)) for task, each in parts.items() if task in self.tasks}

        methods = {}
        for method, tasks in section.methods.items():
            place = (*path, "methods", method)
            require_known(method, self.own.registry.names("method"), place, "unknown method")
            methods[method] = by_task(tasks, place)
        return {"tasks": by_task(section.tasks, (*path, "tasks")), "methods": methods}

    def _space(self, search: SearchSpec, kinds: Mapping[tuple[str, str], str]) -> Space:
        """Resolves the search space. `kinds` gives the kind of module for each tuned method and task."""
        declared = {pair: self.own.read_by(pair[0], kind) for pair, kind in kinds.items()}
        read = {pair: [name for one in each for name in one.model_fields] for pair, each in declared.items()}
        used = {name for names in read.values() for name in names}
        stated = {
            kind: self._typed_space(each.search.space, used, search.sampler)
            for kind, each in self.by_kind.items()
            if each.search
        }
        wanted: dict[tuple[str, str], dict[str, Values]] = {}
        defaults: dict[str, Values] = {}
        for (method, task), kind in kinds.items():
            own = stated[kind].stated_for(task, method)
            ranges = {
                name: values
                for each in (declared[method, task] if _takes_default_ranges(self.by_kind[kind]) else ())
                for name, values in default_space(each).items()
                if name not in own
            }
            ranges = self._typed_values(ranges, SPACE, search.sampler)
            wanted[method, task], defaults = ranges | own, ranges | defaults
        space = stated[self.spec.params.module]
        space = space.model_copy(update=defaults | space.stated())
        methods = {method: dict(tasks) for method, tasks in space.methods.items()}
        for (method, task), values in wanted.items():
            inherited = space.of(task, method)
            names = (name for name in read[method, task] if inherited.get(name, []) != values.get(name, []))
            if changes := {name: values.get(name, []) for name in names}:
                before = methods.setdefault(method, {}).get(task, Dimensions())
                methods[method][task] = before.model_copy(update=changes)
        return space.model_copy(update={"methods": methods})

    def _typed_space(self, space: Space, used: set[str], sampler: str) -> Space:
        def typed(dimensions: Dimensions, path: FieldPath) -> Dimensions:
            values = self._typed_values(dimensions.stated(), path, sampler, used)
            return Dimensions(**values)

        return Space.model_validate(typed(space, SPACE).stated() | self._parts(space, SPACE, typed))

    def _typed_values(
        self, dimensions: Mapping[str, Values], path: FieldPath, sampler: str, used: set[str] | None = None
    ) -> dict[str, Values]:
        """Checks and converts each parameter's range or list, and drops parameters not in `used`."""
        registry, typed = self.own.registry, Settings()
        fixed = {
            name for each in registry.names("module") for name in registry.find("module", each).same_in_a_run
        }
        for name, dimension in dimensions.items():
            if name == "module" or name in fixed:
                raise FieldError((*path, name), "it cannot be searched; make it an axis of `variants`")
            values = [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension
            values = [self.own.typed({name: value}, path)[name] for value in values]
            if not values:
                self.own.require_declared(name, path)
                typed[name] = []
            elif used is not None and name not in used:
                log.warning("search.space.%s is left out: no tuned method or its kind of module has it", name)
            elif not isinstance(dimension, Range):
                typed[name] = list(dict.fromkeys(values))
            elif type(values[0]) not in (float, int):
                raise FieldError((*path, name), "it is not a number, so give a list of values")
            elif sampler == "grid":
                raise FieldError(
                    (*path, name),
                    "a grid needs a list of values, not a range; give one, or null to leave it out",
                )
            else:
                typed[name] = dimension
        return typed


def _takes_default_ranges(spec: SweepSpec) -> bool:
    assert spec.search
    return spec.search.space.is_empty if spec.search.default_ranges is None else spec.search.default_ranges
