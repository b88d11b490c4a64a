"""Keeps one future for each key, so that a job runs only once, and not at all if its result is stored."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.exceptions import RayError, RayTaskError

from mocl_dist.errors import (
    AbandonedError,
    CrashedError,
    DivergedError,
    StorageError,
    TooLargeError,
    WorkError,
)
from mocl_dist.learning.config import Epoch
from mocl_dist.pool.executor import STEP_SECONDS, Owner, Position, RunningJob
from mocl_dist.pool.tally import Tally
from mocl_dist.pool.worker_pool import WorkerPool, cause_of
from mocl_dist.runs.jobs import Job, Listener, StageJob
from mocl_dist.store import Record, Store

log = logging.getLogger(__name__)

STEP_REPORTS_A_SECOND = 16  # from all workers together, so that their number adds no load


@dataclass(frozen=True, eq=False)
class Asker:
    """A run or a trial that waits for a job."""

    owner: Owner
    method: str
    listener: Listener = lambda epochs: None


@dataclass
class _Work:
    job: Job
    credited: Asker  # the earliest that still waits, or else the last to withdraw
    task: asyncio.Task[Record] = field(init=False)
    askers: list[Asker] = field(default_factory=list)
    owners: set[Owner] = field(default_factory=set)  # those who have asked for it, until they are released
    epochs: Sequence[Epoch] = ()
    position: Position | None = None
    attempt_over: asyncio.Event = field(init=False)  # its worker has answered, or should stop


class Broker:
    def __init__(self, store: Store, worker_pool: WorkerPool, retries: int) -> None:
        self.store, self.worker_pool, self.retries = store, worker_pool, retries
        self.works: dict[str, _Work] = {}
        self.running: dict[str, _Work] = {}
        self.unfinished: set[asyncio.Task[Record]] = set()
        self.tally = Tally()
        self._asked_by: defaultdict[Owner, set[str]] = defaultdict(set)

    async def get(self, job: Job, priority: Any, asker: Asker) -> Record:
        """Waits for a job's record.

        Cancelling this withdraws the request, and the job stops when no request is left.
        """
        work = self.works.get(job.key)
        if work is None:
            work = self.works[job.key] = _Work(job, asker)
            work.task = asyncio.create_task(self._obtain(work, priority))
            self.unfinished.add(work.task)
            work.task.add_done_callback(self.unfinished.discard)
        work.askers.append(asker)
        work.credited = work.askers[0]
        work.owners.add(asker.owner)
        self._asked_by[asker.owner].add(job.key)
        try:
            asker.listener(work.epochs)
            return await asyncio.shield(work.task)
        finally:
            work.askers.remove(asker)
            if work.askers:
                work.credited = work.askers[0]
            elif job.key in self.running:
                work.attempt_over.set()
            elif not work.task.done():
                del self.works[job.key]
                work.task.cancel()

    def release(self, owner: Owner) -> None:
        """Forgets the finished jobs that only this owner asked for. The store still has their results."""
        for key in self._asked_by.pop(owner, ()):
            if work := self.works.get(key):
                work.owners.discard(owner)
                if not work.owners and work.task.done():
                    del self.works[key]
        self.tally.release(owner)

    async def until_unwanted(self, key: str) -> None:
        """Returns when the job's worker should stop, or has ended the job."""
        if work := self.running.get(key):
            await work.attempt_over.wait()

    def hear_step(self, key: str, position: Position) -> None:
        if work := self.running.get(key):
            work.position = position

    def hear_epochs(self, key: str, epochs: Sequence[Epoch]) -> None:
        if not (work := self.running.get(key)):
            return
        work.position = Position.after(epochs)
        if len(epochs) > len(work.epochs):
            work.epochs = epochs
            for asker in work.askers:
                self.tally.hear(work.job, asker.owner, epochs)
                asker.listener(epochs)

    def running_jobs(self) -> list[RunningJob]:
        return [
            RunningJob(
                work.credited.owner,
                f"{work.credited.method}: {work.job}",
                isinstance(work.job, StageJob),
                work.position,
            )
            for work in self.running.values()
        ]

    async def _obtain(self, work: _Work, priority: Any) -> Record:
        try:
            record = await asyncio.to_thread(self.store.find, work.job.key)
            stored = record is not None
            record = record or await self._make(work, priority)
        except StorageError as error:
            self.worker_pool.halt(error)  # every other job would only fail in the same way
            raise
        self.tally.count(work.job, work.credited.owner, stored)
        return record

    async def _make(self, work: _Work, priority: Any) -> Record:
        failures, job = 0, work.job
        while work.askers:
            worker = await self.worker_pool.borrow(priority)
            self.running[job.key], work.attempt_over = work, asyncio.Event()
            epochs_before = len(work.epochs)
            step_seconds = max(STEP_SECONDS, len(self.running) / STEP_REPORTS_A_SECOND)
            try:
                with self.tally.timing(job):
                    record: Record = await worker.run.remote(job, work.credited.owner.number, step_seconds)
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                if isinstance(cause, AbandonedError | DivergedError | StorageError):
                    self.worker_pool.give_back(worker)
                    if isinstance(cause, AbandonedError):
                        continue  # someone may have asked again meanwhile
                    raise cause from None
                # The process may be unusable now, as it is after a CUDA error.
                self.worker_pool.dismiss(worker)
                if isinstance(cause, TooLargeError):
                    raise cause from None
                # A long stage on preemptible nodes may be cut off often, so progress resets the count.
                failures = 1 if len(work.epochs) > epochs_before else failures + 1
                problem = cause_of(error, "lost its worker")
                if failures > self.retries:
                    # Only a crash, and not a lost worker, may be blamed on a trial's parameters.
                    kind = CrashedError if isinstance(cause, CrashedError) else WorkError
                    raise kind(f"{problem} (tried {failures} times)") from None
                log.warning("%s: %s; trying again", job, problem)
            else:
                self.worker_pool.give_back(worker)
                return record
            finally:
                del self.running[job.key]
                work.attempt_over.set()
        del self.works[job.key]
        self.tally.stopped += 1
        raise asyncio.CancelledError
