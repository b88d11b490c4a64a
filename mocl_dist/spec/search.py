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
    tasks: dict[str, Dimensions] = Field(
        default={},
        description="Spaces for single tasks, as `{task: {parameter: list or range}}`. They override the "
        "shared ones, and an empty list leaves a parameter out.",
    )
    methods: dict[str, dict[str, Dimensions]] = Field(
        default={},
        description="Spaces for one method on single tasks, as `{method: {task: {parameter: list or "
        "range}}}`. They override `tasks`.",
    )

    def stated_for(self, task: str, method: str) -> dict[str, Values]:
        own = self.methods.get(method, {}).get(task, Dimensions())
        return self.stated() | self.tasks.get(task, Dimensions()).stated() | own.stated()

    def of(self, task: str, method: str) -> dict[str, Values]:
        """The space for one task and method. It may name parameters that this method does not read."""
        return {name: values for name, values in self.stated_for(task, method).items() if values}

    @property
    def is_empty(self) -> bool:
        by_method = (each for tasks in self.methods.values() for each in tasks.values())
        return not any(any(each.stated().values()) for each in (self, *self.tasks.values(), *by_method))


class SearchSpec(Section):
    strategy: Literal["stream", "joint"] = Field(
        default="stream",
        description="`stream` runs a study for each task as it arrives. `joint` runs one study over all "
        "the tasks, in hindsight.",
    )
    objective: Literal["new_task", "all_tasks"] = Field(
        default="all_tasks",
        description="How a trial of a method that forgets is scored. `all_tasks` uses the validation rows "
        "of every task so far, and `new_task` uses only those of the new task.",
    )
    sampler: Literal["tpe", "random", "grid"] = Field(
        default="tpe",
        description="`tpe`, `random` or `grid`. A grid needs a list of values for every searched parameter.",
    )
    sampler_seed: Seed = Field(default=0, description="The seed of the sampler's suggestions.")
    trials: int = Field(
        default=16,
        ge=1,
        le=100_000,
        description="The total number of trials in each study. Raise it to extend a search.",
    )
    seconds: PositiveFloat | None = Field(
        default=None, description="A time limit for each study, after which no new trial starts."
    )
    concurrency: PositiveInt | None = Field(
        default=None,
        description="How many trials of a study run at once. By default it is chosen automatically.",
    )
    prune: bool = Field(default=True, description="Whether unpromising trials are stopped early.")
    given_runs: bool = Field(
        default=True,
        description="Whether the file's own parameters get final runs too, beside the winners. Without them, "
        "the final runs cost half as much, but the report cannot say what tuning gained.",
    )
    method: Annotated[list[str], OneOrMore] = Field(
        default=[],
        description="The methods to tune; by default, all of `methods`. The others borrow the winners, "
        "and the report warns that the tuning was unequal.",
    )
    seeds: Annotated[list[Seed], OneOrMore] = Field(
        default=[1000],
        min_length=1,
        description="The seeds that trials are trained with. They must not overlap the top-level `seeds`.",
    )
    validation_per_class: PositiveInt | None = Field(
        default=None,
        description="A further limit on the validation rows of each class, which applies only to trials.",
    )
    default_ranges: bool | None = Field(
        default=None,
        description="Whether to also search the [default range](#params) of each parameter that `space` "
        "does not name. By default this is true only if `space` is empty.",
    )
    space: Space = Field(
        default=Space(), description="The parameters to search. See [search.space](#searchspace)."
    )


def describe_space(spaces: Iterable[Mapping[str, Values]]) -> str:
    """Describes one method's search spaces, as in "lr from 0.001 to 0.3; rank of 4, 8, 16"."""

    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:g}" if isinstance(value, float) else str(value)

    def phrase(name: str, values: Values) -> str:
        if isinstance(values, Range):
            return f"{name} from {shown(values.low)} to {shown(values.high)}"
        return f"{name} of {', '.join(map(shown, values))}"

    return "; ".join(dict.fromkeys(phrase(*each) for space in spaces for each in space.items()))
