"""Rows as tensors, arranged so that little work is spent on padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mocl_dist.data.tokens import Tokens

IGNORED = -100  # the target of a padding position, which the loss ignores
RAGGED_PADDING = 16  # the mean padding per row, in tokens, from which a CPU attends row by row


@dataclass(frozen=True)
class AllowedSizes:
    """Rounds a size up to at least `least`, with `per_doubling` steps from one power of 2 to the next."""

    least: int
    per_doubling: int

    def round_up(self, size: int) -> int:
        size = max(size, self.least)
        step = max(1, 2 ** (size.bit_length() - 1) // self.per_doubling)
        return -(-size // step) * step


# Each shape needs its own CUDA graph. The number of packed tokens decides most of the work, so only that
# dimension is rounded finely.
PACKED_SIZES, ROW_SIZES, ANSWER_SIZES = AllowedSizes(32, 8), AllowedSizes(64, 1), AllowedSizes(2, 1)


@dataclass(frozen=True)
class Packing:
    """A batch's real tokens, end to end. Only attention needs to know the rows."""

    places: Tensor  # [packed]: where each packed token is in the padded batch; any filler comes last
    # [rows, tokens]: the inverse of `places`. Padding points at an arbitrary token, and must be masked.
    sources: Tensor
    lengths: Tensor  # [rows]

    @classmethod
    def of(cls, mask: Tensor, size: int) -> Self:
        order = mask.logical_not().flatten().byte().argsort(stable=True)[:size]
        sources = torch.arange(mask.numel(), device=mask.device) % len(order)
        sources[order] = torch.arange(len(order), device=mask.device)
        return cls(order, sources.view_as(mask), mask.sum(1))

    @classmethod
    def if_worthwhile(cls, mask: Tensor) -> Self | None:
        """Packs a scoring batch if it has enough padding to repay the copies. This waits for the device."""
        real = int(mask.sum())
        return cls.of(mask, real) if real < 0.95 * mask.numel() else None

    @property
    def rows(self) -> Tensor:
        """[packed]: each token's row."""
        return self.places // self.sources.shape[1]

    def lengths_if_ragged(self) -> list[int] | None:
        """The rows' lengths if attention should run row by row, and otherwise None.

        That pays only on a CPU, where a call for each row costs less than attention over much padding.
        """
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
        """Builds a batch on the CPU. With `few_shapes`, sizes are rounded up so that graphs are reused."""

        def size(needed: np.integer, sizes: AllowedSizes) -> int:
            return sizes.round_up(int(needed)) if few_shapes else int(needed)

        ids, mask = padded(rows, pad_token, size(rows.lengths.max(), ROW_SIZES))
        if isinstance(targets, Tokens):
            targets, _ = padded(targets, IGNORED, size(targets.lengths.max(), ANSWER_SIZES))
        packing = Packing.of(mask, size(rows.lengths.sum(), PACKED_SIZES)) if pack else None
        return cls(ids, mask, targets.long(), packing)


def answers_of(classes: Sequence[int], labels: Sequence[Sequence[int]], few_shapes: bool) -> Tokens:
    """The tokens of each row's label. With `few_shapes`, all are padded to the task's longest label."""
    steps = max(map(len, labels)) if few_shapes else 0
    return Tokens.of([[*labels[number]] + [IGNORED] * (steps - len(labels[number])) for number in classes])


def sorted_batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Yields the row numbers of each batch, longest rows first, so that a lack of memory shows at once.

    A batch has at most `budget` tokens, of which at most `budget / 8` are padding, unless it is a single row.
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
    """Copies a tensor to the device without waiting for the work queued there, as a plain copy would."""
    return tensor if tensor.device.type == device.type else tensor.pin_memory().to(device, non_blocking=True)
