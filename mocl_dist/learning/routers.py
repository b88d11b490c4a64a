"""The routers, which guess the task of each row. Planning reads this file, so it imports PyTorch late."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mocl_dist.learning.methods.mocl import cosines
from mocl_dist.registry import Component, register

if TYPE_CHECKING:
    from torch import Tensor

    from mocl_dist.learning.weights import TaskWeights


class Router(Component, ABC):
    """Infers the task of each row. The row is then predicted as if that task were known."""

    role = "router"

    @abstractmethod
    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        """Chooses a task for each row.

        Args:
            embeddings: The rows' embeddings, a tensor of [rows, width] on the CPU.
            stages: The weights of every task of the run, in order, with their `statistics`.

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
