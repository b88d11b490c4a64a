"""InfLoRA: interference-free low-rank adaptation."""

import torch
from torch import Tensor

from mocl_dist.baselines.inc_lora import IncLora
from mocl_dist.plugin import Parameters, Task, TaskWeights, lora_factors, parameter, register

ROWS_AT_ONCE = 8


@register("inflora")
class InfLora(IncLora):
    """IncLoRA in which only B trains. Each A is fixed to directions that earlier tasks' inputs did not use.

    Each layer has a basis M of the earlier tasks' inputs. A stage's state holds the columns that it adds.

    Liang and Li, "InfLoRA: Interference-Free Low-Rank Adaptation for Continual Learning", CVPR 2024,
    arXiv 2404.00228.
    """

    frozen = ("down",)

    class Params(Parameters):
        # This is not searched: it affects only later tasks, so a task's own trials could not judge it.
        energy: float = parameter(
            0.995, "ε, the share of a task's inputs that later tasks must stay clear of.", ge=0, le=1
        )

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        factors, self.added = lora_factors(weights.module), {}
        for (projection, block), moments in input_moments(task, weights).items():
            name, down = f"{projection}.{block}", factors[projection][0][block]
            directions, needed = new_directions(moments, basis_of(task, name, moments), self.params.energy)
            down.zero_()[: directions.shape[1]] = directions.T[: len(down)].float().to(down.device) / 3**0.5
            self.added[name] = directions[:, :needed].float()

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        weights.state = self.added


def basis_of(task: Task, name: str, inputs: Tensor) -> Tensor:
    """M, the columns that the earlier stages added for a layer, in double precision on the CPU."""
    empty = torch.empty(inputs.shape[1], 0, dtype=torch.double)
    return torch.cat([empty, *(stage.state[name].cpu() for stage in task.history)], 1)


def new_directions(moments: Tensor, basis: Tensor, energy: float) -> tuple[Tensor, int]:
    """The directions of C outside M, strongest first, and how many of them M needs to hold `energy` of C."""
    directions, singular, _ = torch.linalg.svd(moments - basis @ (basis.T @ moments))
    directions = directions[:, : len(basis) - basis.shape[1]]  # as many as M leaves room for
    # Orthogonalize against M, because singular vectors may point anywhere once the residual has no energy.
    directions = torch.linalg.qr(torch.cat([basis, directions], 1)).Q[:, basis.shape[1] :]
    # The energy that is left out if the last 1, 2, ... singular vectors are not added.
    missing = singular.square().flip(0).cumsum(0)
    return directions, int((missing > (1 - energy) * moments.square().sum() * (1 + 1e-12)).sum())


def input_moments(task: Task, weights: TaskWeights) -> dict[tuple[str, int], Tensor]:
    """C, the sum of x xᵀ over each adapted layer's input tokens, in double precision on the CPU."""
    sums: dict[tuple[str, int], Tensor] = {}
    for numbers in torch.arange(len(task.train)).split(ROWS_AT_ONCE):
        rows = task.train.take(numbers.tolist())
        for layer, inputs in task.activations(weights, rows, lambda _, __, inputs, ___: inputs).items():
            sums[layer] = inputs.T @ inputs + sums.get(layer, 0)
    return {layer: total.cpu().double() for layer, total in sums.items()}
