"""Plain values to a `SweepSpec`: the rules that span fields, and errors in the user's terms."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from mocl_dist.errors import InputError, nearest
from mocl_dist.spec import schema
from mocl_dist.spec.schema import SIZE_FIELDS, Dimensions, Params, Range, SearchSpec, Settings, SweepSpec

log = logging.getLogger(__name__)

FieldPath = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class FieldError(InputError):
    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}")
        self.path = path


def build(model: type[Model], fields: Any, path: FieldPath = ()) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as errors:
        # A misspelt name explains the missing field that it causes.
        error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place = tuple(part for part in error["loc"] if part not in ("<range>", "<list>", "str"))
    value = error["input"]
    if error["type"] == "extra_forbidden":
        problem = f"unknown field; {nearest(str(place[-1]), _section_at(model, error['loc']).model_fields)}"
    elif error["type"] == "literal_error":
        choices = re.findall("'([^']*)'", error["ctx"]["expected"])
        problem = f'unknown value "{value}"; {nearest(str(value), choices)}'
    elif error["type"] == "missing":
        problem = "this field is required"
    elif error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "string_pattern_mismatch":
        problem = f'"{value}" cannot name a folder; use letters, digits, spaces and _ . + -'
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"expected a mapping, as in {{key: value}}; got {value!r:.80}"
    elif error["type"] == "string_type" and isinstance(value, dict):
        problem = "expected text; put quotation marks around a value that starts with { or holds a colon"
    else:
        problem = f"{error['msg'].lower()}; got {value!r:.80}"
    raise FieldError(path + place, problem)


def _section_at(model: type[BaseModel], place: FieldPath) -> type[BaseModel]:
    """The section that holds the last part of `place`."""
    is_name = False  # a task's name may be spelt like a field
    for part in place[:-1]:
        if is_name or part not in model.model_fields:
            is_name = False
            continue
        kinds = [model.model_fields[str(part)].annotation]
        for kind in kinds:
            kinds.extend(get_args(kind))
        model = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel))
        is_name = part == "tasks"
    return model


def validate(fields: dict[str, Any]) -> SweepSpec:
    spec = build(SweepSpec, fields)
    if spec.name.casefold() == "stages":
        raise FieldError(("name",), '"stages" is the folder of the store; choose another name')
    orders = spec.orders or [list(spec.tasks)]
    for number, order in enumerate(orders):
        _require_distinct(order, ("orders", number))
        for task in order:
            _require_known(task, spec.tasks, ("orders", number), f'unknown task "{task}"')
    _require_distinct([" > ".join(order) for order in orders], ("orders",))
    for name in ("seeds", "methods", "routers"):
        _require_distinct(getattr(spec, name), (name,))
    used = {name: task for name, task in spec.tasks.items() if any(name in order for order in orders)}

    def by_task(settings: dict[str, Settings], path: FieldPath) -> dict[str, Settings]:
        for task in settings:
            _require_known(task, spec.tasks, (*path, task), "unknown task")
        return {task: _typed(each, (*path, task)) for task, each in settings.items() if task in used}

    methods = {}
    for method, settings in spec.params.methods.items():
        path = ("params", "methods", method)
        _require_known(method, get_args(schema.MethodName), path, "unknown method")
        methods[method] = by_task(settings, path)
    params = spec.params.model_copy(
        update={"tasks": by_task(spec.params.tasks, ("params", "tasks")), "methods": methods}
    )
    resolved = spec.model_copy(update={"orders": orders, "tasks": used, "params": params})
    if spec.search:
        for task in spec.search.space.tasks:
            _require_known(task, spec.tasks, ("search", "space", "tasks", task), "unknown task")
        resolved = resolved.model_copy(update={"search": _checked_search(spec.search, resolved)})
    return resolved


def _typed(settings: Settings, path: FieldPath) -> Settings:
    return build(Params, settings, path).model_dump(include=set(settings))


def _checked_search(search: SearchSpec, spec: SweepSpec) -> SearchSpec:
    if shared := set(search.seeds) & set(spec.seeds):
        raise FieldError(("search", "seeds"), f"{min(shared)} is also in `seeds`; tune on other seeds")
    _require_distinct(search.seeds, ("search", "seeds"))
    _require_distinct(search.method, ("search", "method"))
    for method in search.method:
        _require_known(method, spec.methods, ("search", "method"), f'"{method}" is not in `methods`')
    methods = search.method or spec.methods[:1]
    sizes = {SIZE_FIELDS[spec.params.of(task, method).module] for task in spec.tasks for method in methods}
    unread = set(SIZE_FIELDS.values()) - sizes

    def typed(dimensions: Dimensions, path: FieldPath) -> dict[str, Any]:
        update: dict[str, Any] = {}
        for name, dimension in dimensions.given().items():
            values = [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension
            values = [_typed({name: value}, path)[name] for value in values]
            if name in unread:
                log.warning("search.space.%s is left out: this kind of module has no such size", name)
                update[name] = None
            elif not isinstance(dimension, Range):
                update[name] = list(dict.fromkeys(values))
            elif search.sampler == "grid":
                raise FieldError((*path, name), "a grid needs a list of values, not a range")
        return update

    path = ("search", "space")
    tasks = {
        task: dimensions.model_copy(update=typed(dimensions, (*path, "tasks", task)))
        for task, dimensions in search.space.tasks.items()
        if task in spec.tasks
    }
    space = search.space.model_copy(update=typed(search.space, path) | {"tasks": tasks})
    if not any(space.of(task) for task in spec.orders[0]):
        raise FieldError(path, "nothing to search; give a range or a list, or use --no-search")
    return search.model_copy(update={"method": methods, "space": space})


def _require_known(name: str, known: Collection[str], path: FieldPath, problem: str) -> None:
    if name not in known:
        raise FieldError(path, f"{problem}; {nearest(name, known)}")


def _require_distinct(values: Sequence[Any], path: FieldPath) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise FieldError(path, f'"{value}" is listed twice')
        seen.add(value)
