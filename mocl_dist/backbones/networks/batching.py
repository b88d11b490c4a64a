"""Rows as tensors, arranged so that little work is spent on padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mocl_dist.data.tokens import Tokens

IGNORED = -100  # a target that only fills the batch
RAGGED_PADDING = 16  # tokens in the mean row


@dataclass(frozen=True)
class AllowedSizes:
    """The sizes that a dimension may have: from `least` on, `per_doubling` of them up to each double."""

    least: int
    per_doubling: int

    def round_up(self, size: int) -> int:
        size = max(size, self.least)
        step = max(1, 2 ** (size.bit_length() - 1) // self.per_doubling)
        return -(-size // step) * step


# A graph serves one shape. Packed tokens decide most of the work, so only their sizes are close together.
PACKED_SIZES, ROW_SIZES, ANSWER_SIZES = AllowedSizes(32, 8), AllowedSizes(64, 1), AllowedSizes(2, 1)


@dataclass(frozen=True)
class Packing:
    """A batch's real tokens, end to end. Only attention needs to know the rows."""

    places: Tensor  # [packed]: where each packed token is in the padded batch; any filler comes last
    sources: Tensor  # [rows, tokens]: the reverse. Padding gets an arbitrary token, and must be masked
    lengths: Tensor  # [rows]

    @classmethod
    def of(cls, mask: Tensor, size: int) -> Self:
        order = mask.logical_not().flatten().byte().argsort(stable=True)[:size]
        sources = torch.arange(mask.numel(), device=mask.device) % len(order)
        sources[order] = torch.arange(len(order), device=mask.device)
        return cls(order, sources.view_as(mask), mask.sum(1))

    @classmethod
    def if_worthwhile(cls, mask: Tensor) -> Self | None:
        """For scoring, where there may be too little padding to repay the copies. Waits for the device."""
        real = int(mask.sum())
        return cls.of(mask, real) if real < 0.95 * mask.numel() else None

    @property
    def rows(self) -> Tensor:
        """[packed]: each token's row."""
        return self.places // self.sources.shape[1]

    def lengths_if_ragged(self) -> list[int] | None:
        """Only on a CPU, where a call for each row costs less than attention over much padding."""
        if self.lengths.device.type != "cpu":
            return None
        lengths = self.lengths.tolist()
        return lengths if self.sources.numel() - sum(lengths) >= RAGGED_PADDING * len(lengths) else None

    def pack(self, padded: Tensor) -> Tensor:
        """[rows, tokens, width] -> [packed, 1, width]"""
        return padded.flatten(0, 1).index_select(0, self.places)[:, None]

    def unpack(self, packed: Tensor) -> Tensor:
        return packed.flatten(1).index_select(0, self.sources.flatten()).unflatten(0, self.sources.shape)


@dataclass(frozen=True)
class Batch:
    """What one training step reads."""

    ids: Tensor  # [rows, tokens], padded on the right
    mask: Tensor  # [rows, tokens]: the real tokens
    targets: Tensor  # [rows] of classes, or [rows, steps] of tokens, filled with IGNORED
    packing: Packing | None

    @classmethod
    def of(cls, rows: Tokens, targets: Tensor | Tokens, pad_token: int, pack: bool, few_shapes: bool) -> Self:
        """On the CPU."""

        def size(needed: np.integer, sizes: AllowedSizes) -> int:
            return sizes.round_up(int(needed)) if few_shapes else int(needed)

        ids, mask = padded(rows, pad_token, size(rows.lengths.max(), ROW_SIZES))
        if isinstance(targets, Tokens):
            targets, _ = padded(targets, IGNORED, size(targets.lengths.max(), ANSWER_SIZES))
        packing = Packing.of(mask, size(rows.lengths.sum(), PACKED_SIZES)) if pack else None
        return cls(ids, mask, targets.long(), packing)


def answers_of(classes: Sequence[int], labels: Sequence[Sequence[int]], few_shapes: bool) -> Tokens:
    """Each row's label. For few shapes, all are filled up to the length of the task's longest."""
    steps = max(map(len, labels)) if few_shapes else 0
    return Tokens.of([[*labels[number]] + [IGNORED] * (steps - len(labels[number])) for number in classes])


def sorted_batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Row numbers. A batch has at most `budget` tokens, at most an eighth of that padding, or is one row.

    The longest rows come first, so that a shortage of memory shows at once.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        longest = int(lengths[order[0]])
        padding = np.cumsum(longest - lengths[order[: budget // longest]])
        batch, order = np.split(order, [max(1, int((padding <= budget // 8).sum()))])
        yield batch


def padded(rows: Tokens, pad_token: int, length: int | None = None) -> tuple[Tensor, Tensor]:
    """Ids and the mask of real tokens, on the CPU."""
    ids, mask = rows.padded(length or int(rows.lengths.max()), pad_token)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain copy to a GPU would wait for all the work queued there."""
    return tensor if tensor.device.type == device.type else tensor.pin_memory().to(device, non_blocking=True)
