"""The actor that walks runs and trials stage by stage, asking the broker for each."""

import asyncio
import logging
import traceback
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from mocl_dist.errors import InputError, WorkError
from mocl_dist.learning.config import Epoch
from mocl_dist.pool.broker import Asker, Broker
from mocl_dist.pool.context import WorkerContext
from mocl_dist.pool.executor import SOLE_OWNER, Load, Owner, Position, Progress
from mocl_dist.pool.hardware import WorkerResources, capacity
from mocl_dist.pool.trials import Trial
from mocl_dist.pool.worker import Forwarder, Worker
from mocl_dist.pool.worker_pool import WorkerPool
from mocl_dist.runs.jobs import StageJob
from mocl_dist.runs.run import Run, RunResult
from mocl_dist.runs.walk import Request, run_requests, walk_concurrently
from mocl_dist.spec.workers import WorkersSpec
from mocl_dist.store import Record

# Within a rank, the search is what everything else waits for. Scores come last: nothing builds on them,
# so they are what fills the workers while the last chains finish.
SEARCH, TRAINING, SCORING = range(3)


@ray.remote
class Coordinator:
    def __init__(self, context: WorkerContext, resources: WorkerResources, spec: WorkersSpec) -> None:
        me, self.resources = ray.get_runtime_context().current_actor, resources
        spawn = partial(Worker.options(**resources.actor_options()).remote, context, me)  # type: ignore[attr-defined]
        self.worker_pool = WorkerPool(spawn, resources.workers, spec.idle_seconds)
        self.broker = Broker(context.store, self.worker_pool, spec.retries)
        self.unfinished_runs: defaultdict[Owner, set[asyncio.Task[None]]] = defaultdict(set)
        self.owner_ended = asyncio.Event()
        self.trials: dict[str, tuple[Trial, asyncio.Task[None], asyncio.Event]] = {}
        self.notes: list[tuple[int, str]] = []
        logger = logging.getLogger("mocl_dist")
        logger.setLevel(logging.INFO)
        logger.addHandler(Forwarder(lambda level, text: self.notes.append((level, text))))

    async def start_runs(self, runs: Sequence[Run], owner: Owner) -> None:
        for result in self.broker.tally.begin(runs, owner):
            task = asyncio.create_task(self._run(result, owner))
            self.unfinished_runs[owner].add(task)
            task.add_done_callback(partial(self._end_run, owner))

    async def finish_runs(self) -> Exception | None:
        """Waits for all runs, and returns the error that halted all work, if there was one."""
        while self.unfinished_runs:
            self.owner_ended.clear()
            await self.owner_ended.wait()
        return self.worker_pool.error

    async def load(self, owners: Sequence[Owner], seconds: float) -> Load:
        """Answers as soon as one of the owners has no run left, and otherwise after `seconds`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while all(owner in self.unfinished_runs for owner in owners):
                    self.owner_ended.clear()
                    await self.owner_ended.wait()
        ended = [owner for owner in owners if owner not in self.unfinished_runs]
        pool = self.worker_pool
        return Load(ended, len(self.broker.unfinished), pool.limit, is_halted=pool.error is not None)

    async def run_results(self, owner: Owner) -> tuple[list[RunResult], set[str]]:
        return self.broker.tally.results(owner)

    async def release(self, owner: Owner) -> None:
        self.broker.release(owner)

    async def start_trial(self, ticket: str, trial: Trial, owner: Owner = SOLE_OWNER) -> None:
        news = asyncio.Event()
        self.trials[ticket] = (trial, asyncio.create_task(self._try(trial, owner, news)), news)

    async def follow(self, ticket: str, seen: int) -> dict[str, Any]:
        """Waits until the trial's curve has more than `seen` points, or the trial ends."""
        trial, _, news = self.trials[ticket]
        while len(trial.curve()) <= seen and not trial.done:
            news.clear()
            await news.wait()
        return {"curve": list(map(tuple, trial.curve())), "done": trial.done}

    async def end_trial(self, ticket: str) -> Trial:
        trial, task, _ = self.trials.pop(ticket)
        task.cancel()
        return trial

    async def until_unwanted(self, key: str) -> None:
        await self.broker.until_unwanted(key)

    async def hear_step(self, key: str, position: Position) -> None:
        self.broker.hear_step(key, position)

    async def hear_epochs(self, key: str, epochs: Sequence[Epoch]) -> None:
        self.broker.hear_epochs(key, epochs)

    async def note(self, level: int, text: str) -> None:
        self.notes.append((level, text))

    async def halt(self, error: Exception) -> None:
        self.worker_pool.halt(error)

    async def progress(self) -> Progress:
        """Returns the progress so far. The driver calls this every second, so it also tidies the pool."""
        worker_pool, broker = self.worker_pool, self.broker
        if self.resources.elastic:
            nodes = [node["Resources"] for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
            worker_pool.limit = max(self.resources.workers, capacity(nodes, self.resources.request))
        worker_pool.tidy()
        notes, self.notes = self.notes, []
        return replace(
            broker.tally.progress(broker.running_jobs()),
            workers=len(worker_pool.idle) + len(worker_pool.busy),
            unplaced=len(worker_pool.unplaced),
            notes=notes,
        )

    def _end_run(self, owner: Owner, task: asyncio.Task[None]) -> None:
        if error := task.exception():  # or the run would pass for one that has finished
            self.worker_pool.halt(WorkError("".join(traceback.format_exception(error))))
        self.unfinished_runs[owner].remove(task)
        if not self.unfinished_runs[owner]:
            del self.unfinished_runs[owner]
            self.owner_ended.set()

    async def _run(self, result: RunResult, owner: Owner) -> None:
        chain = result.run.chain

        async def get(request: Request) -> Record | None:
            # The longest chains go first, so that they all end together.
            ahead = len(chain.specs) - request.index if chain.traits.chained else 1
            priority = (TRAINING, -ahead) if isinstance(request.job, StageJob) else (SCORING, 0)
            try:
                return await self.broker.get(request.job, (owner.rank, *priority), Asker(owner, chain.method))
            except (WorkError, InputError) as error:
                result.fail(request.index, error)
                return None

        await walk_concurrently(run_requests(result), get)

    async def _try(self, trial: Trial, owner: Owner, news: asyncio.Event) -> None:
        def hear(request: Request, epochs: Sequence[Epoch]) -> None:
            trial.hear(request, epochs)
            news.set()

        async def get(request: Request) -> Record:
            asker = Asker(owner, trial.chains[0].method, partial(hear, request))
            record = await self.broker.get(request.job, (owner.rank, SEARCH, 0), asker)
            news.set()  # followers wake only after the record has been kept
            return record

        try:
            await walk_concurrently(trial.requests(), get)
        except* (WorkError, InputError) as errors:
            trial.error = errors.exceptions[0]
        finally:
            trial.done = True
            news.set()
