"""What planning, results and the report know of a method. It is plain data, so they import no method."""

from collections.abc import Sequence
from dataclasses import dataclass

ALL_CLASSES = "all_classes"
# Under these two, nothing chooses among the tasks' modules. Every other router picks a task for each row.
WITHOUT_ROUTING = ("known", ALL_CLASSES)
# These two answer among all the tasks at once. The others predict a row as if the picked task were known.
ALL_AT_ONCE = ("blend", ALL_CLASSES)


@dataclass(frozen=True)
class MethodTraits:
    routers: tuple[str, ...] = ("known",)
    chained: bool = True  # a stage builds on those before it
    weighs: bool = False  # it gives each row a weight for each module
    forgets: bool = False  # earlier tasks are scored with the latest stage's weights
    keeps_old_data: bool = False  # it trains on earlier tasks' rows
    overwrites: bool = False  # each stage's module replaces the last one's, so a run needs only one
    overwrites_state: bool = False  # the same, for its `extra` and `state`
    trains: bool = True  # false for the backbone alone, which has no stages

    @property
    def has_one_model(self) -> bool:
        """Whether the same weights answer every task."""
        return self.forgets or not self.trains

    def routers_among(self, chosen: Sequence[str]) -> tuple[str, ...]:
        """The method's routers that the sweep chose, or all of them if that would leave none."""
        return tuple(each for each in self.routers if each in ("known", *chosen)) or self.routers

    def unlearnt_routers(self, chosen: Sequence[str]) -> tuple[str, ...]:
        """The routers under which a task that has not been learnt is scored.

        Such a task has no module, so a router picks one for each row. Without one, the latest stage answers.
        """
        routers = self.routers_among(chosen)
        picking = tuple(each for each in routers if each not in WITHOUT_ROUTING)
        return picking if picking and not self.has_one_model else routers[:1]

    def lineage_start(self, stage: int) -> int:
        """The index in a run of the first stage that the stage at index `stage` builds on."""
        return 0 if self.chained else stage
