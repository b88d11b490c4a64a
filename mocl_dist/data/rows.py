"""What training and scoring see of a task."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mocl_dist.data.tokens import Tokens

# A task's name and a digest of rows. The name is needed because two tasks may share a digest and number their
# classes differently.
SplitId = tuple[str, str]


@dataclass(frozen=True)
class TaskInfo:
    name: str
    classes: tuple[str, ...]  # the labels of the training file; none for a generative task
    words: tuple[str, ...]  # for each class, what a generating model should say
    # The tokens of `words`, with the end token. Each is empty for an encoder.
    label_tokens: tuple[tuple[int, ...], ...]
    metric: str
    # counts the end token; 0 for classification
    max_new_tokens: int = field(default=0, metadata={"added": True})
    answer_pattern: str | None = field(default=None, metadata={"added": True})

    @property
    def longest_answer(self) -> int:
        """The length of the longest possible answer in tokens, or 0 for an encoder."""
        return max([self.max_new_tokens, *map(len, self.label_tokens)])


class References(tuple[str, ...]):
    """A row's reference texts. If the task's metric reads it, `source` is the text that they answer."""

    source: str | None = None

    def __new__(cls, texts: Iterable[str], source: str | None = None) -> Self:
        references = super().__new__(cls, texts)
        if source is not None:  # setting it would give every row of a large task a dict of its own
            references.source = source
        return references


@dataclass(frozen=True)
class Rows:
    tokens: Tokens
    labels: np.ndarray  # int64 [rows], indices into `names`
    names: tuple[str, ...]  # the task's classes, then any label that training never saw
    digest: str  # a hash of the rendered texts and label names, in order
    # Only a generative task's rows have the fields below. They are all of one class, named "".
    targets: Tokens | None = None  # each row's first reference, with the end token
    references: tuple[References, ...] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows. They have no digest."""
        return type(self)(
            tokens=self.tokens.take(rows),
            labels=self.labels[rows],
            names=self.names,
            digest="",
            targets=None if self.targets is None else self.targets.take(rows),
            references=None if self.references is None else tuple(self.references[row] for row in rows),
        )

    def label_names(self) -> np.ndarray:
        """Each row's label, or its first reference."""
        if self.references is not None:
            return np.array([each[0] for each in self.references], dtype=object)
        return np.array(self.names, dtype=object)[self.labels]
