"""The studies that tune one method, one after another."""

import math

from mocl_dist.runs.plan import Plan
from mocl_dist.search.journal import Journal
from mocl_dist.search.space import axes_of
from mocl_dist.search.study import Attempt, Study
from mocl_dist.spec import Params, SearchSpec


class Campaign:
    def __init__(self, journal: Journal, plan: Plan, search: SearchSpec, method: str, workers: int) -> None:
        self.journal, self.plan, self.search, self.method = journal, plan, search, method
        self.params = plan.given(method)  # with the winners so far
        order = plan.spec.orders[0]
        ends = range(1, len(order) + 1) if search.strategy == "stream" else [len(order)]
        self.upcoming = [order[:end] for end in ends if axes_of(plan, search, method, order[:end])]
        # TPE's trials learn only from those that have ended, so it runs at least four rounds.
        rounds = 4 if search.sampler == "tpe" else 1
        self.concurrency = search.concurrency or min(workers, math.ceil(search.trials / rounds))
        self.studies: list[Study] = []
        self.current: Study | None = None
        self.running = 0
        self.failure: str | None = None
        self.advance()

    @property
    def winners(self) -> dict[str, Params] | None:
        return None if self.current or self.failure else self.params

    @property
    def stages_left(self) -> int:
        """At most: pruning and equal settings make it fewer."""
        if self.current is None or self.failure:
            return 0
        trials = self.current.trials_left + len(self.upcoming) * self.search.trials
        return trials * len(self.current.tasks) * len(self.search.seeds)

    def ask(self) -> Attempt | None:
        if self.current is None or self.failure or self.running >= self.concurrency:
            return None
        attempt = self.current.ask()
        self.running += attempt is not None
        return attempt

    def advance(self) -> None:
        """Moves past every study that has no trial left, freezing its winner."""
        while not self.failure and not (self.current and self.current.trials_left):
            if self.current:
                winning = self.current.winning_params()
                if winning is None:
                    self.failure = (
                        f'no trial of "{self.current.label}" finished: all of them diverged or failed'
                    )
                    return
                self.params, self.current = winning, None
            if not self.upcoming:
                return
            order = self.upcoming.pop(0)
            self.current = Study(self.journal, self.plan, self.search, self.method, order, self.params)
            self.studies.append(self.current)
