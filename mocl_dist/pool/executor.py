"""The driver's interface to whatever does the jobs, and the tally of their progress. Neither needs Ray."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from mocl_dist.learning.config import Epoch
from mocl_dist.runs.jobs import Job, StageJob
from mocl_dist.runs.run import Run, RunResult


@dataclass(frozen=True)
class Progress:
    trained: int
    reused: int
    stopped: int
    waiting: int  # distinct stages asked for and not finished, the running ones included
    training: int
    running: list[str]  # describes every running job, including scoring
    scores_done: int  # counted once for each run that needs them
    scores_left: int
    training_seconds: float
    scoring_seconds: float
    curves: list[tuple[StageJob, Sequence[Epoch]]]  # the stages that ended an epoch since the last call
    workers: int = 1
    unplaced: int = 0  # workers that wait for a node
    notes: Sequence[tuple[int, str]] = ()  # other processes' log records since the last call


class Executor(Protocol):
    def start_runs(self, runs: Sequence[Run]) -> None: ...

    def finish_runs(self) -> None:
        """Waits for all the runs that were started. Raises the error that halted all work, if any."""

    def results(self, timeout: float | None = None) -> tuple[list[RunResult], set[str]]:
        """Returns the runs' results so far, and the keys of the stages that this executor trained."""

    def progress(self) -> Progress: ...

    def halt(self, error: Exception) -> None: ...


@dataclass
class Tally:
    """Counts the work that has been done. Another thread may read it while work goes on."""

    trained: set[str] = field(default_factory=set)  # the keys of stages
    reused: int = 0
    stopped: int = 0
    training_seconds: float = 0.0
    scoring_seconds: float = 0.0
    _runs: list[tuple[RunResult, list[str]]] = field(default_factory=list)  # each with its plan ids
    _curves: dict[str, tuple[StageJob, Sequence[Epoch]]] = field(default_factory=dict)

    def begin(self, run: Run) -> RunResult:
        self._runs.append((result := RunResult(run), list(run.chain.plan_ids())))
        return result

    def count(self, job: Job, stored: bool) -> None:
        if isinstance(job, StageJob) and stored:
            self.reused += 1
        elif isinstance(job, StageJob):
            self.trained.add(job.key)

    def hear(self, job: Job, epochs: Sequence[Epoch]) -> None:
        assert isinstance(job, StageJob)
        self._curves[job.key] = (job, tuple(epochs))

    @contextmanager
    def timing(self, job: Job) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            if isinstance(job, StageJob):
                self.training_seconds += time.monotonic() - started
            else:
                self.scoring_seconds += time.monotonic() - started

    def results(self) -> tuple[list[RunResult], set[str]]:
        return [result.snapshot() for result, _ in self._runs], set(self.trained)

    def progress(self, running: Sequence[tuple[Job, int]]) -> Progress:
        """Sums up the progress. `running` holds each job under way, with its number of finished epochs."""
        sound = [(result, plan_ids) for result, plan_ids in self._runs if not result.failures]
        waiting = {
            each for result, ids in sound for index, each in enumerate(ids) if index not in result.stages
        }
        scores_done = sum(len(result.records) for result, _ in sound)
        return Progress(
            trained=len(self.trained),
            reused=self.reused,
            stopped=self.stopped,
            waiting=len(waiting),
            training=sum(isinstance(job, StageJob) for job, _ in running),
            running=[
                f"{job}, epoch {epochs + 1}" if isinstance(job, StageJob) else str(job)
                for job, epochs in running
            ],
            scores_done=scores_done,
            scores_left=sum(result.run.scores for result, _ in sound) - scores_done,
            training_seconds=self.training_seconds,
            scoring_seconds=self.scoring_seconds,
            curves=[self._curves.pop(key) for key in list(self._curves)],
        )
