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
    """Picks a task for each row, which is then predicted as if that task were known."""

    role = "router"

    @abstractmethod
    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        """[rows, width] on the CPU -> [rows], indices into `stages`."""


@register("key")
class BestKey(Router):
    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        return cosines(embeddings, stages).argmax(-1)


@register("gaussian")
class Gaussian(Router):
    def pick(self, embeddings: Tensor, stages: Sequence[TaskWeights]) -> Tensor:
        from mocl_dist.learning.gaussian import nearest_task

        return nearest_task(embeddings, [stage.statistics for stage in stages])


@register("blend")
class Blend(BestKey):
    """All modules, composed by the method. The best key gives their size and scale, and an encoder's head."""
