"""Any-SSR's router: a ridge regression from a random expansion of a row's embedding to its task."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mocl_dist.plugin import Examples, Parameters, Router, TaskWeights, parameter, register


@register("ridge")
class Ridge(Router):
    class Params(Parameters):
        ridge_width: int = parameter(2000, "The number of random features.", gt=0)
        ridge_penalty: float = parameter(100.0, "The weight of the squared norm.", gt=0)

    def features(self, embeddings: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(0)  # every task must get the same projection
        projection = torch.randn(embeddings.shape[1], self.params.ridge_width, generator=generator)
        return (embeddings @ projection).relu().double()

    def fit(self, rows: Examples) -> dict[str, Tensor]:
        features = self.features(rows.inputs.embeddings)
        return {"gram": features.T @ features, "sum": features.sum(0)}

    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        penalty = self.params.ridge_penalty * torch.eye(self.params.ridge_width, dtype=torch.float64)
        gram = sum(stage.statistics["gram"] for stage in stages)
        targets = torch.stack([stage.statistics["sum"] for stage in stages], 1)  # [features, tasks]
        return (self.features(embeddings) @ torch.linalg.solve(gram + penalty, targets)).argmax(1)
