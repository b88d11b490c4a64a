"""The base class of every continual-learning method."""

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
    """A continual-learning method. Subclass it, and override only the hooks in which your method differs.

    Left as it is, it trains a new module for each task and uses that module alone. Each stage gets a new
    instance, and so does scoring, so whatever must last goes into `weights.state` or `weights.extra`.
    A `lineage` is the weights of the earlier stages, oldest first, followed by the current weights.

    Attributes:
        params: The values of the method's own `Params` for this stage.
        routers: How it is scored. "known" gives it the task; "blend", "key" and "gaussian" infer the task.
        chained: Whether a stage builds on the stages before it.
        forgets: Whether earlier tasks are scored with the latest stage's weights.
        keeps_old_data: Whether it may read `task.old_train` and `task.old_validation`.
        overwrites: Whether each stage's module replaces the last, so that the report counts only one.
        overwrites_state: Whether the same holds for its `extra` and `state`.
        modules: The kinds of module that it works with. By default it works with all.
        frozen: The names of the module's tensors that do not train, such as "down" for LoRA's A.
        unread_at_first: Its parameters that a run's first task does not read, and so need not search.
    """

    role = "method"
    routers: ClassVar[tuple[str, ...]] = ("known",)
    chained: ClassVar[bool] = True
    forgets: ClassVar[bool] = False
    keeps_old_data: ClassVar[bool] = False
    overwrites: ClassVar[bool] = False
    overwrites_state: ClassVar[bool] = False
    modules: ClassVar[tuple[str, ...]] = ()
    frozen: ClassVar[tuple[str, ...]] = ()
    unread_at_first: ClassVar[tuple[str, ...]] = ()

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        """Runs before a task's first epoch. Set start values here, and add to `extra` and `state`.

        It runs again when a stage resumes, so it should not depend on having run only once.

        Args:
            task: The task that is about to be trained.
            weights: Freshly initialised weights, to be changed in place.
        """

    def training_rows(self, task: Task) -> Sequence[Examples]:
        """Chooses the rows to train on. They are shuffled together in every epoch.

        Args:
            task: The task that is being trained.

        Returns:
            One `Examples` for each task whose rows are used. By default, only `task.train`.
        """
        return [task.train]

    def validation_rows(self, task: Task) -> Sequence[Examples]:
        """Chooses the rows that decide which epoch is kept.

        Args:
            task: The task that is being trained.

        Returns:
            One `Examples` for each task. The mean of their scores is the epoch's validation score.
        """
        return [task.validation]

    def mixing_weights(self, lineage: Sequence[TaskWeights], inputs: Inputs) -> Tensor | None:
        """Weighs the modules for each row. The report shows the mean weights.

        Args:
            lineage: The earlier stages' weights, and then the current ones.
            inputs: The rows to weigh the modules for.

        Returns:
            A tensor of [rows, modules] on the weights' device, with a column for each module that was not
            pruned. None, the default, uses the last module alone.
        """
        return None

    def compose(self, kind: ModuleKind, lineage: Sequence[TaskWeights], inputs: Inputs) -> Composition:
        """Combines the modules into what the backbone runs with, both in training and in scoring.

        Args:
            kind: The kind of module, whose `mix` and `concatenate` do the combining.
            lineage: The earlier stages' weights, and then the current ones.
            inputs: The rows that the backbone is about to read.

        Returns:
            By default, the modules' sum under `mixing_weights`.
        """
        weights = self.mixing_weights(lineage, inputs)
        stages = lineage[-1:] if weights is None else lineage
        return kind.mix([stage.module for stage in stages if stage.module], weights, lineage[-1].config.size)

    def loss(self, task: Task, weights: TaskWeights, batch: Examples) -> Tensor:
        """The loss of one batch. Override it to add a penalty to `task.loss(weights, batch)`.

        Args:
            task: The task that is being trained.
            weights: The weights that are being trained.
            batch: Rows of one task. A batch that mixes tasks arrives in parts, one for each task.

        Returns:
            A scalar tensor.
        """
        return task.loss(weights, batch)

    def before_step(self, task: Task, weights: TaskWeights) -> None:
        """Runs when a batch's gradients are ready, before they are clipped. Mask or project them here.

        Args:
            task: The task that is being trained.
            weights: The weights that are being trained. Each tensor's `grad` has the tensor's shape, or is
                None if the batch did not reach it. Change it in place.
        """

    def after_step(self, task: Task, weights: TaskWeights) -> None:
        """Runs after the optimizer's step, with autograd off. Constrain the new values here.

        Args:
            task: The task that is being trained.
            weights: The weights that are being trained. Change their tensors in place.
        """

    def end_task(self, task: Task, weights: TaskWeights) -> None:
        """Runs after training, for example to compute state for later tasks.

        Args:
            task: The task that was trained.
            weights: The weights of the epoch that was kept. Whatever this hook leaves in them is stored.
        """

    def canonicalize(self, config: TrainConfig, parent: TrainConfig | None) -> TrainConfig:
        """Resets the settings that this method does not read, so that equal training gets the same key.

        Args:
            config: The settings of the stage.
            parent: The settings of the stage before it, or None for a first stage.
        """
        return replace(config, weighting="softmax", prune_threshold=0.0)

    @property
    def traits(self) -> MethodTraits:
        """The class attributes as plain data, for code that must not import the method."""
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
