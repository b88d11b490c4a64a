"""One module, carried on from task to task. It forgets, which is what the others are measured against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mocl_dist.learning.methods.per_task import PerTask
from mocl_dist.learning.recipe import Recipe

if TYPE_CHECKING:
    from mocl_dist.learning.learnt import Learnt
    from mocl_dist.modules.base import Module


class Sequential(PerTask):
    chained = True
    forgets = True

    def settle(self, recipe: Recipe, parent: Recipe | None) -> Recipe:
        return super().settle(replace(recipe, size=parent.size) if parent else recipe, parent)

    def start(self, fresh: Module, history: Sequence[Learnt]) -> Module:
        return history[-1].module
