"""The actor that walks runs and trials stage by stage, asking the broker for each."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from mocl_dist.errors import InputError, WorkError
from mocl_dist.learning.config import Epoch
from mocl_dist.pool.broker import Broker
from mocl_dist.pool.context import WorkerContext
from mocl_dist.pool.executor import Progress
from mocl_dist.pool.hardware import WorkerResources, capacity
from mocl_dist.pool.trials import Trial
from mocl_dist.pool.worker import Forwarder, Worker
from mocl_dist.pool.worker_pool import WorkerPool
from mocl_dist.runs.jobs import StageJob
from mocl_dist.runs.run import Run, RunResult
from mocl_dist.runs.walk import Request, run_requests, walk_concurrently
from mocl_dist.spec.workers import WorkersSpec
from mocl_dist.store import Record

# The search is what everything else waits for. Scores come last: nothing builds on them, so they are
# what fills the workers while the last chains finish.
SEARCH, TRAINING, SCORING = range(3)


@ray.remote
class Coordinator:
    def __init__(self, context: WorkerContext, resources: WorkerResources, spec: WorkersSpec) -> None:
        me, self.resources = ray.get_runtime_context().current_actor, resources
        spawn = partial(Worker.options(**resources.actor_options()).remote, context, me)  # type: ignore[attr-defined]
        self.worker_pool = WorkerPool(spawn, resources.workers, spec.idle_seconds)
        self.broker = Broker(context.store, self.worker_pool, spec.retries)
        self.run_tasks: list[asyncio.Task[None]] = []
        self.trials: dict[str, tuple[Trial, asyncio.Task[None], asyncio.Event]] = {}
        self.notes: list[tuple[int, str]] = []
        logger = logging.getLogger("mocl_dist")
        logger.setLevel(logging.INFO)
        logger.addHandler(Forwarder(lambda level, text: self.notes.append((level, text))))

    async def start_runs(self, runs: Sequence[Run]) -> None:
        self.run_tasks += [asyncio.create_task(self._run(self.broker.tally.begin(run))) for run in runs]

    async def finish_runs(self) -> Exception | None:
        """Waits for all runs, and returns the error that halted all work, if there was one."""
        await asyncio.gather(*self.run_tasks)
        return self.worker_pool.error

    async def run_results(self) -> tuple[list[RunResult], set[str]]:
        return self.broker.tally.results()

    async def start_trial(self, ticket: str, trial: Trial) -> None:
        news = asyncio.Event()
        self.trials[ticket] = (trial, asyncio.create_task(self._try(trial, news)), news)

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

    async def heartbeat(self, key: str, epochs: Sequence[Epoch] | None) -> bool:
        return self.broker.heartbeat(key, epochs)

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
            broker.tally.progress([(work.job, len(work.epochs)) for work in broker.running.values()]),
            workers=len(worker_pool.idle) + len(worker_pool.busy),
            unplaced=len(worker_pool.unplaced),
            notes=notes,
        )

    async def _run(self, result: RunResult) -> None:
        chain = result.run.chain

        async def get(request: Request) -> Record | None:
            # The longest chains go first, so that they all end together.
            ahead = len(chain.specs) - request.index if chain.traits.chained else 1
            priority = (TRAINING, -ahead) if isinstance(request.job, StageJob) else (SCORING, 0)
            try:
                return await self.broker.get(request.job, priority)
            except (WorkError, InputError) as error:
                result.fail(request.index, error)
                return None

        await walk_concurrently(run_requests(result), get)

    async def _try(self, trial: Trial, news: asyncio.Event) -> None:
        def hear(request: Request, epochs: Sequence[Epoch]) -> None:
            trial.hear(request, epochs)
            news.set()

        async def get(request: Request) -> Record:
            record = await self.broker.get(request.job, (SEARCH, 0), partial(hear, request))
            news.set()  # followers wake only after the record has been kept
            return record

        try:
            await walk_concurrently(trial.requests(), get)
        except* (WorkError, InputError) as errors:
            trial.error = errors.exceptions[0]
        finally:
            trial.done = True
            news.set()
