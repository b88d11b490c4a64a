"""The routers, which guess the task of each row. Planning reads this file, so it imports PyTorch late."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mocl_dist.learning.methods.mocl import cosines
from mocl_dist.registry import Component, register

if TYPE_CHECKING:
    from torch import Tensor

    from mocl_dist.learning.inputs import Examples
    from mocl_dist.learning.weights import TaskWeights


class Router(Component, ABC):
    """Infers the task of each row. The row is then predicted as if that task were known.

    Each call may get a new instance, so whatever `pick` needs of a task must be returned by `fit`.

    Attributes:
        params: The values of the router's own `Params`.
    """

    role = "router"

    def fit(self, rows: Examples) -> dict[str, Tensor]:
        """Computes what the router keeps of one task. It is stored apart from the task's weights.

        Args:
            rows: The task's training rows, with their `labels` and `inputs.embeddings`.

        Returns:
            Tensors by name, which `pick` finds in that task's `statistics`. By default they are the class
            `means`, their `counts` and the within-class `scatter`, which the `gaussian` router reads.
        """
        import torch

        from mocl_dist.learning.gaussian import class_statistics

        return class_statistics(rows.inputs.embeddings, torch.tensor(rows.labels))

    @abstractmethod
    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        """Chooses a task for each row.

        Args:
            embeddings: The rows' embeddings, a tensor of [rows, width] on the CPU.
            stages: The weights of the tasks learnt so far, in order. Each one's `statistics` holds what
                `fit` returned for it, on the CPU.

        Returns:
            An integer tensor of [rows], with indices into `stages`.
        """


@register("key")
class BestKey(Router):
    """Picks the task whose key has the largest cosine with the row's embedding."""

    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        return cosines(embeddings, stages).argmax(-1)


@register("gaussian")
class Gaussian(Router):
    """Picks the task with the nearest class mean, by Mahalanobis distance, as EPI does."""

    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        from mocl_dist.learning.gaussian import nearest_task

        return nearest_task(embeddings, [stage.statistics for stage in stages])


@register("blend")
class Blend(BestKey):
    """Mixes all modules as the method does. The task with the best key sets the size, scale and head."""


@register("all_classes")
class AllClasses(Component):
    """Lets the latest weights choose among the classes of all the tasks so far. It has no task to `pick`."""

    role = "router"
