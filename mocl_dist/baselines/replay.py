"""Experience replay."""

from collections.abc import Sequence

import numpy as np

from mocl_dist.plugin import Examples, Parameters, Range, Sequential, Task, TaskWeights, parameter, register


@register("replay", shares_first_stage=True)
class Replay(Sequential):
    """Trains one module on each task in turn, mixing in a fixed share of every earlier task's rows.

    Chaudhry et al., "On Tiny Episodic Memories in Continual Learning", 2019, arXiv 1902.10486.
    """

    keeps_old_data = True

    class Params(Parameters):
        replay_share: float = parameter(
            0.02,
            "The share of each earlier task's rows that is kept. Above 0, each class keeps at least one.",
            search=Range(low=0.01, high=0.25, log=True),
            ge=0,
            le=1,
        )

    def begin_task(self, task: Task, weights: TaskWeights) -> None:
        super().begin_task(task, weights)
        for last in task.history[-1:]:
            weights.old_heads = [*last.old_heads, last.head]

    def training_rows(self, task: Task) -> Sequence[Examples]:
        return [task.train, *(self._kept(task, old) for old in task.old_train if self.params.replay_share)]

    def _kept(self, task: Task, old: Examples) -> Examples:
        """Samples an earlier task's rows to replay. Every later task gets the same ones, as from a buffer."""
        order = task.rng("replay", old.task.name).permutation(len(old))
        firsts = np.unique(old.labels[order], return_index=True)[1]
        order = np.concatenate([order[firsts], np.delete(order, firsts)])
        return old.take(order[: max(len(firsts), round(self.params.replay_share * len(old)))])
