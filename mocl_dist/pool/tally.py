"""Keeps the results of an executor's runs, and counts its work."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from mocl_dist.learning.config import Epoch
from mocl_dist.pool.executor import Curve, Owner, Progress, RunningJob
from mocl_dist.runs.jobs import Job, StageJob
from mocl_dist.runs.run import Run, RunResult


@dataclass
class _Account:
    """The work of one owner."""

    runs: list[tuple[RunResult, list[str]]] = field(default_factory=list)  # each with its plan ids
    trained: set[str] = field(default_factory=set)


class Tally:
    """Another thread may read it while work goes on."""

    def __init__(self) -> None:
        self.stopped = 0
        self._training_seconds = self._scoring_seconds = 0.0
        self._trained: set[str] = set()  # the keys of stages
        self._reused: set[str] = set()
        self._scores_timed = 0
        self._accounts: dict[Owner, _Account] = {}
        self._curves: dict[tuple[Owner, str], Curve] = {}

    def begin(self, runs: Sequence[Run], owner: Owner) -> list[RunResult]:
        """Opens the owner's account even if there is no run yet, since its trials count too."""
        account, results = self._accounts.setdefault(owner, _Account()), [RunResult(run) for run in runs]
        account.runs += [(result, list(result.run.chain.plan_ids())) for result in results]
        return results

    def count(self, job: Job, owner: Owner, stored: bool) -> None:
        if not isinstance(job, StageJob) or job.key in self._trained:
            return
        if stored:
            self._reused.add(job.key)
            return
        self._trained.add(job.key)
        if account := self._accounts.get(owner):
            account.trained.add(job.key)

    def hear(self, job: Job, owner: Owner, epochs: Sequence[Epoch]) -> None:
        assert isinstance(job, StageJob)
        self._curves[owner, job.key] = Curve(owner, job.key, job.spec.config, tuple(epochs))

    @contextmanager
    def timing(self, job: Job) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            if isinstance(job, StageJob):
                self._training_seconds += time.monotonic() - started
            else:
                self._scoring_seconds += time.monotonic() - started
                self._scores_timed += 1

    def results(self, owner: Owner) -> tuple[list[RunResult], set[str]]:
        account = self._accounts.get(owner, _Account())
        return [result.snapshot() for result, _ in account.runs], set(account.trained)

    def release(self, owner: Owner) -> None:
        del self._accounts[owner]

    def progress(self, running: Sequence[RunningJob]) -> Progress:
        runs = (each for account in list(self._accounts.values()) for each in account.runs)
        sound = [(result, plan_ids) for result, plan_ids in runs if not result.failures]
        waiting = {
            each for result, ids in sound for index, each in enumerate(ids) if index not in result.stages
        }
        return Progress(
            trained=len(self._trained),
            reused=len(self._reused),
            stopped=self.stopped,
            waiting=len(waiting),
            running=running,
            scores_left=sum(result.run.scores - len(result.records) for result, _ in sound),
            training_seconds=self._training_seconds,
            seconds_per_score=self._scoring_seconds / max(self._scores_timed, 1),
            # Another thread may take some of them meanwhile.
            curves=[curve for each in list(self._curves) if (curve := self._curves.pop(each, None))],
        )
