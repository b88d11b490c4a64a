"""The workers: started while work waits, lent out one job at a time, and released when idle."""

import asyncio
import heapq
import logging
import time
from collections.abc import Callable
from itertools import count
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from mocl_dist.errors import InputError, WorkError, brief

log = logging.getLogger(__name__)

Actor = Any
FAILED_STARTS = 3  # the consecutive failed starts, for each worker, at which the sweep halts


class WorkerPool:
    """Lends out the workers that are ready. Those that are still pending make the autoscaler add nodes."""

    def __init__(self, spawn: Callable[[], Actor], limit: int, idle_seconds: float) -> None:
        self.spawn, self.limit, self.idle_seconds = spawn, limit, idle_seconds
        self.starting: dict[Actor, asyncio.Task[None]] = {}
        self.unplaced: set[Actor] = set()  # starting, and not on a node yet
        self.idle: dict[Actor, float] = {}  # when each became idle
        self.busy: set[Actor] = set()
        # Workers that could not start are kept for a while, or their node would be tried again at once.
        self.unfit: dict[Actor, float] = {}
        self.error: Exception | None = None
        self._queue: list[tuple[Any, int, asyncio.Future[Actor]]] = []
        self._arrivals = count()
        self._failed_starts = 0
        self._last_demand = time.monotonic()

    async def borrow(self, priority: Any) -> Actor:
        """Waits for a free worker. The request with the lowest value of `priority` is served first."""
        while True:
            if self.error:
                raise self.error
            turn: asyncio.Future[Actor] = asyncio.get_running_loop().create_future()
            heapq.heappush(self._queue, (priority, next(self._arrivals), turn))
            self._match()
            try:
                worker = await turn
                await worker.ping.remote()  # one that died while idle must not count against the job
                return worker
            except RayError:
                self.dismiss(worker)
            except asyncio.CancelledError:
                if turn.done() and not turn.cancelled() and not turn.exception():
                    self.give_back(turn.result())
                raise

    def give_back(self, worker: Actor) -> None:
        self.busy.discard(worker)
        self.idle[worker] = time.monotonic()
        self._match()

    def dismiss(self, worker: Actor) -> None:
        self.busy.discard(worker)
        self.idle.pop(worker, None)
        self.unfit.pop(worker, None)
        ray.kill(worker)
        self._match()

    def halt(self, error: Exception) -> None:
        """Fails all waiting and later work. Running jobs may still finish."""
        self.error = self.error or error
        while self._queue:
            if not (turn := heapq.heappop(self._queue)[2]).done():
                turn.set_exception(self.error)

    def tidy(self) -> None:
        self._match()
        now = time.monotonic()
        for worker, since in list((self.idle | self.unfit).items()):
            if now - since > self.idle_seconds:
                log.info("releasing a worker that was idle for %.0f s", now - since)
                self.dismiss(worker)
        if self._queue:
            self._last_demand = now
        elif now - self._last_demand > self.idle_seconds:
            for worker in list(self.unplaced):
                self.starting[worker].cancel()

    def _match(self) -> None:
        while self._queue and (self.idle or self._queue[0][2].done()):
            if not (turn := heapq.heappop(self._queue)[2]).done():
                # The most recently used, so that spare workers stay idle and are released.
                worker, _ = self.idle.popitem()
                self.busy.add(worker)
                turn.set_result(worker)
        room = self.limit - len(self.starting) - len(self.idle) - len(self.busy) - len(self.unfit)
        for _ in range(min(room, len(self._queue) - len(self.starting))):
            worker = self.spawn()
            self.unplaced.add(worker)
            self.starting[worker] = asyncio.create_task(self._start(worker))
        if self.unfit and not (self.starting or self.idle or self.busy) and self._queue:
            self.halt(self._unfit_cause)

    async def _start(self, worker: Actor) -> None:
        try:
            await worker.ping.remote()
            self.unplaced.discard(worker)
            await worker.prepare.remote()
            self._failed_starts = 0
            self.idle[worker] = time.monotonic()
        except asyncio.CancelledError:
            ray.kill(worker)
        except RayTaskError as error:
            self._unfit_cause = cause_of(error, "a worker could not start")
            self.unfit[worker] = time.monotonic()
            log.warning("%s", self._unfit_cause)  # `_match` halts once no other worker can do the work
        except RayError as error:
            ray.kill(worker)
            self._failed_starts += 1
            if self._failed_starts >= FAILED_STARTS * self.limit:
                self.halt(cause_of(error, "workers keep dying as they start"))
        finally:
            self.unplaced.discard(worker)
            del self.starting[worker]
            self._match()


def cause_of(error: RayError, context: str) -> Exception:
    """Unwraps Ray's error. Our own errors are returned as they were raised, and others are summarised."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, InputError | WorkError):
        return cause
    return WorkError(f"{context}: {brief(cause)}")
