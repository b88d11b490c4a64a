"""The `tasks` section of a sweep file."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import (
    Field,
    GetCoreSchemaHandler,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from mocl_dist.spec.section import Section

MAX_TASKS = 1000
Truncate = Literal["end", "start", "middle"]
SPLITS = ("train", "validation", "test")
_TABLES = {("pandas", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("datasets", "Dataset")}


@dataclass(frozen=True)
class InMemory:
    """A table given from Python. Only its description is ever stored, or sent to another process."""

    description: str
    table: Any = field(default=None, compare=False, repr=False)  # None once stored or sent

    @classmethod
    def of(cls, value: Any) -> Self | None:
        """Wraps a pandas, Arrow or `datasets` table, or returns None for any other value."""
        # Compare class names, since importing these libraries takes seconds.
        kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
        known = kinds & _TABLES
        return cls(f"<{known.pop()[1]} of {len(value):,} rows in memory>", value) if known else None

    @classmethod
    def wrap(cls, value: Any) -> Any:
        """Wraps a table, or the stored description of one. Any other source is returned as it is."""
        if isinstance(value, str):
            return cls(value) if re.fullmatch(r"<\w+ of [\d,]+ rows in memory>", value) else value
        if table := cls.of(value):
            return table
        if value is None or isinstance(value, dict | cls):
            return value
        raise ValueError(
            f"expected a file, or from Python a DataFrame, Arrow table or Dataset; got {value!r:.80}"
        )

    def __str__(self) -> str:
        return self.description

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.description,)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls, serialization=core_schema.to_string_ser_schema())


class Source(Section):
    """Where a task's rows are, and how they are laid out."""

    hub: str | None = Field(default=None, description="The id of a data set on the Hugging Face hub.")
    hub_config: str | None = Field(default=None, description="The name of that data set's configuration.")
    train: str | dict[str, str] | InMemory | None = Field(
        default=None,
        description="The training rows: a file, a folder saved by `datasets`, or `{column: file}` for "
        "files that hold one value on each line. With `hub`, it is the name of a split, by "
        "default `train`.",
    )
    validation: str | dict[str, str] | InMemory | None = Field(
        default=None,
        description="The validation rows, given as `train` is. Without them, some training rows are held "
        "out.",
    )
    test: str | dict[str, str] | InMemory | None = Field(
        default=None,
        description="The test rows, given as `train` is. With `hub`, the default is the split `test`. "
        "Without test rows, some training rows are held out.",
    )
    columns: list[str] | None = Field(
        default=None, min_length=1, description="The names of the columns, for a file that has no header."
    )
    encoding: str = Field(
        default="utf-8",
        description="The files' encoding. It may be any Python codec, such as `cp1252` or `utf-16`.",
    )
    text: dict[str, str] = Field(
        default={"text": "text"},
        description="The columns that the model reads, as a list or as `{name shown to the model: "
        "column}`. Any column may be a [path into a nested row](data.md#nested-rows).",
    )
    label: str = Field(default="label", description="The column that holds the labels.")
    target: str | None = Field(
        default=None,
        description="The column that holds the text to generate, which makes the task generative. Give it "
        "in place of `label`. A cell may hold a list of references.",
    )
    labels: dict[str, str] | None = Field(
        default=None,
        description="`{value in the file: class name}`, for every value. Use it to rename, merge or order "
        "the classes. By default, the classes are the file's values in sorted order.",
    )
    where: dict[str, str | list[str]] = Field(
        default={},
        description="[Keeps only the rows](data.md#choosing-rows) that match `{column: value}` or "
        "`{column: [values]}`.",
    )

    @property
    def answer(self) -> str:
        """The column of labels or of targets."""
        return self.label if self.target is None else self.target

    @property
    def answer_field(self) -> str:
        """The field that names that column, and so the kind of task."""
        return "label" if self.target is None else "target"

    @field_validator(*SPLITS, mode="before")
    @classmethod
    def _wrap_tables(cls, value: Any) -> Any:
        return InMemory.wrap(value)

    @field_validator("text", mode="before")
    @classmethod
    def _name_fields(cls, value: Any) -> Any:
        value = [value] if isinstance(value, str) else value
        if not value:
            raise ValueError("name at least one column")
        if isinstance(value, list) and all(isinstance(column, str) for column in value):
            return {column: column for column in value}
        return value


class TaskSpec(Source):
    local: Source | None = Field(
        default=None,
        description="A second source, with the fields from `hub` to `where`. It replaces them when the "
        "sweep is run with `--data-dir`.",
    )
    download: str | None = Field(
        default=None, description="Instructions for getting the files, which are shown when they are missing."
    )
    split: int | None = Field(
        default=None,
        ge=1,
        le=MAX_TASKS,
        description="[Divides the classes](data.md#one-data-set-as-several-tasks) among this many tasks, "
        "called `NAME_1`, `NAME_2` and so on.",
    )
    part: PositiveInt | None = Field(
        default=None,
        description="With `split`, makes only this one of those tasks, which keeps the name that you gave.",
    )
    template: str | None = Field(
        default=None,
        description="[The whole prompt](prompts.md#templates), with the names from `text` in braces, such "
        'as `"Does {premise} imply {hypothesis}?"`.',
    )
    truncate: Truncate = Field(
        default="end",
        description="Which part of the longest field is removed when a prompt exceeds `max_length`: its "
        "`end`, `start` or `middle`.",
    )
    label_words: dict[str, str] = Field(
        default={},
        description="`{class name: answer}`, for a model that answers in tokens. By default it answers "
        "with the class name.",
    )
    metric: str = Field(
        default="accuracy",
        description="`accuracy`, `weighted_f1` or `macro_f1`. F1 is averaged over the classes of the rows "
        "that are scored. A generative task takes `rouge_l`, which is then the default, "
        "`exact_match`, `edit_similarity` or `sari`.",
    )
    max_new_tokens: PositiveInt = Field(
        default=50,
        description="The maximum length of a generated answer, in tokens, including its end token.",
    )
    answer_pattern: str | None = Field(
        default=None,
        description="For a generative task, a regular expression such as `'#### (.+)'` that [takes the "
        "answer](prompts.md#an-answer-inside-a-longer-text) out of an output and its "
        "reference before they are compared.",
    )

    @field_validator("answer_pattern")
    @classmethod
    def _require_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"it is not a regular expression ({error}); an example is '#### (.+)'") from None
        return pattern or None

    @model_validator(mode="before")
    @classmethod
    def _default_metric(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        sources = [fields, fields.get("local")]
        generative = any(isinstance(each, dict) and each.get("target") for each in sources)
        return {"metric": "rouge_l"} | fields if generative else fields

    @model_validator(mode="after")
    def _label_or_target(self) -> Self:
        if self.target is not None and (self.label != "label" or self.labels or self.label_words):
            raise ValueError(
                "a task with a `target` has no classes; delete `label`, `labels` and `label_words`"
            )
        if self.answer_pattern and not any(each and each.target for each in (self, self.local)):
            raise ValueError("`answer_pattern` is for tasks with a `target`; delete it")
        return self

    @model_validator(mode="after")
    def _require_parts(self) -> Self:
        if self.split and any(each and each.target for each in (self, self.local)):
            raise ValueError("`split` divides classes, and a task with a `target` has none; delete it")
        if self.part and self.part > (self.split or 0):
            raise ValueError(f"`part: {self.part}` needs a `split` into at least that many tasks")
        return self

    def whole_name(self, name: str) -> str:
        """The name of the task whose `split` made this one, given this one's `name`."""
        return name.removesuffix(part_name("", self.part)) if self.part else name


def part_name(whole: str, part: int) -> str:
    return f"{whole}_{part}"
