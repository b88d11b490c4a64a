"""InfLoRA: interference-free low-rank adaptation."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from mocl_dist.baselines.inc_lora import IncLora
from mocl_dist.plugin import (
    Composition,
    Parameters,
    Task,
    TaskWeights,
    lora_factors,
    parameter,
    register,
)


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
        for (projection, attention), moments in input_moments(task, weights).items():
            name, down = f"{projection}.{attention}", factors[projection][0][attention]
            basis = torch.cat([moments[:, :0], *(stage.state[name].cpu() for stage in task.history)], 1)
            residual = moments - basis @ (basis.T @ moments)
            directions, singular, _ = torch.linalg.svd(residual)
            # as many as the basis M leaves room for
            directions = directions[:, : len(basis) - basis.shape[1]]
            # Orthogonalize against M, because singular vectors may point anywhere once the residual has no
            # energy.
            directions = torch.linalg.qr(torch.cat([basis, directions], 1)).Q[:, basis.shape[1] :]
            down.zero_()[: directions.shape[1]] = directions.T[: len(down)].float().to(down.device) / 3**0.5
            # The energy that is left out if the last 1, 2, ... singular vectors are not added.
            missing = singular.square().flip(0).cumsum(0)
            needed = int((missing > (1 - self.params.energy) * moments.square().sum() * (1 + 1e-12)).sum())
            self.added[name] = directions[:, :needed].float()

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        weights.state = self.added


@dataclass(frozen=True)
class Observed(Composition):
    inner: Composition = field(default_factory=Composition)
    observe: Callable[[int, str, Tensor], None] = print

    def update(self, attention: int, projection: str, inputs: Tensor) -> Tensor | None:
        self.observe(attention, projection, inputs)
        return self.inner.update(attention, projection, inputs)


@torch.no_grad()
def input_moments(task: Task, weights: TaskWeights) -> dict[tuple[str, int], Tensor]:
    """C, the mean of x xᵀ over each adapted layer's input tokens, in double precision on the CPU."""
    adapted, tokens = lora_factors(weights.module).keys(), Counter[tuple[str, int]]()
    sums: dict[tuple[str, int], Tensor] = {}

    def observe(attention: int, projection: str, inputs: Tensor) -> None:
        if projection in adapted:
            layer, rows = (projection, attention), inputs.flatten(0, 1).float()
            sums[layer] = rows.T @ rows + sums.get(layer, 0)
            tokens[layer] += len(rows)

    for number in range(len(task.train)):  # one row at a time, so that there is no padding
        row = task.train.take([number])
        task.loss(
            weights,
            row,
            dropout=False,
            composition=Observed(inner=task.compose(weights, row), observe=observe),
        )
    return {layer: total.cpu().double() / tokens[layer] for layer, total in sums.items()}
