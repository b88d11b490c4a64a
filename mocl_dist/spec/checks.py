"""Builds a `SweepSpec` from plain values, and checks its names and the rules that span fields."""

from collections.abc import Mapping
from typing import Any

from mocl_dist.registry import Registry
from mocl_dist.registry.components import Role
from mocl_dist.spec.building import FieldError, FieldPath, build, require_distinct, require_known
from mocl_dist.spec.orders import random_orders, require_valid_orders, without_random_orders
from mocl_dist.spec.overrides import mapping_at, module_of
from mocl_dist.spec.own_params import OwnParams
from mocl_dist.spec.params import Settings
from mocl_dist.spec.resolving import Resolver
from mocl_dist.spec.schema import SweepSpec
from mocl_dist.spec.splitting import with_parts
from mocl_dist.spec.tasks import TaskSpec


def validate(fields: dict[str, Any], for_module: Mapping[str, dict[str, Any]] | None = None) -> SweepSpec:
    """Builds and checks a sweep. `for_module[kind]` replaces sections for tasks with that kind of module."""
    bound = for_module or {}
    fields, drawn = without_random_orders(fields)
    spec = with_parts(build(SweepSpec, fields | bound.get(module_of(fields), {})))
    if spec.name.casefold() == "stages":
        raise FieldError(("name",), '"stages" is the folder of the store; choose another name')
    learnable, held_out = list(spec.learnt_tasks), spec.evaluate.held_out
    _check_held_out(spec)
    orders = random_orders(learnable, drawn) if drawn else spec.orders or [learnable]
    require_valid_orders(orders, spec.tasks)
    for name in ("seeds", "methods", "routers"):
        require_distinct(getattr(spec, name), (name,))
    used = {
        name: task for name, task in spec.tasks.items() if any(name in each for each in (*orders, held_out))
    }
    for name in spec.data.tasks:
        require_known(name, spec.tasks, ("data", "tasks", name), "unknown task")
    sizes = {name: each for name, each in spec.data.tasks.items() if name in used}
    data = spec.data.model_copy(update={"tasks": sizes})

    registry = Registry.of(spec.plugins)
    for kind in bound:
        require_known(kind, registry.names("module"), ("for_module", kind), "unknown kind of module")
    kinds = _checked_names(spec, registry)
    by_kind = {kind: with_parts(build(SweepSpec, fields | bound.get(kind, {}))) for kind in kinds[1:]}
    own = OwnParams(registry, spec.methods, kinds)
    resolver = Resolver(spec, by_kind, [name for name in used if name not in held_out], own)
    params, search = resolver.params(), resolver.search(orders[0])
    for kind in bound.keys() - kinds:  # otherwise a misspelling shows only once that kind is used
        for name in mapping_at(bound[kind], "params").keys() - {"tasks", "methods"}:
            own.require_declared(name, ("for_module", kind, "params"))
    resolved = {"orders": orders, "tasks": used, "data": data, "params": params, "search": search}
    return spec.model_copy(update=resolved)


def _check_held_out(spec: SweepSpec) -> None:
    path = ("evaluate", "held_out")
    require_distinct(spec.evaluate.held_out, path)
    for name in spec.evaluate.held_out:
        require_known(name, spec.tasks, path, f'unknown task "{name}"')
        if any(name in order for order in spec.orders):
            raise FieldError(path, f'"{name}" is in `orders`, and a held-out task is never learnt; drop one')
    if not spec.learnt_tasks:
        raise FieldError(path, "no task is left to learn; hold fewer out")


def _checked_names(spec: SweepSpec, registry: Registry) -> list[str]:
    """Checks the components' names, and returns the kinds of module in use, `params.module` first."""

    def require(role: Role, name: Any, *path: str | int) -> str:
        require_known(str(name), registry.names(role), path, f'unknown value "{name}"')
        return name

    for place, method in enumerate(spec.methods):
        require("method", method, "methods", place)
    for place, router in enumerate(spec.routers):
        require("router", router, "routers", place)
    for name, task in spec.tasks.items():
        require_metric(task, registry, ("tasks", task.whole_name(name), "metric"))
    settings: dict[tuple[str, ...], Settings] = {(): {"module": spec.params.module}}
    settings |= {("tasks", task): each for task, each in spec.params.tasks.items()}
    for method, tasks in spec.params.methods.items():
        settings |= {("methods", method, task): each for task, each in tasks.items()}
    named = {place: each["module"] for place, each in settings.items() if "module" in each}
    return list(
        dict.fromkeys(require("module", name, "params", *place, "module") for place, name in named.items())
    )


def require_metric(task: TaskSpec, registry: Registry, path: FieldPath) -> None:
    require_known(task.metric, registry.names("metric"), path, f'unknown value "{task.metric}"')
    generative = registry.metric(task.metric).generative
    has_source = any(each is not None for each in (task.hub, task.train, task.test))
    if generative != ((task if has_source else task.local or task).target is not None):
        raise FieldError(path, f"{task.metric} is for tasks with a `{'target' if generative else 'label'}`")
