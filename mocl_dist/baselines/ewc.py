"""EWC: elastic weight consolidation."""

import torch
from torch import Tensor

from mocl_dist.plugin import Examples, Parameters, Range, Sequential, Task, TaskWeights, parameter, register


@register("ewc")
class Ewc(Sequential):
    """Trains one module on each task in turn, and holds each weight near its last value if it mattered then.

    The loss is CE + (λ/2) Σ F (θ - θ*)², where θ* is the module after the last task. F is the diagonal
    Fisher information, summed over the tasks so far, and is kept in the stage's state.

    Kirkpatrick et al., "Overcoming catastrophic forgetting in neural networks", 2017, arXiv 1612.00796, in
    the online form of Schwarz et al., 2018, arXiv 1805.06370, with no decay.
    """

    overwrites_state = True
    unread_at_first = ("ewc_strength",)

    class Params(Parameters):
        ewc_strength: float = parameter(
            100.0, "λ, the weight of the penalty.", search=Range(low=1, high=1e5, log=True), ge=0
        )

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        loss = task.loss(weights, batch)
        for last in task.history[-1:]:
            for name, tensor in weights.module.items():
                drift = last.state[name] * (tensor - last.module[name]).square()
                loss = loss + self.params.ewc_strength / 2 * drift.sum()
        return loss

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        module, rows = weights.module, task.train
        fisher = {name: torch.zeros_like(tensor) for name, tensor in module.items()}
        # Row by row: the square of a batch's gradient is not the mean of its rows' squares.
        for number, tokens in enumerate(rows.target_lengths.tolist()):
            log_likelihood = -tokens * task.loss(weights, rows.take([number]), dropout=False)
            gradients = torch.autograd.grad(log_likelihood, list(module.values()))
            for name, gradient in zip(module, gradients, strict=True):
                fisher[name] += gradient.square() / len(rows)
        earlier = task.history[-1].state if task.history else {}
        weights.state = {name: each + earlier.get(name, 0) for name, each in fisher.items()}
