"""MoCL (Wang et al., 2024): each row gets a sum of the modules, weighted by its match with their keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from mocl_dist.learning.inputs import Inputs
    from mocl_dist.learning.learnt import Learnt
    from mocl_dist.modules.base import Adapter, ModuleKind

SOFTMAX_SCALE = 8.0


def cosines(queries: Tensor, stages: Sequence[Learnt]) -> Tensor:
    """[rows, width] -> [rows, stages]: how well each row matches each stage's key."""
    import torch
    from torch.nn.functional import normalize

    keys = torch.stack([stage.key for stage in stages]).to(queries.device)
    return normalize(queries, dim=-1) @ normalize(keys, dim=-1).T


class Mocl(Method):
    routers = ("known", "blend", "key", "gaussian")
    weighs = True

    def settle(self, recipe: Recipe, parent: Recipe | None) -> Recipe:
        if parent:
            return recipe
        # A softmax over one key is 1, so a first task trains as it does under per_task.
        alone = super().settle(recipe, parent)
        return alone if recipe.weighting == "softmax" else replace(recipe, prune_threshold=0.0)

    def weights(self, lineage: Sequence[Learnt], inputs: Inputs) -> Tensor:
        own = lineage[-1]
        matches = cosines(inputs.queries, [stage for stage in lineage if stage.module]).to(own.key.device)
        return (SOFTMAX_SCALE * matches).softmax(-1) if own.recipe.weighting == "softmax" else matches

    def combine(
        self, kind: ModuleKind, lineage: Sequence[Learnt], inputs: Inputs, size: int | None = None
    ) -> Adapter:
        modules = [stage.module for stage in lineage if stage.module]
        return kind.mix(modules, self.weights(lineage, inputs), size or lineage[-1].recipe.size)
