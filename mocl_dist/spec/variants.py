"""The `variants` section: its axes, and their combinations."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from mocl_dist.spec.building import FieldError
from mocl_dist.spec.schema import SweepSpec

MAX_VARIANTS = 256
BARE_AXIS = "variant"  # a variant's name shows this axis's value alone, without "variant="
SHARED = ("name", "extends", "variants")


@dataclass(frozen=True)
class Variant:
    spec: SweepSpec
    axes: dict[str, str]  # its value on each axis; empty in a sweep without variants


class Choice(NamedTuple):
    axis: str
    value: str
    overrides: dict[str, Any]  # by dotted key


def variant_name(axes: Mapping[str, str]) -> str | None:
    return (
        ", ".join(value if axis == BARE_AXIS else f"{axis}={value}" for axis, value in axes.items()) or None
    )


def combinations(section: Any) -> list[tuple[Choice, ...]]:
    """Lists the combinations of choices, last axis fastest. With no axes there is one empty combination."""
    if not isinstance(section, dict):
        raise FieldError(("variants",), "expected axes, as in {data.train_per_class: [4, 16]}")
    axes = [_choices(axis, values) for axis, values in section.items()]
    if (count := math.prod(map(len, axes))) > MAX_VARIANTS:
        raise FieldError(("variants",), f"{count:,} combinations are over the limit of {MAX_VARIANTS}")
    return list(product(*axes))


def _choices(axis: str, values: Any) -> list[Choice]:
    path = ("variants", axis)
    if isinstance(values, list):
        choices = [Choice(axis, _as_name(value), {axis: value}) for value in values]
    elif isinstance(values, dict) and all(isinstance(each, dict) for each in values.values()):
        choices = [Choice(axis, name, overrides) for name, overrides in values.items()]
    else:
        raise FieldError(
            path,
            "expected a dotted field with its values, as in `params.lr: [0.01, 0.1]`, or named sets of "
            "overrides, as in `module: {prefix: {}, lora: {params.module: lora}}`",
        )
    if not choices:
        raise FieldError(path, "it has no values")
    names = [choice.value for choice in choices]
    if len(set(names)) < len(names):
        raise FieldError(path, "a value is listed twice")
    for key in (key for choice in choices for key in choice.overrides):
        if key.partition(".")[0] in SHARED:
            raise FieldError(path, f"`{key}` is the whole sweep's, and cannot differ between variants")
    return choices


def _as_name(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
