"""The kinds of task. Their methods hold all that differs between classification and generation."""

from mocl_dist.data.kinds.base import TaskKind
from mocl_dist.data.kinds.classification import Classification
from mocl_dist.data.kinds.generation import Generation
from mocl_dist.data.rows import TaskInfo
from mocl_dist.spec import TaskSpec

__all__ = ["TaskKind", "kind_of"]


def kind_of(task: TaskSpec | TaskInfo) -> TaskKind:
    """A sweep file marks a generative task by its `target`, and a stored task by its `max_new_tokens`."""
    generates = task.target is not None if isinstance(task, TaskSpec) else task.max_new_tokens > 0
    return Generation() if generates else Classification()
