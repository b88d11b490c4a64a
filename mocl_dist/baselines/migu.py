"""MIGU: magnitude-based gradient updating."""

import math

import torch
from torch import Tensor

from mocl_dist.baselines.inc_lora import IncLora
from mocl_dist.plugin import Examples, Parameters, Range, Task, TaskWeights, lora_factors, parameter, register


@register("migu", shares_first_stage=True)
class Migu(IncLora):
    """IncLoRA in which, from the second task on, a step trains only the rows with the largest outputs.

    A row of A keeps its gradient if its entry of Σ abs(Ax), over the batch's tokens, reaches that sum's τ
    quantile. A row of B is judged likewise by Σ abs(h), where h is the projection's whole output.

    Du et al., "Unlocking Continual Learning Abilities in Language Models", Findings of EMNLP 2024,
    arXiv 2406.17245.
    """

    unread_at_first = ("migu_threshold",)

    class Params(Parameters):
        migu_threshold: float = parameter(
            0.7,
            "τ, the share of each factor's rows whose gradient is masked.",
            search=Range(low=0.05, high=0.9),
            ge=0,
            le=1,
        )

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        self.magnitudes: list[dict[tuple[str, int], Tensor]] = []  # those of the current step

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        factors = lora_factors(weights.module)

        def magnitudes(projection: str, block: int, inputs: Tensor, outputs: Tensor) -> Tensor:
            low = inputs @ factors[projection][0][block].T
            return torch.cat([low, outputs], 1).abs().sum(0, keepdim=True)

        if task.history:
            self.magnitudes.append(task.activations(weights, batch, magnitudes))
        return task.loss(weights, batch)

    def before_step(self, task: Task, weights: TaskWeights) -> None:
        if not self.magnitudes:
            return
        for projection, (down, up) in lora_factors(weights.module).items():
            parts = [torch.stack([each[projection, n] for n in range(len(down))]) for each in self.magnitudes]
            of_down, of_up = torch.cat(parts, 1).sum(1).split([down.shape[1], up.shape[2]], 1)
            assert down.grad is not None and up.grad is not None
            down.grad *= self._is_kept(of_down)[:, :, None]
            up.grad *= self._is_kept(of_up)[:, None, :]  # `up` is Bᵀ, so B's rows are its columns
        self.magnitudes.clear()

    def _is_kept(self, sums: Tensor) -> Tensor:
        """Whether each sum of [blocks, rows] reaches its block's quantile."""
        place = math.ceil(self.params.migu_threshold * (sums.shape[1] - 1))
        return sums >= sums.sort().values[:, place, None]
