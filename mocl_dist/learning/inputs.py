"""Rows to predict or train on, with their embeddings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from mocl_dist.backbones.base import Backbone
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.tokens import Tokens


class Inputs:
    """The prompts of some rows, without their labels. `len(inputs)` is the number of rows.

    Attributes:
        tokens: The token ids of each row.
    """

    def __init__(
        self,
        tokens: Tokens,
        find_embeddings: Callable[[], Tensor],
        find_word_embeddings: Callable[[], Tensor],
    ) -> None:
        self.tokens = tokens
        self._find_embeddings, self._find_word_embeddings = find_embeddings, find_word_embeddings

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def embeddings(self) -> Tensor:
        """A tensor of [rows, width]: each row's mean over the backbone's last layer, with no module.

        They cost a pass over the rows, so they are computed on first use.
        """
        return self._find_embeddings()

    @cached_property
    def word_embeddings(self) -> Tensor:
        """A tensor of [rows, size]: the mean of each row's tokens in the backbone's embedding table."""
        return self._find_word_embeddings()

    def take(self, rows: np.ndarray) -> "Inputs":
        """Some of the rows.

        Args:
            rows: Their indices, which may repeat.
        """
        return Inputs(
            self.tokens.take(rows), lambda: self.embeddings[rows], lambda: self.word_embeddings[rows]
        )


def inputs_of(
    backbone: Backbone, tokens: Tokens, find_embeddings: Callable[[], Tensor] | None = None
) -> Inputs:
    """Rows that the backbone embeds when asked. `find_embeddings` may supply cached embeddings instead."""
    embed = find_embeddings or partial(backbone.embed, tokens)
    return Inputs(tokens, embed, partial(backbone.embed_words, tokens))


@dataclass(frozen=True)
class Examples:
    """Labelled rows of one task. `len(examples)` is the number of rows.

    Attributes:
        task: The task that they belong to, with its `name`, `classes` and `metric`.
        inputs: Their prompts and embeddings.
    """

    task: TaskInfo
    rows: Rows
    inputs: Inputs

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def labels(self) -> np.ndarray:
        """An array of [rows] with each row's class, counted from 0. In a generative task all are 0."""
        return self.rows.labels

    @property
    def targets(self) -> Tensor | Tokens:
        """What the loss compares with: each row's class, or the tokens of its answer."""
        return torch.tensor(self.labels) if self.rows.targets is None else self.rows.targets

    @property
    def target_lengths(self) -> np.ndarray:
        """An array of [rows]: how many tokens each row's loss averages over. With a head it is 1."""
        if self.rows.targets is not None:
            return self.rows.targets.lengths
        return np.array([len(tokens) or 1 for tokens in self.task.label_tokens])[self.labels]

    def take(self, rows: np.ndarray | list[int]) -> "Examples":
        """Some of the rows.

        Args:
            rows: Their indices, which may repeat.
        """
        chosen = np.asarray(rows, np.int64)
        return Examples(self.task, self.rows.take(chosen), self.inputs.take(chosen))
