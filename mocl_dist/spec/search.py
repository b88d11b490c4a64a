"""The `search` section of a sweep file."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Discriminator, Field, PositiveFloat, PositiveInt, Tag

from mocl_dist.registry import Range
from mocl_dist.spec.section import OneOrMore, Section, Seed

Values = Range | list[Any]  # an empty list means that the parameter is not searched
Dimension = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[list[Any], OneOrMore, Tag("<list>")],
    Discriminator(lambda value: "<range>" if isinstance(value, dict | Range) else "<list>"),
]
# A sampler draws parameter by parameter, so stored studies depend on this order. Other names follow it.
_DRAWN_FIRST = (
    *("lr", "prefix_length", "rank", "prune_threshold"),
    *("epochs", "patience", "batch_size", "alpha", "dropout"),
)


class Dimensions(Section):
    """A range or a list of values for any parameter, by its name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Dimension | None] = Field(init=False)

    def stated(self) -> dict[str, Values]:
        values = self.__pydantic_extra__
        return {name: each for name in (*_DRAWN_FIRST, *values) if (each := values.get(name)) is not None}


class Space(Dimensions):
    tasks: dict[str, Dimensions] = {}
    methods: dict[str, dict[str, Dimensions]] = {}  # {method: {task: dimensions}}, which beat `tasks`

    def stated_for(self, task: str, method: str) -> dict[str, Values]:
        own = self.methods.get(method, {}).get(task, Dimensions())
        return self.stated() | self.tasks.get(task, Dimensions()).stated() | own.stated()

    def of(self, task: str, method: str) -> dict[str, Values]:
        """It may name parameters that this method does not read."""
        return {name: values for name, values in self.stated_for(task, method).items() if values}

    @property
    def is_empty(self) -> bool:
        by_method = (each for tasks in self.methods.values() for each in tasks.values())
        return not any(any(each.stated().values()) for each in (self, *self.tasks.values(), *by_method))


class SearchSpec(Section):
    strategy: Literal["stream", "joint"] = "stream"
    # What judges a trial of a method that forgets. Only "all_tasks" sees forgetting, and it reads old rows.
    objective: Literal["new_task", "all_tasks"] = "all_tasks"
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    sampler_seed: Seed = 0
    trials: int = Field(default=16, ge=1, le=100_000)  # for each study
    seconds: PositiveFloat | None = None  # for each study: no trial starts later
    concurrency: PositiveInt | None = None
    prune: bool = True
    method: Annotated[list[str], OneOrMore] = []  # by default, all of `methods`
    seeds: Annotated[list[Seed], OneOrMore] = Field(default=[1000], min_length=1)
    validation_per_class: PositiveInt | None = None
    default_ranges: bool | None = None  # whether the declared ranges join `space`; by default, if it is empty
    space: Space = Space()


def describe_space(spaces: Iterable[Mapping[str, Values]]) -> str:
    """Of one method's studies, as in "lr from 0.001 to 0.3; rank of 4, 8, 16"."""

    def shown(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) else str(value)

    def phrase(name: str, values: Values) -> str:
        if isinstance(values, Range):
            return f"{name} from {shown(values.low)} to {shown(values.high)}"
        return f"{name} of {', '.join(map(shown, values))}"

    return "; ".join(dict.fromkeys(phrase(*each) for space in spaces for each in space.items()))
