from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mocl_dist.learning.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from mocl_dist.learning.inputs import Inputs
    from mocl_dist.learning.learnt import Learnt
    from mocl_dist.modules.base import Adapter, Module, ModuleKind


class Method(ABC):
    """A `lineage` is the stages that a stage was trained on top of, and then that stage."""

    routers: tuple[str, ...] = ("known",)
    chained = True  # a stage builds on those before it
    weighs = False  # it has `weights`
    forgets = False  # earlier tasks are scored with the latest stage's module

    def settle(self, recipe: Recipe, parent: Recipe | None) -> Recipe:
        """Resets what this training does not read, so that equal work has one key and is shared."""
        return replace(
            recipe, rule=recipe.rule if parent else "per_task", weighting="softmax", prune_threshold=0.0
        )

    def routers_among(self, chosen: Sequence[str]) -> tuple[str, ...]:
        """A sweep's `routers` narrows a choice. It does not take away a method's only way to be scored."""
        return tuple(each for each in self.routers if each in ("known", *chosen)) or self.routers

    def start(self, fresh: Module, history: Sequence[Learnt]) -> Module:
        return fresh

    def weights(self, lineage: Sequence[Learnt], inputs: Inputs) -> Tensor | None:
        """[rows, modules kept in the lineage], for a method that weighs them."""
        return None

    @abstractmethod
    def combine(self, kind: ModuleKind, lineage: Sequence[Learnt], inputs: Inputs) -> Adapter: ...

    def lineage_start(self, stage: int) -> int:
        """Where in a run the lineage of the stage at this index begins."""
        return 0 if self.chained else stage
