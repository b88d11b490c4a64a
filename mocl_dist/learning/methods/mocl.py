"""MoCL: modular and compositional continual learning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.methods.base import Method
from mocl_dist.registry import Parameters, parameter, register

if TYPE_CHECKING:
    from torch import Tensor

    from mocl_dist.plugin import Inputs, Task, TaskWeights

SOFTMAX_SCALE = 8.0


def cosines(embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
    """The cosine between each row's embedding and each stage's task key, [rows, stages]."""
    import torch
    from torch.nn.functional import normalize

    keys = torch.stack([stage.task_key for stage in stages]).to(embeddings.device)
    return normalize(embeddings, dim=-1) @ normalize(keys, dim=-1).T


@register("mocl", shares_first_stage=True)  # with one task, its module's softmax weight is 1
class Mocl(Method):
    """Trains a new module for each task, and gives each row a weighted sum of all the modules so far.

    Each task also trains a key. A module's weight is the softmax of 8 times the cosine between its task's
    key and the row's embedding. Earlier modules and keys stay frozen, so nothing is forgotten.

    Wang et al., "Rehearsal-Free Modular and Compositional Continual Learning for Language Models",
    NAACL 2024, arXiv 2404.00790.
    """

    routers: ClassVar[tuple[str, ...]] = ("known", "blend", "key", "gaussian")

    class Params(Parameters):
        warm_start: bool = parameter(
            False,
            "A new module starts from the earlier one whose task key best matches the task's rows.",
            label="Warm start",
            search=[False, True],
            added=True,
        )

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        """With `warm_start`, copies the best-matching earlier module, as far as their sizes agree."""
        kept = [stage for stage in task.history if stage.module]
        # A subclass may have replaced `Params`.
        if not (kept and isinstance(self.params, Mocl.Params) and self.params.warm_start):
            return
        best = kept[int(self.matches(kept, task.train.inputs).mean(0).argmax())]
        for name, tensor in weights.module.items():
            shared = tuple(map(slice, map(min, tensor.shape, best.module[name].shape)))
            tensor[shared] = best.module[name][shared]

    def matches(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Tensor:
        """How well each row matches each task's key.

        Args:
            lineage: The earlier stages' weights, and then the current ones.
            inputs: The rows to match.

        Returns:
            Cosines of [rows, modules], with a column for each module that was not pruned.
        """
        kept = [stage for stage in lineage if stage.module]
        return cosines(inputs.embeddings, kept).to(lineage[-1].task_key.device)

    def mixing_weights(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Tensor:
        matches = self.matches(lineage, inputs)
        return (SOFTMAX_SCALE * matches).softmax(-1) if lineage[-1].config.weighting == "softmax" else matches

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        """Drops the new module if its mean weight on its own task's rows is below `prune_threshold`."""
        if threshold := task.config.prune_threshold:
            mixing = self.mixing_weights([*task.history, weights], task.train.inputs).detach()
            if float(mixing[:, -1].mean()) < threshold:
                weights.module = {}

    def canonicalize(self, config: TrainConfig, parent: TrainConfig | None) -> TrainConfig:
        if parent:
            return config
        unread = ["warm_start"] if isinstance(self.params, Mocl.Params) else []
        own = {name: value for name, value in config.method_params.items() if name not in unread}
        return replace(config, prune_threshold=0.0, method_params=own)
