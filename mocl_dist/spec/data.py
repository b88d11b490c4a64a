"""The `data` section of a sweep file."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, TypeAdapter, ValidationError

from mocl_dist.spec.section import Section

Share = Annotated[float, Field(gt=0, lt=1)]
NO_LIMIT = "all"
_COUNT = TypeAdapter(PositiveInt)


def _count_or_all(value: Any) -> Any:
    try:
        return value if value == NO_LIMIT else _COUNT.validate_python(value)
    except ValidationError:
        raise ValueError(f"expected a whole number above 0, or `all`; got {value!r:.80}") from None


# In a sweep file, null deletes a field. So lifting the shared limit for one task needs a word of its own.
Limit = Annotated[int | Literal["all"], BeforeValidator(_count_or_all)]


class TaskSizes(Section):
    """The sizes that one task has in place of the shared ones."""

    train_per_class: Limit | None = None
    train_rows: Limit | None = None
    validation_per_class: Limit | None = None
    test_rows: Limit | None = None
    validation_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    test_share: Share | None = None

    def stated(self) -> dict[str, Any]:
        """The sizes that are given, with None for a limit that is lifted."""
        return {name: None if size == NO_LIMIT else size for name, size in self if size is not None}


class DataSpec(Section):
    """The `data` section. Its sizes are upper limits, and without one every row is used."""

    train_per_class: PositiveInt | None = Field(
        default=None, description="The maximum number of training rows of each class."
    )
    train_rows: PositiveInt | None = Field(
        default=None,
        description="The maximum number of training rows in all. They are drawn in proportion to the "
        "classes.",
    )
    validation_per_class: PositiveInt | None = Field(
        default=None, description="The maximum number of validation rows of each class."
    )
    test_rows: PositiveInt | None = Field(default=None, description="The maximum number of test rows in all.")
    validation_share: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="The share of the training file that is held out for validation, if there is neither "
        "a validation file nor `validation_per_class`. It may be 0 with `params.keep: last` and no search.",
    )
    test_share: Share = Field(
        default=0.2,
        description="The share of the training file that is held out for testing, if there is no test file.",
    )
    overlap: Literal["drop", "keep"] = Field(
        default="drop",
        description="With `drop`, a text that is among the test rows is left out of training and "
        "validation, and a validation text is left out of training. With `keep`, the splits "
        "stay as they are, as when you repeat a paper, and the report counts the shared rows.",
    )
    field_names: bool = Field(
        default=True,
        description="Whether a prompt names its fields, as in `title: ... content: ...`, or has only "
        "their values.",
    )
    chat_template: bool = Field(
        default=False,
        description="Whether a decoder-only model gets each row as a user's turn in its own chat format.",
    )
    tasks: dict[str, TaskSizes] = Field(
        default={},
        description="[Sizes for single tasks](data.md#sizes-for-one-task), as `{task: {size: value}}`. Each "
        "of the first six fields can be set, and `all` lifts a shared limit.",
    )

    def of(self, task: str) -> Self:
        """The section as it applies to one task."""
        return self.model_copy(update=self.tasks.get(task, TaskSizes()).stated() | {"tasks": {}})
