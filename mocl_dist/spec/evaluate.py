"""The `evaluate` section of a sweep file."""

from typing import Annotated, Literal

from pydantic import Field

from mocl_dist.spec.section import OneOrMore, Section


class EvaluateSpec(Section):
    """What is scored besides the tasks that have been learnt. None of it changes what is trained."""

    held_out: Annotated[list[str], OneOrMore] = Field(
        default=[],
        description="Tasks that are in no order, and are scored after each task that is learnt. They need "
        "no training file.",
    )
    future_tasks: bool = Field(
        default=False, description="Whether the tasks that are still to come are scored after each task too."
    )
    routers: Literal["last", "every_task"] = Field(
        default="last", description="Whether the routers are scored after the `last` task or `every_task`."
    )
