"""What a kind of task must provide, in the order in which a sweep asks for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data import checks
from mocl_dist.data.prompts import PromptTokenizer
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.sources import Split
from mocl_dist.errors import InputError, counted
from mocl_dist.spec import TaskSpec

Answers = tuple[np.ndarray, np.ndarray]  # each row's class name or text, and the model's confidence in it


class Model(Protocol):
    """A model that has been given some rows, and can choose classes or generate text for them."""

    def choose_classes(self, task: TaskInfo) -> Answers: ...

    def write_texts(self, task: TaskInfo) -> Answers: ...


class TaskKind(ABC):
    """The behaviour that depends on whether a task classifies or generates.

    Tables have the schema `sources.EXAMPLES`. A method that takes `found` appends warnings for the user to
    it.
    """

    @abstractmethod
    def usable_rows(
        self, sources: Mapping[str, Split], spec: TaskSpec, found: list[str]
    ) -> dict[str, pa.Table]:
        """For each split, the rows that have a text and an answer."""

    @abstractmethod
    def task_info(self, name: str, spec: TaskSpec, train: Split) -> TaskInfo:
        """Describes the task, still without its label tokens, which depend on the backbone."""

    @abstractmethod
    def check(self, task: TaskInfo, train: pa.Table, scored: Mapping[str, Split]) -> Iterator[str]:
        """Yields warnings about the answers in the training rows and in the validation and test sources."""

    @abstractmethod
    def for_backbone(self, task: TaskInfo, prompter: PromptTokenizer) -> TaskInfo:
        """The task with the tokens of its labels. Raises if the backbone cannot answer it."""

    @abstractmethod
    def with_targets(
        self, task: TaskInfo, rows: Rows, table: pa.Table, prompter: PromptTokenizer, found: list[str]
    ) -> Rows:
        """Adds to the table's tokenized `rows` any targets that they need besides their labels."""

    @abstractmethod
    def target(
        self, task: TaskInfo, rows: Rows, row: int, prompter: PromptTokenizer
    ) -> tuple[list[int], bool]:
        """A training row's target tokens (none on an encoder), and whether they were truncated."""

    @abstractmethod
    def summary(self, task: TaskInfo) -> str:
        """Describes the task in a few words, such as "4 classes"."""

    @abstractmethod
    def reads_scoring(self) -> bool:
        """Whether the sweep's `scoring` changes how it is answered."""

    @abstractmethod
    def predict(self, task: TaskInfo, model: Model) -> Answers: ...

    @abstractmethod
    def right_answers(self, task: TaskInfo, rows: Rows) -> np.ndarray:
        """What a metric gets as its `labels`."""

    @abstractmethod
    def given_answers(self, task: TaskInfo, predictions: np.ndarray) -> np.ndarray:
        """What a metric gets as its `predictions`. A row that is yet to be predicted has None."""

    @abstractmethod
    def errors(self, right: np.ndarray, answers: Answers, scores: np.ndarray | None) -> np.ndarray:
        """How wrong each row is, from -1 (surely right) to 1. `scores` are the metric's row scores."""


def without_empty(
    table: pa.Table, is_empty: pa.ChunkedArray, field: str, split: str, origin: str, found: list[str]
) -> pa.Table:
    """Drops the rows that lack a `field`, and reports them in `found`."""
    empty = table.filter(is_empty)
    if len(empty) == len(table):
        raise InputError(f"{origin}: no row has a {field}; check `{split}` and `{field}`")
    if not len(empty):
        return table
    found.append(
        f"left out {counted(len(empty), 'row')} with no {field} "
        f"({Path(origin).name}, {checks.first_rows(empty)})"
    )
    return table.filter(pc.invert(is_empty))
