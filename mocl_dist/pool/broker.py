"""Keeps one future for each key, so that a job runs only once, and not at all if its result is stored."""

import asyncio
import logging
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
from mocl_dist.pool.executor import Tally
from mocl_dist.pool.worker_pool import WorkerPool, cause_of
from mocl_dist.runs.jobs import Job, Listener
from mocl_dist.store import Record, Store

log = logging.getLogger(__name__)


@dataclass
class _Work:
    job: Job
    task: asyncio.Task[Record] = field(init=False)
    listeners: list[Listener] = field(default_factory=list)  # one for each request that waits for the job
    epochs: Sequence[Epoch] = ()


class Broker:
    def __init__(self, store: Store, worker_pool: WorkerPool, retries: int) -> None:
        self.store, self.worker_pool, self.retries = store, worker_pool, retries
        self.works: dict[str, _Work] = {}
        self.running: dict[str, _Work] = {}
        self.tally = Tally()

    async def get(self, job: Job, priority: Any, listener: Listener = lambda epochs: None) -> Record:
        """Waits for a job's record.

        Cancelling this withdraws the request, and the job stops when no request is left.
        """
        work = self.works.get(job.key)
        if work is None:
            work = self.works[job.key] = _Work(job)
            work.task = asyncio.create_task(self._obtain(work, priority))
        work.listeners.append(listener)
        try:
            listener(work.epochs)
            return await asyncio.shield(work.task)
        finally:
            work.listeners.remove(listener)
            if not work.listeners and job.key not in self.running and not work.task.done():
                del self.works[job.key]
                work.task.cancel()

    def heartbeat(self, key: str, epochs: Sequence[Epoch] | None) -> bool:
        """Takes a worker's report on its job, and returns whether the job is still wanted."""
        work = self.running.get(key)
        if work and epochs is not None and len(epochs) > len(work.epochs):
            work.epochs = epochs
            self.tally.hear(work.job, epochs)
            for listener in work.listeners:
                listener(epochs)
        return bool(work and work.listeners)

    async def _obtain(self, work: _Work, priority: Any) -> Record:
        try:
            record = await asyncio.to_thread(self.store.find, work.job.key)
            stored = record is not None
            record = record or await self._make(work, priority)
        except StorageError as error:
            self.worker_pool.halt(error)  # every other job would only fail in the same way
            raise
        self.tally.count(work.job, stored)
        return record

    async def _make(self, work: _Work, priority: Any) -> Record:
        failures, job = 0, work.job
        while work.listeners:
            worker = await self.worker_pool.borrow(priority)
            self.running[job.key] = work
            epochs_before = len(work.epochs)
            try:
                with self.tally.timing(job):
                    record: Record = await worker.run.remote(job)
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
        del self.works[job.key]
        self.tally.stopped += 1
        raise asyncio.CancelledError
