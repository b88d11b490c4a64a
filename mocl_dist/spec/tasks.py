"""The `tasks` and `data` sections of a sweep file."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    GetCoreSchemaHandler,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from mocl_dist.spec.section import Section

Share = Annotated[float, Field(gt=0, lt=1)]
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
        """None, unless it is a table."""
        # By name, since importing these libraries takes seconds.
        kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
        known = kinds & _TABLES
        return cls(f"<{known.pop()[1]} of {len(value):,} rows in memory>", value) if known else None

    @classmethod
    def wrap(cls, value: Any) -> Any:
        """A table, or the description of one. Any other source is returned as it is."""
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

    hub: str | None = None  # a data set's id; `train`, `validation` and `test` then name its splits
    hub_config: str | None = None
    # A file, a folder saved by `datasets`, {column: file} for files that hold one value a line, or a table.
    train: str | dict[str, str] | InMemory | None = None
    validation: str | dict[str, str] | InMemory | None = None
    test: str | dict[str, str] | InMemory | None = None
    columns: list[str] | None = Field(default=None, min_length=1)  # the columns of a file that has no header
    encoding: str = "utf-8"
    # {name shown to the model: column}; a list shows each column under its own name.
    text: dict[str, str] = {"text": "text"}
    label: str = "label"
    target: str | None = None  # in place of `label`: the column of text to generate, or of lists of such
    labels: dict[str, str] | None = None  # {value in the file: class name}, for every value
    where: dict[str, str | list[str]] = {}  # keep only the rows that hold this value, or one of these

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
    local: Source | None = None  # replaces the source above under --data-dir
    download: str | None = None  # how to get the files, shown when they are missing
    template: str | None = None  # such as "Is {premise} true?", over the names in `text`
    truncate: Truncate = "end"  # the part of a field that goes when the row passes `max_length`
    label_words: dict[str, str] = {}  # {class name: what the model should say}; by default, the name
    metric: str = "accuracy"  # with a `target`, "rouge_l"
    max_new_tokens: PositiveInt = 50  # of an answer to a task with a `target`, with its end token
    answer_pattern: str | None = None  # takes the answer out of an output and its reference, for the metric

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


class DataSpec(Section):
    """Sizes are caps. Without one, every row is used."""

    train_per_class: PositiveInt | None = None
    train_rows: PositiveInt | None = None
    validation_per_class: PositiveInt | None = None
    test_rows: PositiveInt | None = None
    validation_share: Share = 0.1  # of the training file, without a validation file or a size
    test_share: Share = 0.2  # of the training file, without a test file
    overlap: Literal["drop", "keep"] = "drop"  # rows that are trained on, and also validated or tested on
    field_names: bool = True  # "title: ... content: ...", or only the values
    chat_template: bool = False  # a decoder-only model gets each row as a user's turn in its own chat format
