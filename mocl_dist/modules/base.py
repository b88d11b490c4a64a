"""What a kind of module must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import create_model

from mocl_dist.modules.composition import Composition
from mocl_dist.registry import Component, Parameters, Range, parameter

if TYPE_CHECKING:
    import torch
    from torch import Tensor

ModuleWeights = dict[str, "Tensor"]  # one task's trainable tensors, in fp32
FEED_FORWARD = ("feed_forward_gate", "feed_forward_in", "feed_forward_out")


@dataclass(frozen=True)
class Geometry:
    """The sizes of a backbone that a module must fit.

    Attributes:
        layers: The number of layers. An encoder-decoder gives those of its deeper half.
        attentions: The number of attention blocks in the whole model.
        width: The size of the hidden states.
        inner: The number of attention heads times the size of each.
        shared_inner: The same for keys and values, if several query heads share them.
        feed_forwards: The number of feed-forward blocks in the whole model, or 0 if modules do not fit them.
        expanded: The size of the activations inside a feed-forward block.
        gate: Whether a feed-forward block has a gate, and whether that is fused with its input projection.
    """

    layers: int
    attentions: int
    width: int
    inner: int
    shared_inner: int | None = None
    feed_forwards: int = 0
    expanded: int = 0
    gate: Literal["none", "separate", "fused"] = "none"

    @property
    def key_width(self) -> int:
        """The size of an attention block's keys, and of its values."""
        return self.shared_inner or self.inner

    @property
    def feed_forward_projections(self) -> tuple[str, ...]:
        """The names of a feed-forward block's projections.

        They are "feed_forward_in" and "feed_forward_out", after "feed_forward_gate" if the gate is separate.
        """
        return FEED_FORWARD if self.gate == "separate" else FEED_FORWARD[1:]

    def projection(self, name: str) -> tuple[int, int]:
        """The input and output sizes of a projection.

        Args:
            name: "query", "key", "value", "output", or one of `feed_forward_projections`.
        """
        return {
            "query": (self.width, self.inner),
            "key": (self.width, self.key_width),
            "value": (self.width, self.key_width),
            "output": (self.inner, self.width),
            "feed_forward_gate": (self.width, self.expanded),
            "feed_forward_in": (self.width, 2 * self.expanded if self.gate == "fused" else self.expanded),
            "feed_forward_out": (self.expanded, self.width),
        }[name]


def learning_rate(default: float, low: float, high: float) -> Any:
    """Declares a kind's `lr`, which is searched from `low` to `high`."""
    search = Range(low=low, high=high, log=True)
    return parameter(default, "AdamW's learning rate.", label="Learning rate", search=search, gt=0)


class ModuleKind(Component, ABC):
    """A kind of module, such as a prefix or LoRA: how to create one, and how to combine several.

    Its `Params` may declare the learning rate `lr` and the size `rank`. Otherwise the rate is 0.05,
    searched from 0.001 to 0.3, and the rank is 8.

    Attributes:
        params: The values of its `Params` for this stage.
        size_parameter: The parameter whose value is the `size` that `create` and `mix` are given.
        same_in_a_run: The parameters that all modules of a run must share, so that they can be combined.
        kept_when_forgetting: The parameters that rescale what was learnt. A method that forgets keeps its
            first task's values for them.
    """

    role = "module"
    size_parameter: ClassVar[str] = "rank"
    same_in_a_run: ClassVar[tuple[str, ...]] = ()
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
        """Creates a new module.

        Args:
            geometry: The sizes of the backbone.
            size: The module's size, such as its rank.
            generator: The source of all random start values.

        Returns:
            Its trainable tensors by name, in fp32 on the CPU.
        """

    @abstractmethod
    def mix(self, modules: Sequence[ModuleWeights], weights: Tensor | None, size: int) -> Composition:
        """Gives each row a weighted sum of modules. Gradients must reach the modules and the weights.

        Args:
            modules: The modules, each as `create` made it.
            weights: A tensor of [rows, modules], or None when there is one module for all rows.
            size: The size of the current task's module.
        """

    def concatenate(self, modules: Sequence[ModuleWeights]) -> Composition:
        """Applies all the modules at once, each in full. A kind need not support it.

        Args:
            modules: The modules, oldest first.
        """
        raise NotImplementedError(f"{self.name} modules cannot be concatenated")
