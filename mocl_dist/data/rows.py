"""What training and scoring see of a task."""

from dataclasses import dataclass

import numpy as np

from mocl_dist.data.tokens import Tokens


@dataclass(frozen=True)
class TaskInfo:
    name: str
    classes: tuple[str, ...]  # the labels of the training file
    words: tuple[str, ...]  # for each class, what T5 should say
    label_tokens: tuple[tuple[int, ...], ...]  # of `words`, with the end token; each () for an encoder
    metric: str


@dataclass(frozen=True)
class Rows:
    tokens: Tokens
    labels: np.ndarray  # int64 [rows], into `names`
    names: tuple[str, ...]  # the task's classes, then any label that training never saw
    digest: str  # of the rendered texts and label names, in order

    def __len__(self) -> int:
        return len(self.labels)

    def label_names(self) -> np.ndarray:
        return np.array(self.names, dtype=object)[self.labels]
