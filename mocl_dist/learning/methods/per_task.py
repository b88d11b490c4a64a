"""A separate module for each task."""

from mocl_dist.learning.methods.base import Method
from mocl_dist.registry import register


@register("per_task")
class PerTask(Method):
    """Trains a new module for each task, which sees no other module. It neither forgets nor transfers.

    This is the per-task fine-tuning baseline of the MoCL paper (Wang et al., 2024, arXiv 2404.00790).
    """

    chained = False
