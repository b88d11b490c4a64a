"""MoCL that mixes only each row's two best modules, and keeps a new task key apart from the earlier ones."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from mocl_dist.plugin import Examples, Inputs, Mocl, Range, Task, TaskWeights, parameter, register


@register("sparse_mocl")
class SparseMocl(Mocl):
    unread_at_first = ("temperature", "separation")  # one module has nothing to be mixed with

    class Params(Mocl.Params):
        temperature: float = parameter(0.125, search=Range(low=0.01, high=1, log=True), gt=0)
        separation: float = parameter(0.1, ge=0)

    def mixing_weights(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Tensor:
        matches = self.matches(lineage, inputs)  # [rows, modules] of cosines
        best, modules = matches.topk(min(2, matches.shape[1]))
        return torch.zeros_like(matches).scatter(1, modules, (best / self.params.temperature).softmax(-1))

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        overlaps = [cosine_similarity(weights.task_key, old.task_key, dim=0).relu() for old in task.history]
        return task.loss(weights, batch) + self.params.separation * sum(overlaps)
