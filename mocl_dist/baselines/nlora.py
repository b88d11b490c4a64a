"""N-LoRA: non-collision low-rank adaptation."""

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mocl_dist.baselines.inc_lora import IncLora
from mocl_dist.plugin import Examples, Parameters, Range, Task, TaskWeights, lora_factors, parameter, register

ENTRIES_AT_ONCE = 2**25  # all the updates together are as large as the weights that they adapt


@register("nlora")
class NLora(IncLora):
    """IncLoRA with a penalty that makes each task's update sparse, so that the tasks' updates rarely collide.

    The loss is CE + λ Σ_layers Σ abs(B_t A_t), as in the paper. Its code multiplies the other way round.

    Yang et al., "Is Parameter Collision Hindering Continual Learning in LLMs?", COLING 2025,
    arXiv 2410.10179.
    """

    class Params(Parameters):
        nlora_strength: float = parameter(
            1e-4,
            "λ, the weight of the update's absolute values. Their sum grows with the backbone.",
            search=Range(low=1e-7, high=1e-3, log=True),
            ge=0,
        )

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        loss = task.loss(weights, batch)
        for down, up in lora_factors(weights.module).values():
            blocks = max(1, ENTRIES_AT_ONCE // (down.shape[2] * up.shape[2]))
            for pair in zip(down.split(blocks), up.split(blocks), strict=True):
                size = checkpoint(absolute_sum, *pair, use_reentrant=False, preserve_rng_state=False)
                loss = loss + self.params.nlora_strength * size
        return loss


def absolute_sum(down: Tensor, up: Tensor) -> Tensor:
    return (up.mT @ down).abs().sum()
