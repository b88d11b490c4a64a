"""What a method is given while it learns a task."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mocl_dist.backbones.base import Backbone
from mocl_dist.errors import InputError
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.inputs import Examples
from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.predicting import Predictor, readout_of
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.base import ModuleKind
from mocl_dist.modules.composition import Composition


@dataclass(frozen=True)
class Task:
    predictor: Predictor
    config: TrainConfig
    history: Sequence[TaskWeights]  # the earlier stages, oldest first
    train: Examples
    validation: Examples
    # The training and validation rows of each stage of `history`, for a method that `keeps_old_data`.
    old: Sequence[tuple[Examples, Examples]] = field(default=(), repr=False)

    @property
    def backbone(self) -> Backbone:
        return self.predictor.backbone

    @cached_property
    def method(self) -> Method:
        return self.predictor.method_of(self.config)

    @cached_property
    def kind(self) -> ModuleKind:
        return self.predictor.kind_of(self.config)

    @property
    def old_train(self) -> list[Examples]:
        return [train for train, _ in self._old_data()]

    @property
    def old_validation(self) -> list[Examples]:
        return [validation for _, validation in self._old_data()]

    def compose(self, weights: TaskWeights, batch: Examples) -> Composition:
        return self.method.compose(self.kind, [*self.history, weights], batch.inputs)

    def loss(
        self,
        weights: TaskWeights,
        batch: Examples,
        *,
        dropout: bool = True,
        composition: Composition | None = None,
    ) -> Tensor:
        """The batch's mean cross-entropy, by default under the method's composition."""
        composition = composition or self.compose(weights, batch)
        readout = readout_of([*self.history, weights], batch.task)
        return self.backbone.loss(batch.inputs.tokens, batch.targets, composition, readout, dropout)

    def generator(self, purpose: str, task: str | None = None) -> torch.Generator:
        """On the CPU. Its draws follow from the seed, the task's name and `purpose` alone."""
        return torch.Generator().manual_seed(self.seed(purpose, task))

    def rng(self, purpose: str, task: str | None = None) -> np.random.Generator:
        return np.random.default_rng(self.seed(purpose, task))

    def seed(self, purpose: str, task: str | None = None) -> int:
        """All methods and orders get the same draws. `task` names an earlier task, to get its draws."""
        text = f"{self.config.seed}\0{task or self.config.task.name}\0{purpose}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])

    def _old_data(self) -> Sequence[tuple[Examples, Examples]]:
        if not self.method.keeps_old_data:
            raise InputError(
                f"{self.config.method} reads earlier tasks' rows, so it must set keeps_old_data = True"
            )
        return self.old
