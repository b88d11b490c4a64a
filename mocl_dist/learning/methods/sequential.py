"""Sequential fine-tuning of one module."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.methods.base import Method
from mocl_dist.registry import register

if TYPE_CHECKING:
    from mocl_dist.plugin import Task, TaskWeights


@register("sequential", shares_first_stage=True)
class Sequential(Method):
    """Trains one module on each task in turn, with nothing to protect what it has learnt.

    It sets `forgets` and `overwrites`, and its `begin_task` starts from the last task's module, so a
    subclass that overrides `begin_task` should call `super().begin_task(task, weights)`.

    It shows how much is forgotten without a remedy. This is the sequential fine-tuning baseline of the
    MoCL paper (Wang et al., 2024, arXiv 2404.00790), and with LoRA it is known as SeqLoRA.
    """

    forgets = True
    overwrites = True

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        if task.history:
            weights.module = dict(task.history[-1].module)

    def canonicalize(self, config: TrainConfig, parent: TrainConfig | None) -> TrainConfig:
        return super().canonicalize(replace(config, size=parent.size) if parent else config, parent)
