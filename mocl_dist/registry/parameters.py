"""Declaring a parameter. Its key, search space, column, label and reference all follow from that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo


class Parameters(BaseModel):
    """The base class of the `Params` that a method, a router or a kind of module declares.

    Each field is a float, int, bool or str with a default, and is read as `self.params.NAME`. A sweep file
    sets and searches it by that name. Declare it with `parameter` to give it a default search range. A
    router's parameters are set once for the whole sweep, and are not searched.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class Range(BaseModel):
    """A range of numbers to search, as in `Range(low=0.01, high=1, log=True)`.

    Attributes:
        low: The smallest value.
        high: The largest value.
        log: Whether it is sampled on a logarithmic scale.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    low: float = Field(description="The lower bound.")
    high: float = Field(description="The upper bound.")
    log: bool = Field(default=False, description="Whether values are sampled on a logarithmic scale.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        return self


@dataclass(frozen=True)
class _Traits:
    search: Range | list[Any] | None = None
    added: bool = False


def parameter(
    default: Any,
    description: str = "",
    *,
    label: str | None = None,
    search: Range | list[Any] | None = None,
    added: bool = False,
    **limits: Any,
) -> Any:
    """Declares a field of `Params`, as in `strength: float = parameter(1.0, search=[0.1, 1, 10], ge=0)`.

    Args:
        default: Its value where the sweep file gives none.
        description: What it does, in a sentence.
        label: Its name in the report's tables and charts. By default that is the field's own name.
        search: The range or the values that a search tries by default. Without it, it is not searched.
        added: For a new parameter of a built-in class. It is left out of a stage's hash while it has its
            default, so that the stages stored before it existed are still found.
        **limits: Pydantic's limits, such as `ge` and `lt`.
    """
    field = Field(default=default, description=description, title=label, **limits)
    field.metadata.append(_Traits(search, added))
    return field


def default_space(declared: type[Parameters]) -> dict[str, Range | list[Any]]:
    return {
        name: search for name, field in declared.model_fields.items() if (search := _traits(field).search)
    }


def labels(declared: type[Parameters]) -> dict[str, str]:
    return {name: field.title for name, field in declared.model_fields.items() if field.title}


def in_keys(declared: type[Parameters], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that go into a stage's key: all but `added` parameters that have their default."""
    fields = declared.model_fields
    return {
        name: value
        for name, value in values.items()
        if not (_traits(fields[name]).added and value == fields[name].default)
    }


def added_defaults(declared: type[Parameters]) -> dict[str, Any]:
    """The values that `in_keys` leaves out."""
    return {name: field.default for name, field in declared.model_fields.items() if _traits(field).added}


def _traits(field: FieldInfo) -> _Traits:
    return next((each for each in field.metadata if isinstance(each, _Traits)), _Traits())
