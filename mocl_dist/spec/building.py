"""Builds a section of the sweep file from plain values, with errors in the user's terms."""

import re
from collections.abc import Collection, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from mocl_dist.errors import InputError, nearest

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
        # Report an unknown field first, because a misspelt name also causes a missing one.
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


def require_known(name: str, known: Collection[str], path: FieldPath, problem: str) -> None:
    if name not in known:
        raise FieldError(path, f"{problem}; {nearest(name, known)}")


def require_distinct(values: Sequence[Any], path: FieldPath) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise FieldError(path, f'"{value}" is listed twice')
        seen.add(value)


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
