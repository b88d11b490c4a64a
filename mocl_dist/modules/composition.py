"""The interface through which a backbone applies modules."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

AnyComposition = TypeVar("AnyComposition", bound="Composition")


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
    """Modules that have been combined for some rows. This base class leaves the backbone unchanged.

    A subclass is a frozen dataclass, and may add fields. Every trainable tensor that it uses gets its
    gradient. On a GPU, a captured CUDA graph is replayed with the fields' new tensors, and is captured again
    whenever a number or a string among them changes. A composition that holds any other object, such as a
    closure or an `nn.Module`, trains without graphs, and so more slowly.

    Attributes:
        bank: The modules' tensors, which are the same for every row.
        mixing_weights: A tensor of [rows, ...], or None when all rows are treated alike.
        training: Whether dropout is on. The backbone sets it.
    """

    bank: tuple[Tensor, ...] = ()
    mixing_weights: Tensor | None = None
    training: bool = field(default=False, kw_only=True)

    def take(self, rows: Tensor) -> Self:
        """The composition for some of its rows. A subclass that adds a field for each row must extend this.

        Args:
            rows: An integer tensor of indices, which may repeat.
        """
        if self.mixing_weights is None:
            return self
        return changed(self, mixing_weights=self.mixing_weights.index_select(0, rows))

    @property
    def prefix_length(self) -> int:
        """How many keys and values `prefix` puts before each layer's own."""
        return 0

    def prefix(self, layer: int) -> LayerPrefix | None:
        """The keys and values to put before a layer's own, or None.

        Args:
            layer: The layer's index, from 0.
        """
        return None

    @property
    def adapts_feed_forward(self) -> bool:
        """Whether `update` is also called for the projections of the feed-forward blocks.

        By default it is only if this composition wraps another, in one of its fields, for which it is.
        """
        values = (getattr(self, each.name) for each in fields(self))
        parts = (part for value in values for part in (value if isinstance(value, tuple) else (value,)))
        return any(isinstance(part, Composition) and part.adapts_feed_forward for part in parts)

    def update(self, attention: int, projection: str, inputs: Tensor) -> Tensor | None:
        """What to add to the output of a projection.

        It must treat each token alone, because in training every token arrives as a row of its own. It must
        not wait for the GPU, as `.item()` does.

        Args:
            attention: The attention block's index, below `geometry.attentions`. For a feed-forward
                projection it is the feed-forward block's index, below `geometry.feed_forwards`.
            projection: "query", "key", "value" or "output". With `adapts_feed_forward`, it may also be one
                of `geometry.feed_forward_projections`.
            inputs: The projection's input, a tensor of [rows, tokens, input size].

        Returns:
            A tensor of [rows, tokens, output size] in the dtype of `inputs`, or None to add nothing.
        """
        return None


def added_attributes(instance: Any) -> dict[str, Any]:
    """A dataclass's attributes that its constructor does not take, apart from cached properties."""
    taken = {each.name for each in fields(instance) if each.init}
    return {
        name: value
        for name, value in getattr(instance, "__dict__", {}).items()
        if name not in taken and not isinstance(getattr(type(instance), name, None), cached_property)
    }


def changed(composition: AnyComposition, **values: Any) -> AnyComposition:
    """`dataclasses.replace`, except that attributes which were set after construction are kept."""
    copy = replace(composition, **values)
    for name, value in added_attributes(composition).items():
        vars(copy).setdefault(name, value)
    return copy
