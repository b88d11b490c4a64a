"""A training batch in parts that fit in memory, and the passes that run on one part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mocl_dist.backbones.base import Head
from mocl_dist.backbones.networks.batching import IGNORED, Batch
from mocl_dist.backbones.networks.network import Network
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.composition import Composition


@dataclass(frozen=True)
class Part:
    """Some consecutive rows of a batch."""

    batch: Batch
    rows: Tensor | None = None  # their indices in the whole batch, or None if they are all of it

    def own(self, composition: Composition) -> Composition:
        """The part's share of the whole batch's composition."""
        return composition if self.rows is None else composition.take(self.rows)

    def answer_places(self) -> Tensor:
        """The rows of `Network.logits` that are not padding. The part must be on the CPU."""
        return (self.batch.targets.flatten() != IGNORED).nonzero()[:, 0]


def split(
    network: Network, rows: Tokens, targets: Tensor | Tokens, budget: int | None, few_shapes: bool
) -> list[Part]:
    """Parts of at most `budget` tokens with their padding, or else of one row. None means no limit."""
    size = len(rows)
    if budget is not None:
        longest = int((rows.lengths + (targets.lengths if isinstance(targets, Tokens) else 0)).max())
        size = max(1, budget // longest)
    if size >= len(rows):
        return [Part(network.batch(rows, targets, few_shapes))]
    size = 2 ** (size.bit_length() - 1)  # each number of rows needs CUDA graphs of its own
    parts = []
    for numbers in np.split(np.arange(len(rows)), range(size, len(rows), size)):
        answers = targets.take(numbers) if isinstance(targets, Tokens) else targets[numbers]
        parts.append(Part(network.batch(rows.take(numbers), answers, few_shapes), torch.from_numpy(numbers)))
    return parts


def shares_of(parts: Sequence[Part]) -> list[float]:
    """Each part's weight in the whole batch's loss: its share of the answers' tokens, or of the rows."""
    counts = [np.count_nonzero(part.batch.targets.numpy() != IGNORED) for part in parts]
    return [float(count / sum(counts)) for count in counts]


def part_loss(network: Network, part: Part, composition: Composition, head: Head) -> Tensor:
    return network.loss(part.batch, part.own(composition), head)


def part_logits(network: Network, part: Part, composition: Composition, head: Head) -> Tensor:
    return network.logits(part.batch, part.own(composition), head)


def weighted_logits(
    network: Network, part: Part, composition: Composition, head: Head, weights: Tensor
) -> Tensor:
    """A scalar whose gradient for the logits is `weights`, so that its backward pass continues from there."""
    return (part_logits(network, part, composition, head) * weights).sum()
