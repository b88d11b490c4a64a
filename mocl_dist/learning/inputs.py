"""Rows to predict or train on, with their embeddings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.tokens import Tokens


class Inputs:
    """Embeddings cost a pass over the rows, so they are computed at most once, and only if someone asks."""

    def __init__(self, tokens: Tokens, find_embeddings: Callable[[], Tensor]) -> None:
        self.tokens, self._find_embeddings = tokens, find_embeddings

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def embeddings(self) -> Tensor:
        """[rows, width]: the mean of the backbone's last layer, with no module."""
        return self._find_embeddings()

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.tokens.take(rows), lambda: self.embeddings[rows])


@dataclass(frozen=True)
class Examples:
    """Labelled rows of one task."""

    task: TaskInfo
    rows: Rows
    inputs: Inputs

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def labels(self) -> np.ndarray:
        """Each row's class, from 0. All are 0 in a generative task."""
        return self.rows.labels

    @property
    def targets(self) -> Tensor | Tokens:
        return torch.tensor(self.labels) if self.rows.targets is None else self.rows.targets

    @property
    def target_lengths(self) -> np.ndarray:
        """The tokens that each row's loss is the mean of; 1 under a classification head."""
        if self.rows.targets is not None:
            return self.rows.targets.lengths
        return np.array([len(tokens) or 1 for tokens in self.task.label_tokens])[self.labels]

    def take(self, rows: np.ndarray | list[int]) -> "Examples":
        chosen = np.asarray(rows, np.int64)
        return Examples(self.task, self.rows.take(chosen), self.inputs.take(chosen))
