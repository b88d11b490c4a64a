"""O-LoRA: orthogonal low-rank adaptation."""

import torch
from torch import Tensor

from mocl_dist.baselines.inc_lora import IncLora
from mocl_dist.plugin import Examples, Parameters, Range, Task, TaskWeights, lora_factors, parameter, register


@register("olora")
class OLora(IncLora):
    """IncLoRA with a penalty that keeps each new A orthogonal to those of the earlier tasks.

    The loss is CE + λ1 Σ_layers Σ_{i<t} Σ abs(A_i A_tᵀ) + λ2 Σ_layers (‖A_t‖ + ‖B_t‖).

    Wang et al., "Orthogonal Subspace Learning for Language Model Continual Learning", Findings of
    EMNLP 2023, arXiv 2310.14152.
    """

    unread_at_first = ("orthogonality",)

    class Params(Parameters):
        orthogonality: float = parameter(
            0.5,
            "λ1, the weight of the overlap with earlier tasks. That sum grows with the backbone.",
            search=Range(low=1e-3, high=5, log=True),
            ge=0,
        )
        norm_penalty: float = parameter(0.0, "λ2, the weight of the new pair's norms.", ge=0)

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        loss = task.loss(weights, batch)
        for projection, (down, up) in lora_factors(weights.module).items():
            if task.history:
                earlier = torch.cat([lora_factors(stage.module)[projection][0] for stage in task.history], 1)
                loss = loss + self.params.orthogonality * (earlier @ down.mT).abs().sum()
            norms = down.norm(dim=(1, 2)) + up.norm(dim=(1, 2))
            loss = loss + self.params.norm_penalty * norms.sum()
        return loss
