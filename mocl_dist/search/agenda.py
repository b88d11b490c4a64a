"""The campaigns that wait for Tune, and the order in which they get its places."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mocl_dist.pool.executor import SOLE_OWNER, Owner
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.study import Attempt


@dataclass(frozen=True)
class Errand:
    campaign: Campaign
    on_end: Callable[[Campaign], None]  # called once it has won or failed, and none of its trials runs
    owner: Owner = SOLE_OWNER


@dataclass
class Agenda:
    """Another thread may add errands and change the fields while Tune works through it."""

    most_trials: int  # that run at once
    errands: list[Errand] = field(default_factory=list)
    expects_more: bool = False

    @property
    def is_done(self) -> bool:
        # In this order, because the last errand is added before `expects_more` is cleared.
        return not self.expects_more and not self.errands

    @property
    def trials_to_come(self) -> int:
        """How many trials the campaigns that have not begun will run at once."""
        return sum(each.campaign.concurrency for each in list(self.errands) if not each.campaign.has_begun)

    def retire_ended(self) -> None:
        for errand in [each for each in list(self.errands) if each.campaign.has_ended]:
            errand.on_end(errand.campaign)
            self.errands.remove(errand)

    def ask(self) -> tuple[Errand, Attempt] | None:
        """Asks for the next trial. Within a rank the longest campaign goes first, so all end together."""
        for errand in sorted(self.errands, key=lambda each: (each.owner.rank, -each.campaign.stages_left)):
            if attempt := errand.campaign.ask():
                return errand, attempt
        return None
