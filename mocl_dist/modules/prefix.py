"""Keys and values put before those of every layer."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from mocl_dist.modules.base import Geometry, ModuleKind, ModuleWeights, learning_rate
from mocl_dist.modules.composition import Composition, LayerPrefix
from mocl_dist.registry import Parameters, parameter, register

if TYPE_CHECKING:
    from torch import Generator, Tensor


class PrefixComposition(Composition):
    """Prefixes, with the newest kept apart so that the frozen ones need no memory for gradients.

    The bank holds the newest, [layers, 2, length, key width], and then any others, stacked as [layers,
    modules, 2, length, key width].
    """

    @cached_property
    def _layers(self) -> list[tuple[Tensor, ...]]:
        # Indexing layer by layer would build a gradient of the whole bank's size for each layer.
        return list(zip(*(tensor.unbind() for tensor in self.bank), strict=True))

    @property
    def prefix_length(self) -> int:
        return self.bank[0].shape[2]

    def prefix(self, layer: int) -> LayerPrefix:
        import torch

        last, *others = self._layers[layer]
        return LayerPrefix(torch.cat([*others, last[None]]) if others else last[None], self.mixing_weights)


@register("prefix")
class Prefix(ModuleKind):
    """Prefix tuning (Li and Liang, 2021, arXiv 2101.00190), with the keys and values trained directly."""

    size_parameter = "prefix_length"

    class Params(Parameters):
        lr: float = learning_rate(0.05, 1e-3, 0.3)
        prefix_length: int = parameter(
            20,
            "The number of keys and values put before each layer's own.",
            label="Prefix length",
            search=[10, 20, 50],
            ge=1,
            le=4096,
        )

    def create(self, geometry: Geometry, size: int, generator: Generator) -> ModuleWeights:
        import torch

        return {"prefix": torch.rand(geometry.layers, 2, size, geometry.key_width, generator=generator)}

    def mix(self, modules: Sequence[ModuleWeights], weights: Tensor | None, size: int) -> Composition:
        import torch

        *others, last = (_fit(module["prefix"], size) for module in modules)
        return PrefixComposition((last, torch.stack(others, 1)) if others else (last,), weights)

    def concatenate(self, modules: Sequence[ModuleWeights]) -> Composition:
        import torch

        return PrefixComposition((torch.cat([module["prefix"] for module in modules], 2),))


def _fit(prefix: Tensor, length: int) -> Tensor:
    """Truncates a prefix to `length`, or pads it with zeros."""
    from torch.nn.functional import pad

    missing = length - prefix.shape[2]
    return pad(prefix, (0, 0, 0, missing)) if missing else prefix
