"""Multi-task learning."""

from collections.abc import Sequence

from mocl_dist.plugin import Examples, Method, Task, register


@register("multitask", shares_first_stage=True)
class Multitask(Method):
    """After each task, trains one new module on the rows of all the tasks so far.

    It keeps all the data, so it is not a continual learner. It is not a true upper bound either, because
    `per_task` often beats it. Caruana, "Multitask Learning", Machine Learning 28, 1997.
    """

    forgets = True
    overwrites = True
    keeps_old_data = True

    def training_rows(self, task: Task) -> Sequence[Examples]:
        return [*task.old_train, task.train]

    def validation_rows(self, task: Task) -> Sequence[Examples]:
        return [*task.old_validation, task.validation]
