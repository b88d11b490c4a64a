"""What a kind of module must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mocl_dist.modules.composition import Composition
from mocl_dist.registry import Component

if TYPE_CHECKING:
    import torch
    from torch import Tensor

ModuleWeights = dict[str, "Tensor"]  # one task's trainable tensors, in fp32


@dataclass(frozen=True)
class Geometry:
    layers: int  # of the deeper stack
    attentions: int  # attention blocks in the whole model
    width: int  # of the hidden states
    inner: int  # heads * head size
    shared_inner: int | None = None  # of the keys and values, where several query heads share them

    @property
    def key_width(self) -> int:
        return self.shared_inner or self.inner

    def projection(self, name: str) -> tuple[int, int]:
        """The widths of the input and output of an attention block's projection."""
        outputs = {"query": self.inner, "key": self.key_width, "value": self.key_width}
        return (self.inner, self.width) if name == "output" else (self.width, outputs[name])


class ModuleKind(Component, ABC):
    """`size` is `params.prefix_length` for a prefix, and `params.rank` for every other kind."""

    role = "module"

    @abstractmethod
    def create(self, geometry: Geometry, size: int, generator: torch.Generator) -> ModuleWeights:
        """A new module, on the CPU."""

    @abstractmethod
    def mix(self, modules: Sequence[ModuleWeights], weights: Tensor | None, size: int) -> Composition:
        """Each row's weighted sum at `size`, differentiable. `weights` is [rows, modules]; None for one."""

    def concatenate(self, modules: Sequence[ModuleWeights]) -> Composition:
        """All the modules at once, each in full."""
        raise NotImplementedError(f"{self.name} modules cannot be concatenated")
