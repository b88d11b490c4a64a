"""Progressive Prompts (Razdaibiedina et al., 2023): every prefix so far, end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mocl_dist.errors import InputError
from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.recipe import Recipe

if TYPE_CHECKING:
    from mocl_dist.learning.inputs import Inputs
    from mocl_dist.learning.learnt import Learnt
    from mocl_dist.modules.base import Adapter, ModuleKind


class ProgPrompt(Method):
    def settle(self, recipe: Recipe, parent: Recipe | None) -> Recipe:
        if recipe.kind != "prefix":
            raise InputError(
                f"params.module: progprompt joins prefixes along their length, and {recipe.kind} has none; "
                "leave progprompt out of `methods`"
            )
        return super().settle(recipe, parent)

    def combine(self, kind: ModuleKind, lineage: Sequence[Learnt], inputs: Inputs) -> Adapter:
        return kind.concatenate([stage.module for stage in lineage])
