"""Online EWC (Kirkpatrick et al., 2017) on the module: `sequential`, held near what mattered before."""

import torch
from torch import Tensor

from mocl_dist.plugin import Examples, Parameters, Range, Sequential, Task, TaskWeights, parameter, register


@register("ewc")
class Ewc(Sequential):
    """The loss is CE + (λ/2) Σ F (θ - θ*)². A stage's state is F, summed over the tasks so far."""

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
