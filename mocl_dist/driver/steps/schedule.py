"""Decides when each of the variants that share an executor begins, and notices when it has ended.

Earlier variants go first, and a later one begins when there would be too few jobs without it. So results
arrive throughout the sweep, and the driver holds only the variants that are under way.
"""

import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mocl_dist.driver.background import looping
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.errors import WorkError, brief
from mocl_dist.pool.executor import Executor, Owner
from mocl_dist.pool.in_process import InProcess
from mocl_dist.results.building import SweepResults
from mocl_dist.runs.plan import Plan
from mocl_dist.search.agenda import Agenda, Errand
from mocl_dist.search.campaign import trials_at_once
from mocl_dist.search.in_turn import run_in_turn

if TYPE_CHECKING:
    from mocl_dist.pool.handle import CoordinatorHandle

JOBS_PER_WORKER = 2  # one that it does and one that waits, so that it never waits for the driver
SPARE_TRIALS = 1.25  # for each worker, since Tune takes a moment to replace a trial that has ended
WAIT_SECONDS = 0.5


@dataclass(frozen=True)
class _Extent:
    """The size of a variant, as far as its plan tells without the store."""

    width: int  # the workers that it keeps busy throughout
    stages: int  # at most
    searches: bool

    @classmethod
    def of(cls, plan: Plan, workers: int) -> Self:
        lineages = [(run.chain.traits.chained, list(run.chain.plan_ids())) for run in plan.given_runs()]
        stages = len({each for _, ids in lineages for each in ids})
        width = len({each for chained, ids in lineages for each in (ids[-1:] if chained else ids)}) or 1
        if not (search := plan.spec.search) or not plan.tuners():
            return cls(width, stages, searches=False)
        chains = len(plan.tuners()) * len(search.seeds)
        tried = chains * search.trials * len(plan.spec.orders[0])
        return cls(min(width, chains * trials_at_once(search, workers)), 2 * stages + tried, searches=True)


def ranks(widths: Sequence[int], workers: int) -> list[int]:
    """Ranks variants in their order, but lets the last ones share a rank.

    Those then end together, and no variant is left to run alone beside idle workers.
    """
    shared, width = len(widths), 0
    while shared and width < JOBS_PER_WORKER * workers:
        shared -= 1
        width += widths[shared]
    return [min(number, shared) for number in range(len(widths))]


class Schedule:
    def __init__(
        self,
        plans: Sequence[Plan],
        workers: int,
        begin: Callable[[Owner], SweepRunner],
        end: Callable[[SweepRunner, SweepResults], None],
    ) -> None:
        """`begin` and `end` are called once for each variant, and possibly from another thread."""
        self._begin, self._end = begin, end
        self._extents = [_Extent.of(plan, workers) for plan in plans]
        ranked = ranks([each.width for each in self._extents], workers)
        self.waiting = deque(Owner(number, rank) for number, rank in enumerate(ranked))
        self.under_way: dict[Owner, SweepRunner] = {}
        self._agenda = Agenda(most_trials=1)

    @property
    def stages_unasked(self) -> int:
        """An upper bound on the stages that the executor has not been asked for yet."""
        begun = sum(runner.stages_unasked for runner in list(self.under_way.values()))
        return begun + sum(self._extents[owner.number].stages for owner in list(self.waiting))

    def run(self, executor: "InProcess | CoordinatorHandle") -> None:
        if isinstance(executor, InProcess):
            while self.waiting:
                runner = self._begin_next(executor)
                run_in_turn(list(runner.searching), executor, partial(runner.end_search, executor))
                executor.finish_runs()
                self._end_variant(runner, executor)
            return
        while self.waiting or self.under_way:
            self._advance(executor)
            if self._agenda.errands:
                self._search(executor)

    def _search(self, handle: "CoordinatorHandle") -> None:
        """Runs all the searches. Tune needs this thread, so another begins and ends variants meanwhile."""

        def stop_searching(error: Exception) -> None:
            self._agenda.expects_more = False
            handle.halt(WorkError(brief(error)))

        from mocl_dist.search.tuning import run_campaigns  # Tune takes a while to import

        with (
            tempfile.TemporaryDirectory() as scratch,
            looping(partial(self._advance, handle), stop_searching),
        ):
            run_campaigns(self._agenda, handle, Path(scratch))

    def _advance(self, handle: "CoordinatorHandle") -> None:
        """Waits briefly for news, begins the variants that there is room for, and ends one that is done."""
        searched = [owner for owner, runner in self.under_way.items() if not runner.searching]
        is_first_call = not self.under_way and bool(self.waiting)
        load = handle.load(searched, 0 if is_first_call else WAIT_SECONDS)
        if load.is_halted:
            self._agenda.expects_more = False
            handle.finish_runs()  # raises the cause, once the running jobs are stored
        self._agenda.most_trials = max(self._agenda.most_trials, round(SPARE_TRIALS * load.workers))
        room = JOBS_PER_WORKER * load.workers - load.jobs - self._agenda.trials_to_come
        while self.waiting and (room > 0 or self._is_of_a_begun_rank(self.waiting[0])):
            runner = self._begin_next(handle)
            room -= self._extents[runner.owner.number].width
            self._put_on_agenda(runner, handle)
        if load.ended:
            self._end_variant(self.under_way[load.ended[0]], handle)

    def _is_of_a_begun_rank(self, owner: Owner) -> bool:
        return owner.rank < owner.number

    def _begin_next(self, executor: Executor) -> SweepRunner:
        owner = self.waiting[0]
        runner = self.under_way[owner] = self._begin(owner)
        self.waiting.popleft()
        # These need no search, so they fill the workers that it leaves idle.
        executor.start_runs(runner.ready_runs(), owner)
        return runner

    def _put_on_agenda(self, runner: SweepRunner, executor: Executor) -> None:
        agenda, campaigns = self._agenda, list(runner.searching)
        # A variant always gets as many trials at once as it would have alone.
        agenda.most_trials = max(agenda.most_trials, sum(each.concurrency for each in campaigns))
        agenda.errands.extend(
            [Errand(each, partial(runner.end_search, executor), runner.owner) for each in campaigns]
        )
        agenda.expects_more = any(self._extents[owner.number].searches for owner in self.waiting)

    def _end_variant(self, runner: SweepRunner, executor: Executor) -> None:
        del self.under_way[runner.owner]
        self._end(runner, runner.results(executor))
        if self.waiting or self.under_way:  # the last one's results may not be written yet
            executor.release(runner.owner)
