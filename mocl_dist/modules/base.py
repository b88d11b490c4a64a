"""What a kind of module must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import create_model

from mocl_dist.modules.composition import Composition
from mocl_dist.registry import Component, Parameters, Range, parameter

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


def learning_rate(default: float, low: float, high: float) -> Any:
    """Declares a kind's `lr`, which is searched from `low` to `high`."""
    search = Range(low=low, high=high, log=True)
    return parameter(default, "AdamW's learning rate.", label="Learning rate", search=search, gt=0)


class ModuleKind(Component, ABC):
    """Its `Params` hold its learning rate `lr` and its size. One that declares neither gets those below."""

    role = "module"
    size_parameter: ClassVar[str] = "rank"  # its value is the `size` of `create` and `mix`
    same_in_a_run: ClassVar[tuple[str, ...]] = ()  # parameters that modules must share to be combined
    # Parameters that rescale what was learnt. A method that forgets keeps its first task's values of them.
    kept_when_forgetting: ClassVar[tuple[str, ...]] = ()

    class Params(Parameters):
        lr: float = learning_rate(0.05, 1e-3, 0.3)
        rank: int = parameter(8, "The size of a module.", label="Rank", ge=1, le=1024)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        usual = ModuleKind.Params.model_fields
        missing: dict[str, Any] = {
            name: (usual[name].annotation, usual[name])
            for name in ("lr", cls.size_parameter)
            if name not in cls.Params.model_fields
        }
        if missing:
            cls.Params = create_model("Params", __base__=cls.Params, **missing)  # type: ignore[misc]

    @abstractmethod
    def create(self, geometry: Geometry, size: int, generator: torch.Generator) -> ModuleWeights:
        """A new module, on the CPU."""

    @abstractmethod
    def mix(self, modules: Sequence[ModuleWeights], weights: Tensor | None, size: int) -> Composition:
        """Each row's weighted sum at `size`, differentiable. `weights` is [rows, modules]; None for one."""

    def concatenate(self, modules: Sequence[ModuleWeights]) -> Composition:
        """All the modules at once, each in full."""
        raise NotImplementedError(f"{self.name} modules cannot be concatenated")
