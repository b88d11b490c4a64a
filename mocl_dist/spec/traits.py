"""What planning, results and the report know of a method. It is plain data, so they import no method."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class MethodTraits:
    routers: tuple[str, ...] = ("known",)
    chained: bool = True  # a stage builds on those before it
    weighs: bool = False  # it gives each row a weight for each module
    forgets: bool = False  # earlier tasks are scored with the latest stage's weights
    keeps_old_data: bool = False  # it trains on earlier tasks' rows
    overwrites: bool = False  # each stage's module replaces the last one's, so a run needs only one
    overwrites_state: bool = False  # the same, for its `extra` and `state`

    def routers_among(self, chosen: Sequence[str]) -> tuple[str, ...]:
        """The method's routers that the sweep chose, or all of them if that would leave none."""
        return tuple(each for each in self.routers if each in ("known", *chosen)) or self.routers

    def lineage_start(self, stage: int) -> int:
        """The index in a run of the first stage that the stage at index `stage` builds on."""
        return 0 if self.chained else stage
