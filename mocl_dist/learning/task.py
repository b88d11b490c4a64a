"""What a method is given while it learns a task."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.networks.batching import send
from mocl_dist.errors import InputError
from mocl_dist.learning.backbone_view import BackboneView
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.inputs import Examples
from mocl_dist.learning.methods.base import Method
from mocl_dist.learning.predicting import Predictor, readout_of
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.base import ModuleKind
from mocl_dist.modules.composition import Composition


@dataclass(frozen=True)
class Task:
    """What a method's hooks are given while one task is trained.

    Attributes:
        config: The stage's settings, such as `config.lr`, `config.seed` and `config.task.name`.
        history: The weights of the earlier stages, oldest first. They are this stage's own copies.
        train: The task's training rows.
        validation: The task's validation rows.
    """

    predictor: Predictor
    config: TrainConfig
    history: Sequence[TaskWeights]
    train: Examples
    validation: Examples
    # The training and validation rows of each stage of `history`, for a method that `keeps_old_data`.
    old: Sequence[tuple[Examples, Examples]] = field(default=(), repr=False)

    @cached_property
    def backbone(self) -> BackboneView:
        """The frozen model's `geometry` and `device`, and the calls that run it. Its weights stay hidden."""
        return BackboneView(self.predictor.backbone)

    @cached_property
    def method(self) -> Method:
        """The method that is training this task."""
        return self.predictor.method_of(self.config)

    @cached_property
    def kind(self) -> ModuleKind:
        """The kind of module that is being trained."""
        return self.predictor.kind_of(self.config)

    @property
    def old_train(self) -> list[Examples]:
        """The training rows of each stage in `history`. The method must set `keeps_old_data`."""
        return [train for train, _ in self._old_data()]

    @property
    def old_validation(self) -> list[Examples]:
        """The validation rows of each stage in `history`. The method must set `keeps_old_data`."""
        return [validation for _, validation in self._old_data()]

    def compose(self, weights: TaskWeights, batch: Examples) -> Composition:
        """The method's composition of the earlier stages and the current weights.

        Args:
            weights: The current weights. A stage of `history` gives the model as it was after that stage.
            batch: The rows that the composition is for.
        """
        lineage = self._lineage(weights)
        if len(lineage) <= len(self.history):  # an earlier stage may have had other parameters
            return self.predictor.compose(lineage, batch.inputs)
        return self.method.compose(self.kind, lineage, batch.inputs)

    def loss(
        self,
        weights: TaskWeights,
        batch: Examples,
        *,
        dropout: bool = True,
        composition: Composition | None = None,
    ) -> Tensor:
        """The mean cross-entropy of a batch, as a scalar whose gradient reaches the module and the head.

        Args:
            weights: The current weights.
            batch: Rows of one task.
            dropout: Whether dropout is on, as it is in training.
            composition: What the backbone runs with. By default, `compose(weights, batch)`.
        """
        composition = composition or self.compose(weights, batch)
        readout = self._readout(weights, batch)
        return self.backbone.loss(batch.inputs.tokens, batch.targets, composition, readout, dropout)

    def logits(
        self,
        weights: TaskWeights,
        batch: Examples,
        *,
        dropout: bool = True,
        composition: Composition | None = None,
        head: dict[str, Tensor] | None = None,
    ) -> Tensor:
        """The logits that `loss` is computed from, with their gradient. That costs one more forward pass.

        Args:
            weights: The current weights, or a stage of `history`.
            batch: Rows of one task.
            dropout: Whether dropout is on, as it is in training.
            composition: What the backbone runs with. By default, `compose(weights, batch)`.
            head: An encoder's head, as its "weight" and "bias". By default it is that of the batch's task,
                or an earlier stage's own if that task came after it.

        Returns:
            A tensor of [answer tokens, vocabulary]: the rows' answers end to end and without padding, each
            token predicted from the true ones before it. An encoder gives [rows, classes].
        """
        composition = composition or self.compose(weights, batch)
        readout = self._readout(weights, batch) if head is None else Readout(batch.task.label_tokens, head)
        return self.backbone.logits(batch.inputs.tokens, batch.targets, composition, readout, dropout)

    def targets(self, batch: Examples) -> Tensor:
        """The right token or class for each row of `logits`, on the backbone's device.

        Args:
            batch: Rows of one task.
        """
        if batch.rows.targets is None:
            found = np.concatenate([batch.task.label_tokens[label] or (label,) for label in batch.labels])
        else:
            found = np.concatenate(list(batch.rows.targets))
        return send(torch.from_numpy(found).long(), self.backbone.device)

    def activations(
        self, weights: TaskWeights, batch: Examples, keep: Callable[[str, int, Tensor, Tensor], Tensor]
    ) -> dict[tuple[str, int], Tensor]:
        """Reads the inputs and outputs of the adapted projections, in a pass without dropout or gradients.

        Args:
            weights: The current weights, or a stage of `history`.
            batch: Rows of one task. The model reads their prompts and their answers.
            keep: It is called as `keep(projection, block, inputs, outputs)`, and returns what to keep. Both
                tensors are [tokens, size] in fp32, without padding, and the outputs include the update.
                A large batch is read in parts, and the results for the parts are concatenated.

        Returns:
            What `keep` returned, by the projection's name and the block's index.
        """
        with torch.no_grad():
            composition, readout = self.compose(weights, batch), self._readout(weights, batch)
        return self.backbone.activations(batch.inputs.tokens, batch.targets, composition, readout, keep)

    def generator(self, purpose: str, task: str | None = None) -> torch.Generator:
        """A PyTorch generator on the CPU, whose draws depend only on the seed, the task's name and `purpose`.

        Args:
            purpose: Any text. Different purposes get independent draws.
            task: The name of an earlier task, to repeat that task's draws.
        """
        return torch.Generator().manual_seed(self.seed(purpose, task))

    def rng(self, purpose: str, task: str | None = None) -> np.random.Generator:
        """A NumPy generator, which is seeded as `generator` is and takes the same arguments."""
        return np.random.default_rng(self.seed(purpose, task))

    def seed(self, purpose: str, task: str | None = None) -> int:
        """The seed behind `generator` and `rng`. It is the same for all methods and orders."""
        text = f"{self.config.seed}\0{task or self.config.task.name}\0{purpose}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])

    def _lineage(self, weights: TaskWeights) -> list[TaskWeights]:
        """The stages before `weights`, and then `weights`."""
        return [*takewhile(lambda stage: stage is not weights, self.history), weights]

    def _readout(self, weights: TaskWeights, batch: Examples) -> Readout:
        lineage = self._lineage(weights)
        if any(stage.config.task.name == batch.task.name for stage in lineage):
            return readout_of(lineage, batch.task)
        return Readout(batch.task.label_tokens, weights.head)

    def _old_data(self) -> Sequence[tuple[Examples, Examples]]:
        if not self.method.keeps_old_data:
            raise InputError(
                f"{self.config.method} reads earlier tasks' rows, so it must set keeps_old_data = True"
            )
        return self.old
