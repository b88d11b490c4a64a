"""Low-rank updates to chosen projections of every layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from pydantic import AfterValidator

from mocl_dist.modules.base import FEED_FORWARD, Geometry, ModuleKind, ModuleWeights, learning_rate
from mocl_dist.modules.composition import Composition
from mocl_dist.registry import Parameters, parameter, register
from mocl_dist.spec.section import OneOrMore

if TYPE_CHECKING:
    from torch import Generator, Tensor

Projection = Literal["query", "key", "value", "output", "feed_forward"]
_InOrder = AfterValidator(lambda chosen: [each for each in get_args(Projection) if each in chosen])
Factors = dict[str, tuple["Tensor", "Tensor"]]  # each projection's A and Bᵀ, for all blocks


def lora_factors(module: ModuleWeights) -> dict[str, tuple[Tensor, Tensor]]:
    """The two factors of each projection in a LoRA module.

    Args:
        module: A LoRA module, such as `weights.module`.

    Returns:
        For each projection's name, A of [blocks, rank, input size] and Bᵀ of [blocks, rank, output size].
        They are the module's own tensors, not copies. The setting `feed_forward` gives an entry for each of
        `geometry.feed_forward_projections`.
    """
    names = sorted(name.removeprefix("down.") for name in module if name.startswith("down."))
    return {name: (module[f"down.{name}"], module[f"up.{name}"]) for name in names}


@dataclass(frozen=True)
class LoraComposition(Composition):
    """LoRA modules, concatenated along the rank.

    The bank holds each projection's A and scaled Bᵀ. `mixing_weights` is [rows, total rank].
    """

    projections: tuple[str, ...] = ()
    dropout: float = 0.0

    @cached_property
    def _blocks(self) -> list[tuple[Tensor, ...]]:
        # Indexing block by block would build a gradient of the whole bank's size for each block.
        return [tensor.unbind() for tensor in self.bank]

    @property
    def factors(self) -> Factors:
        return dict(zip(self.projections, zip(self.bank[::2], self.bank[1::2], strict=True), strict=True))

    @property
    def adapts_feed_forward(self) -> bool:
        return any(name in FEED_FORWARD for name in self.projections)

    def update(self, attention: int, projection: str, inputs: Tensor) -> Tensor | None:
        from torch.nn.functional import dropout

        if projection not in self.projections:
            return None
        place = 2 * self.projections.index(projection)
        down, up = (blocks[attention].to(inputs.dtype) for blocks in self._blocks[place : place + 2])
        low = dropout(inputs, self.dropout, self.training) @ down.T
        if self.mixing_weights is not None:
            low = (low * self.mixing_weights[:, None]).to(inputs.dtype)
        return low @ up


@register("lora")
class Lora(ModuleKind):
    """LoRA (Hu et al., 2021, arXiv 2106.09685): a projection W becomes W + (alpha / rank) B A."""

    same_in_a_run = ("projections",)
    kept_when_forgetting = ("alpha",)

    class Params(Parameters):
        lr: float = learning_rate(3e-3, 1e-4, 2e-2)
        rank: int = parameter(8, "The rank of each update.", label="Rank", search=[4, 8, 16], ge=1, le=1024)
        alpha: float | None = parameter(
            None,
            "The update is scaled by `alpha / rank`, or by 1 without it. A method that scores old tasks with "
            "its latest weights keeps its first task's value.",
            added=True,
            gt=0,
        )
        dropout: float = parameter(0.0, "The dropout on the update's inputs.", added=True, ge=0, lt=1)
        projections: Annotated[list[Projection], OneOrMore, _InOrder] = parameter(
            ["query", "value"],
            "What is updated in every layer: any of attention's `query`, `key`, `value` and `output`, and "
            "`feed_forward` for all the projections of the feed-forward block.",
            added=True,
            min_length=1,
        )

    def create(self, geometry: Geometry, size: int, generator: Generator) -> ModuleWeights:
        import torch

        names = self._adapted(geometry.feed_forward_projections)
        # Seeded results depend on the order of the draws, so query and value must stay drawn as one tensor.
        are_drawn_together = names == ["query", "value"] and geometry.key_width == geometry.inner
        module = {}
        for group in [names] if are_drawn_together else [[name] for name in names]:
            inputs, outputs = geometry.projection(group[0])
            blocks = geometry.feed_forwards if group[0] in FEED_FORWARD else geometry.attentions
            bound = inputs**-0.5  # as in `nn.Linear` and PEFT
            downs = torch.empty(blocks, len(group), size, inputs)
            downs.uniform_(-bound, bound, generator=generator)
            for name, down in zip(group, downs.unbind(1), strict=True):
                module[f"down.{name}"] = down.contiguous()
                module[f"up.{name}"] = torch.zeros(blocks, size, outputs)
        return module

    def mix(self, modules: Sequence[ModuleWeights], weights: Tensor | None, size: int) -> Composition:
        """Mixes the modules' updates. Updates of any rank can be added, so `size` is ignored."""
        import torch

        names = self._adapted(
            [name for name in FEED_FORWARD if any(f"down.{name}" in each for each in modules)]
        )
        factors = [self._scaled(module, names) for module in modules]
        bank = tuple(torch.cat(alike, 1) for alike in zip(*factors, strict=True))
        if weights is not None:
            columns = zip(weights.split(1, 1), factors, strict=True)
            weights = torch.cat([column.expand(-1, down.shape[1]) for column, (down, *_) in columns], 1)
        return LoraComposition(bank, weights, projections=tuple(names), dropout=self.params.dropout)

    def concatenate(self, modules: Sequence[ModuleWeights]) -> Composition:
        """Concatenates the modules along the rank, which sums their updates."""
        return self.mix(modules, None, 0)

    def _adapted(self, feed_forward: Sequence[str]) -> list[str]:
        """The chosen projections, with "feed_forward" replaced by those that the backbone has."""
        chosen = self.params.projections
        return [name for each in chosen for name in (feed_forward if each == "feed_forward" else [each])]

    def _scaled(self, module: ModuleWeights, names: Sequence[str]) -> list[Tensor]:
        factors, alpha = lora_factors(module), self.params.alpha
        pairs = (factors[name] for name in names)
        return [each for down, up in pairs for each in (down, up * (alpha / up.shape[1]) if alpha else up)]
