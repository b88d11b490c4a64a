"""Does jobs in the calling thread, without Ray, so that breakpoints work and errors arrive unwrapped."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from mocl_dist.data.rows import Rows, SplitId
from mocl_dist.errors import AbandonedError, InputError, StorageError, WorkError
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.steps import Step
from mocl_dist.pool.context import Runner
from mocl_dist.pool.executor import SOLE_OWNER, STEP_SECONDS, Owner, Position, Progress, RunningJob
from mocl_dist.pool.tally import Tally
from mocl_dist.pool.trials import Trial
from mocl_dist.runs.jobs import Job, Listener, StageJob
from mocl_dist.runs.run import Run, RunResult
from mocl_dist.runs.walk import Request, run_requests, walk
from mocl_dist.store import Record, Store


class InProcess:
    """An executor for one owner at a time, which is whoever last started runs."""

    def __init__(
        self,
        store: Store,
        open_runner: Callable[[Callable[[SplitId], Rows]], Runner],
        rows: Sequence[Mapping[SplitId, Rows]],  # by the owner's number
    ) -> None:
        self._store, self._owner = store, SOLE_OWNER
        # No model is loaded until a job needs it.
        self._runner = cache(partial(open_runner, lambda split: rows[self._owner.number][split]))
        self._tally = Tally()
        self._unfinished: list[RunResult] = []
        self._outcomes: dict[str, Record | Exception] = {}
        self._running: list[RunningJob] = []
        self._listener: Listener = lambda epochs: None
        self._stepped_at = 0.0
        self._halted: Exception | None = None

    def start_runs(self, runs: Sequence[Run], owner: Owner = SOLE_OWNER) -> None:
        self._owner = owner
        self._unfinished += self._tally.begin(runs, owner)

    def finish_runs(self) -> None:
        def get(result: RunResult, request: Request) -> Record | None:
            outcome = self._outcome(request.job, result.run.chain.method, lambda epochs: None)
            if isinstance(outcome, Record):
                return outcome
            result.fail(request.index, outcome)
            return None

        while self._unfinished:
            result = self._unfinished.pop(0)
            walk(run_requests(result), partial(get, result))

    def run_trial(self, trial: Trial, is_pruned: Callable[[], bool]) -> None:
        def hear(request: Request, epochs: Sequence[Epoch]) -> None:
            trial.hear(request, epochs)
            if is_pruned():
                raise AbandonedError

        def get(request: Request) -> Record | None:
            if trial.error:
                return None
            if is_pruned():
                raise AbandonedError
            trial.hear(request, ())
            outcome = self._outcome(request.job, trial.chains[0].method, partial(hear, request))
            if isinstance(outcome, Record):
                return outcome
            trial.error = outcome
            return None

        with suppress(AbandonedError):
            walk(trial.requests(), get)
        trial.done = True

    def results(
        self, owner: Owner = SOLE_OWNER, timeout: float | None = None
    ) -> tuple[list[RunResult], set[str]]:
        return self._tally.results(owner)

    def release(self, owner: Owner) -> None:
        self._outcomes.clear()
        self._tally.release(owner)

    def progress(self) -> Progress:
        return self._tally.progress(self._running)

    def halt(self, error: Exception) -> None:
        self._halted = error

    # These three methods make it the running job's Watcher.

    def check(self) -> None:
        if self._halted:
            raise self._halted

    def step(self, step: Step) -> None:
        if time.monotonic() - self._stepped_at >= STEP_SECONDS:
            self._move_to(Position.at(step))
            self._stepped_at = time.monotonic()

    def report(self, epochs: Sequence[Epoch]) -> None:
        self._move_to(Position.after(epochs))
        self._tally.hear(self._job, self._owner, epochs)
        self._listener(epochs)

    def _move_to(self, position: Position) -> None:
        self._running = [replace(each, position=position) for each in self._running]

    def _outcome(self, job: Job, method: str, listener: Listener) -> Record | Exception:
        """Returns a job's record, or its own failure. Any other error is raised, and ends the sweep."""
        self.check()
        if job.key not in self._outcomes:
            stored = self._store.find(job.key)
            self._outcomes[job.key] = outcome = stored or self._make(job, method, listener)
            if isinstance(outcome, Record):
                self._tally.count(job, self._owner, stored is not None)
        return self._outcomes[job.key]

    def _make(self, job: Job, method: str, listener: Listener) -> Record | Exception:
        runner = self._runner()
        self._job, self._listener, self._stepped_at = job, listener, time.monotonic()
        self._running = [RunningJob(self._owner, f"{method}: {job}", isinstance(job, StageJob))]
        try:
            with self._tally.timing(job):
                return runner.run(job, self)
        except AbandonedError:
            self._tally.stopped += 1
            raise
        except (WorkError, InputError) as error:
            if isinstance(error, StorageError) or error is self._halted:
                raise
            return error.with_traceback(None)  # its frames hold the job's tensors
        finally:
            self._running = []
