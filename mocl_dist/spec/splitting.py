"""Replaces each task that has a `split` with its parts, wherever the sweep names it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from mocl_dist.spec.building import FieldError
from mocl_dist.spec.schema import SweepSpec
from mocl_dist.spec.tasks import MAX_TASKS, TaskSpec, part_name

Value = TypeVar("Value")
Model = TypeVar("Model", bound=BaseModel)


def with_parts(spec: SweepSpec) -> SweepSpec:
    """The sweep with NAME_1 to NAME_n in place of each task that is split.

    A value for NAME applies to all of its parts, and a value for one part overrides it.
    """
    parts = _Parts(spec.tasks)
    update = {
        "tasks": parts.tasks,
        "orders": [parts.listed(order) for order in spec.orders],
        "evaluate": spec.evaluate.model_copy(update={"held_out": parts.listed(spec.evaluate.held_out)}),
        "data": spec.data.model_copy(update={"tasks": parts.by_task(spec.data.tasks, _overlaid)}),
        "params": parts.section(spec.params, lambda whole, own: whole | own),
    }
    if spec.search:
        update["search"] = spec.search.model_copy(
            update={"space": parts.section(spec.search.space, _overlaid)}
        )
    return spec.model_copy(update=update)


class _Parts:
    def __init__(self, stated: Mapping[str, TaskSpec]) -> None:
        self.tasks: dict[str, TaskSpec] = {}
        self._names: dict[str, list[str]] = {}  # the parts of each task that is split
        for name, task in stated.items():
            if task.split is None or task.part is not None:
                self.tasks[name] = task
                continue
            self._names[name] = [part_name(name, part) for part in range(1, task.split + 1)]
            for part, own_name in enumerate(self._names[name], 1):
                if own_name in stated:
                    raise FieldError(
                        ("tasks", own_name),
                        f'the `split` of "{name}" makes a task of this name; rename one of them. To change '
                        f"the fields of the parts, set them on tasks.{name}",
                    )
                self.tasks[own_name] = task.model_copy(update={"part": part})
            if len(self.tasks) > MAX_TASKS:
                raise FieldError(("tasks", name, "split"), f"a sweep may have at most {MAX_TASKS:,} tasks")

    def listed(self, names: Iterable[str]) -> list[str]:
        return [part for name in names for part in self._names.get(name, [name])]

    def by_task(
        self, values: Mapping[str, Value], overlay: Callable[[Value, Value], Value]
    ) -> dict[str, Value]:
        spread = {name: value for name, value in values.items() if name not in self._names}
        for name in filter(values.__contains__, self._names):
            for part in self._names[name]:
                spread[part] = overlay(values[name], values[part]) if part in values else values[name]
        return spread

    def section(self, section: Any, overlay: Callable[[Any, Any], Any]) -> Any:
        """Spreads the `tasks` and `methods` of `params` or of `search.space`."""
        methods = {method: self.by_task(tasks, overlay) for method, tasks in section.methods.items()}
        return section.model_copy(update={"tasks": self.by_task(section.tasks, overlay), "methods": methods})


def _overlaid(whole: Model, own: Model) -> Model:
    return whole.model_copy(update={name: value for name, value in own if value is not None})
