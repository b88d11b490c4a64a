"""LwF: learning without forgetting."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from mocl_dist.plugin import Examples, Parameters, Range, Sequential, Task, TaskWeights, parameter, register


@register("lwf", shares_first_stage=True)
class Lwf(Sequential):
    """Trains one module on each task in turn, and keeps its outputs on the new rows near the last module's.

    The loss is CE + λ T² KL(p ‖ q), where p and q are the old and the new model's softmax at temperature T.
    The divergence is a mean over the answers' tokens. With an encoder, it is summed over the earlier heads.

    Li and Hoiem, "Learning without Forgetting", ECCV 2016, arXiv 1606.09282.
    """

    unread_at_first = ("lwf_strength", "lwf_temperature")

    class Params(Parameters):
        lwf_strength: float = parameter(
            1.0, "λ, the weight of the distillation.", search=Range(low=0.01, high=10, log=True), ge=0
        )
        lwf_temperature: float = parameter(2.0, "T, the temperature of the distillation.", gt=0)

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        if not task.history:
            return task.loss(weights, batch)
        # An encoder's heads are joined, so that one pass gives the logits of every task.
        heads = [stage.head for stage in (*task.history, weights)]
        joined = {name: torch.cat([head[name] for head in heads]) for name in weights.head}
        with torch.no_grad():
            old = task.logits(task.history[-1], batch, dropout=False, head=joined)
        new = task.logits(weights, batch, head=joined)
        if joined:
            classes = [len(head["bias"]) for head in heads]
            *students, new = new.split(classes, 1)
            distance = sum(map(self._distance, old.split(classes, 1), students))
        else:
            distance = self._distance(old, new)
        return cross_entropy(new, task.targets(batch)) + self.params.lwf_strength * distance

    def _distance(self, old: Tensor, new: Tensor) -> Tensor:
        temperature = self.params.lwf_temperature
        log_p, log_q = (old / temperature).log_softmax(-1), (new / temperature).log_softmax(-1)
        return temperature**2 * kl_div(log_q, log_p, reduction="batchmean", log_target=True)
