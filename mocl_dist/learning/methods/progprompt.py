"""Progressive Prompts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mocl_dist.learning.methods.base import Method
from mocl_dist.registry import register

if TYPE_CHECKING:
    from mocl_dist.plugin import Composition, Inputs, ModuleKind, TaskWeights


@register("progprompt", shares_first_stage=True)
class ProgPrompt(Method):
    """Trains a new prefix for each task, and joins it to the end of all the frozen earlier prefixes.

    Razdaibiedina et al., "Progressive Prompts: Continual Learning for Language Models", ICLR 2023,
    arXiv 2301.12314.
    """

    modules = ("prefix",)

    def compose(self, kind: ModuleKind, lineage: Sequence[TaskWeights], inputs: Inputs) -> Composition:
        return kind.concatenate([stage.module for stage in lineage])
