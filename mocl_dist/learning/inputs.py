"""Rows to predict or train on, with their queries."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from torch import Tensor

from mocl_dist.data.tokens import Tokens


class Inputs:
    """Queries cost a pass over the rows, so they are computed at most once, and only if someone asks."""

    def __init__(self, tokens: Tokens, find_queries: Callable[[], Tensor]) -> None:
        self.tokens, self._find_queries = tokens, find_queries

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def queries(self) -> Tensor:
        """[rows, width]"""
        return self._find_queries()

    def take(self, rows: np.ndarray) -> "Inputs":
        return Inputs(self.tokens.take(rows), lambda: self.queries[rows])
