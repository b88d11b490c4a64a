"""Rows of like length, batched so that little of a batch is padding."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from mocl_dist.data.tokens import Tokens


def sorted_batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Row numbers. A batch has at most `budget` tokens with its padding, or is a single row.

    The longest rows come first, so that a shortage of memory shows at once.
    """
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, budget // int(lengths[order[start]]))
        yield order[start : start + size]
        start += size


def padded(rows: Tokens, pad_token: int, multiple: int = 1) -> tuple[Tensor, Tensor]:
    """Ids and the mask of real tokens, on the CPU."""
    length = -(-int(rows.lengths.max()) // multiple) * multiple
    ids, mask = rows.padded(length, pad_token)
    return torch.from_numpy(ids), torch.from_numpy(mask)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain copy to a GPU would wait for all the work queued there."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
