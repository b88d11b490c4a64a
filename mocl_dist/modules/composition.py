"""Modules as a backbone sees them: all that it may ask of one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class LayerPrefix:
    """Keys and values to put before a layer's own: for each row, a weighted sum of `terms`.

    The sum is left to the backbone, which can often do without it.
    """

    terms: Tensor  # [terms, 2, length, key width]: keys, then values
    weights: Tensor | None = None  # [rows, terms]; None when there is one term for all rows, or one for each

    def summed(self) -> LayerPrefix:
        if self.weights is None:
            return self
        return LayerPrefix((self.weights @ self.terms.flatten(1)).unflatten(1, self.terms.shape[1:]))


@dataclass(frozen=True)
class Composition:
    """Modules, combined for some rows. This base class leaves the backbone as it is.

    A subclass is a frozen dataclass, and may add fields: tensors, tuples of them, or hashable values.
    A CUDA graph is replayed with new tensors, and captured anew when another field changes.
    """

    bank: tuple[Tensor, ...] = ()  # the same for every row
    mixing_weights: Tensor | None = None  # [rows, ...]; None when all rows get the same
    training: bool = field(default=False, kw_only=True)  # set by the backbone, when dropout is on

    def take(self, rows: Tensor) -> Self:
        """For these rows, which may repeat. A subclass with more fields for each row extends this."""
        if self.mixing_weights is None:
            return self
        return replace(self, mixing_weights=self.mixing_weights.index_select(0, rows))

    @property
    def prefix_length(self) -> int:
        return 0

    def prefix(self, layer: int) -> LayerPrefix | None:
        return None

    def update(self, attention: int, projection: str, inputs: Tensor) -> Tensor | None:
        """What to add to an attention block's "query", "key", "value" or "output" projection, if anything.

        [rows, tokens, input width] -> [rows, tokens, output width], in the dtype of `inputs`. It must
        treat each token alone: in training, every token comes as a row of its own.
        """
        return None
