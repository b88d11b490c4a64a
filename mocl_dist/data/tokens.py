"""Tokenized rows, as flat arrays that Ray shares between processes without a copy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray  # int32: the tokens of many rows, end to end
    starts: np.ndarray  # int64 [rows], indices into `ids`
    lengths: np.ndarray  # int64 [rows]

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Self:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        ids = np.fromiter(chain.from_iterable(rows), np.int32, int(lengths.sum()))
        return cls(ids, np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Concatenates parts that were built by `of`."""
        parts = [cls.of([]), *parts]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.ids for part in parts]), np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.ids[start : start + n] for start, n in zip(self.starts, self.lengths, strict=True))

    def take(self, rows: np.ndarray) -> Self:
        """Selects some rows without copying `ids`."""
        return type(self)(self.ids, self.starts[rows], self.lengths[rows])

    def padded(self, length: int, pad: int) -> tuple[np.ndarray, np.ndarray]:
        """Ids (int64) and the mask of real tokens, each [rows, length]."""
        positions = np.arange(length)
        mask = positions < self.lengths[:, None]
        ids = np.full(mask.shape, pad, np.int64)
        ids[mask] = self.ids[(self.starts[:, None] + positions)[mask]]
        return ids, mask
