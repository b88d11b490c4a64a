"""Does jobs in the calling thread, without Ray, so that breakpoints work and errors arrive unwrapped."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

from mocl_dist.errors import AbandonedError, InputError, StorageError, WorkError
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.steps import Step
from mocl_dist.pool.context import Runner
from mocl_dist.pool.executor import Progress, Tally
from mocl_dist.pool.trials import Trial
from mocl_dist.runs.jobs import Job, Listener
from mocl_dist.runs.run import Run, RunResult
from mocl_dist.runs.walk import Request, run_requests, walk
from mocl_dist.store import Record, Store


class InProcess:
    def __init__(self, store: Store, open_runner: Callable[[], Runner]) -> None:
        self.find = cache(store.find)
        self._runner = cache(open_runner)  # no model is loaded until a job needs it
        self._tally = Tally()
        self._unfinished: list[RunResult] = []
        self._outcomes: dict[str, Record | Exception] = {}
        self._running: list[tuple[Job, int]] = []
        self._listener: Listener = lambda epochs: None
        self._halted: Exception | None = None

    def start_runs(self, runs: Sequence[Run]) -> None:
        self._unfinished += map(self._tally.begin, runs)

    def finish_runs(self) -> None:
        def get(result: RunResult, request: Request) -> Record | None:
            outcome = self._outcome(request.job, lambda epochs: None)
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
            outcome = self._outcome(request.job, partial(hear, request))
            if isinstance(outcome, Record):
                return outcome
            trial.error = outcome
            return None

        with suppress(AbandonedError):
            walk(trial.requests(), get)
        trial.done = True

    def results(self, timeout: float | None = None) -> tuple[list[RunResult], set[str]]:
        return self._tally.results()

    def progress(self) -> Progress:
        return self._tally.progress(self._running)

    def halt(self, error: Exception) -> None:
        self._halted = error

    # These methods make it the running job's Watcher.

    def check(self) -> None:
        if self._halted:
            raise self._halted

    def step(self, step: Step) -> None:
        self.check()

    def report(self, epochs: Sequence[Epoch]) -> None:
        ((job, _),) = self._running
        self._running = [(job, len(epochs))]
        self._tally.hear(job, epochs)
        self._listener(epochs)

    def _outcome(self, job: Job, listener: Listener) -> Record | Exception:
        """Returns a job's record, or its own failure. Any other error is raised, and ends the sweep."""
        self.check()
        if job.key not in self._outcomes:
            stored = self.find(job.key)
            self._outcomes[job.key] = outcome = stored or self._make(job, listener)
            if isinstance(outcome, Record):
                self._tally.count(job, stored is not None)
        return self._outcomes[job.key]

    def _make(self, job: Job, listener: Listener) -> Record | Exception:
        runner = self._runner()
        self._running, self._listener = [(job, 0)], listener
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
