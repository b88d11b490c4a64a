"""The studies that tune one method. They run in turn if a task builds on the last, and otherwise together."""

import logging
import math
from collections import Counter

from mocl_dist.errors import CrashedError, InfeasibleError
from mocl_dist.pool.trials import Trial
from mocl_dist.runs.plan import Plan
from mocl_dist.search.journal import Journal
from mocl_dist.search.space import axes_of
from mocl_dist.search.study import Attempt, Study
from mocl_dist.spec import Params, SearchSpec

log = logging.getLogger(__name__)


def trials_at_once(search: SearchSpec, workers: int) -> int:
    """The most trials of one study that run at once."""
    # TPE learns only from trials that have ended, so its trials are spread over at least four rounds.
    rounds = 4 if search.sampler == "tpe" else 1
    return search.concurrency or min(workers, math.ceil(search.trials / rounds))


class Campaign:
    def __init__(
        self, journal: Journal, plan: Plan, search: SearchSpec, method: str, workers: int, label: str = ""
    ) -> None:
        self.label = label  # begins its lines in the log
        self.journal, self.plan, self.search, self.method = journal, plan, search, method
        self.params = plan.given(method)  # with the winners so far
        order = plan.spec.orders[0]
        ends = range(1, len(order) + 1) if search.strategy == "stream" else [len(order)]
        self.upcoming = [order[:end] for end in ends if axes_of(plan, search, method, order[:end])]
        self._most_open = 1 if plan.traits(method).chained else max(len(self.upcoming), 1)
        self._per_study = trials_at_once(search, workers)
        self.concurrency = min(self._per_study * self._most_open, max(self._per_study, workers))
        self.studies: list[Study] = []
        self.open: list[Study] = []  # those with trials left
        self.failure: str | None = None
        self._running: Counter[Study] = Counter()
        self._advance()

    @property
    def winners(self) -> dict[str, Params] | None:
        return None if self.open or self.failure else self.params

    @property
    def has_begun(self) -> bool:
        return bool(self._running)

    @property
    def has_ended(self) -> bool:
        """Whether it has won or failed, and none of its trials is still running."""
        return (not self.open or self.failure is not None) and not self._running.total()

    @property
    def stages_left(self) -> int:
        """An upper bound on the stages left to train. Pruning and equal settings make them fewer."""
        if self.failure:
            return 0
        stages = sum(study.trials_left * len(study.tasks) for study in self.open)
        return (stages + len(self.upcoming) * self.search.trials) * len(self.search.seeds)

    def ask(self) -> Attempt | None:
        self._advance()  # a study may have run out of time
        if self.failure or self._running.total() >= self.concurrency:
            return None
        for study in sorted(self.open, key=self._running.__getitem__):
            if self._running[study] < self._per_study and (attempt := study.ask()):
                self._running[study] += 1
                return attempt
        return None

    def conclude(self, attempt: Attempt, ended: Trial) -> None:
        study, number = attempt.study, attempt.trial.number
        self._running[study] -= 1
        attempt.observe(ended.curve())
        # A crash is blamed on the parameters only after another trial has succeeded.
        at_fault = InfeasibleError | CrashedError if study.winner() else InfeasibleError
        if attempt.pruned or isinstance(ended.error, at_fault) or (ended.done and not ended.error):
            study.tell(attempt, ended)
            told = study.finished[number]
            value = told.user_attrs.get("cause") or f"{told.value:.3f}{', pruned' if attempt.pruned else ''}"
            values = ", ".join(
                f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
                for name, value in told.params.items()
            )
            log.info("%s%s, trial %d (%s): %s", self.label, study.label, number, values or "as given", value)
            self._advance()
        else:
            # Skipping this trial would change the search, so it stays open until the sweep is resumed.
            self.failure = f"{study.label}, trial {number}: {ended.error or 'its Tune actor was lost'}"

    def _advance(self) -> None:
        """Freezes the winner of every study that has no trial left, and opens those that waited for it."""
        while not self.failure:
            while self.upcoming and len(self.open) < self._most_open:
                order = self.upcoming.pop(0)
                self.open.append(Study(self.journal, self.plan, self.search, self.method, order, self.params))
                self.studies.append(self.open[-1])
            ended = next((study for study in self.open if not study.trials_left), None)
            if ended is None:
                return
            if winning := ended.winning_params():
                self.params = self.params | {task: winning[task] for task in ended.tasks}
                self.open.remove(ended)
            else:
                self.failure = f'no trial of "{ended.label}" finished: all of them diverged or failed'
