"""EPI: efficient parameter isolation."""

from mocl_dist.learning.methods.per_task import PerTask
from mocl_dist.registry import register


@register("epi", shares_first_stage=True)  # it is not chained, so every stage is a first stage
class Epi(PerTask):
    """Trains the same modules as `per_task`, and infers each row's task from the nearest class mean.

    Wang et al., "Rehearsal-free Continual Language Learning via Efficient Parameter Isolation", ACL 2023.
    """

    routers = ("gaussian",)
