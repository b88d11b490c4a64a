"""What a method may decide. Left as it is, it trains one module for each task and uses that alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from mocl_dist.learning.config import TrainConfig
from mocl_dist.registry import Component
from mocl_dist.spec.traits import MethodTraits

if TYPE_CHECKING:
    from torch import Tensor

    from mocl_dist.learning.inputs import Examples, Inputs
    from mocl_dist.learning.task import Task
    from mocl_dist.learning.weights import TaskWeights
    from mocl_dist.modules.base import ModuleKind
    from mocl_dist.modules.composition import Composition


class Method(Component):
    """Each stage gets a new instance, and so does scoring: what must last goes into `weights.state`.

    A `lineage` is the stages that a stage was trained on top of, and then that stage.
    """

    role = "method"
    routers: ClassVar[tuple[str, ...]] = ("known",)  # how it is scored
    chained: ClassVar[bool] = True  # a stage builds on those before it
    forgets: ClassVar[bool] = False  # earlier tasks are scored with the latest stage's weights
    keeps_old_data: ClassVar[bool] = False  # it may read `task.old_train` and `task.old_validation`
    overwrites: ClassVar[bool] = False  # each stage's module replaces the last one's
    overwrites_state: ClassVar[bool] = False  # and so do its `extra` and `state`
    modules: ClassVar[tuple[str, ...]] = ()  # the kinds of module that it works with; () for all
    frozen: ClassVar[tuple[str, ...]] = ()  # tensors of the module that do not train
    unread_at_first: ClassVar[tuple[str, ...]] = ()  # its parameters that a run's first task does not read

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        """Sets start values in `weights`, which are fresh, and adds to its `extra` and `state`."""

    def training_rows(self, task: Task) -> Sequence[Examples]:
        """Shuffled together in every epoch."""
        return [task.train]

    def validation_rows(self, task: Task) -> Sequence[Examples]:
        """The mean of their scores chooses the epoch."""
        return [task.validation]

    def mixing_weights(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Tensor | None:
        """[rows, modules kept in the lineage] on their device, or None to use the last module alone."""
        return None

    def compose(self, kind: ModuleKind, lineage: Sequence[TaskWeights], inputs: Inputs) -> Composition:
        """What the backbone runs these rows with, in training and in scoring."""
        weights = self.mixing_weights(lineage, inputs)
        stages = lineage[-1:] if weights is None else lineage
        return kind.mix([stage.module for stage in stages if stage.module], weights, lineage[-1].config.size)

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        return task.loss(weights, batch)

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        """`weights` are the best epoch's. What it leaves in them is stored."""

    def canonicalize(self, config: TrainConfig, parent: TrainConfig | None) -> TrainConfig:
        """Resets what this training does not read, so that equal work has one key."""
        return replace(config, weighting="softmax", prune_threshold=0.0)

    @property
    def traits(self) -> MethodTraits:
        weighs = type(self).mixing_weights is not Method.mixing_weights
        return MethodTraits(
            tuple(self.routers),
            self.chained,
            weighs,
            self.forgets,
            self.keeps_old_data,
            self.overwrites,
            self.overwrites_state,
        )
