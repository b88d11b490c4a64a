"""EPI (Wang et al., 2023): the modules of `per_task`, with the task always inferred."""

from mocl_dist.learning.methods.per_task import PerTask


class Epi(PerTask):
    routers = ("gaussian",)
