"""Decides which job follows which. A cluster, this process and a dry run all follow these rules."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from mocl_dist.runs.jobs import Job, Stage
from mocl_dist.runs.plan import Chain, Run, RunResult
from mocl_dist.store import Record


@dataclass(frozen=True)
class Request:
    """A job that can be done now."""

    job: Job
    index: int  # the position of its task in the order
    then: Callable[[Record], list["Request"]]  # keeps the job's record, and returns the jobs that can follow


def stage_requests(
    chain: Chain,
    stages: dict[int, Stage],
    indices: Sequence[int],
    after: Callable[[int], list[Request]] = lambda index: [],
) -> list[Request]:
    """Requests the stages at these indices, one after another, and puts each result into `stages`."""
    if not indices:
        return []
    index = indices[0]

    def keep(record: Record) -> list[Request]:
        stages[index] = Stage(chain.specs[index], record)
        return stage_requests(chain, stages, indices[1:], after) + after(index)

    return [Request(chain.job(index, stages), index, keep)]


def run_requests(result: RunResult) -> list[Request]:
    """Requests the jobs of a run, and puts their results into `result`.

    Each stage is followed by the scores that it decides. The routed scores come after all of those.
    """
    run, tasks = result.run, range(len(result.run.tests))
    asked: set[tuple[int, int]] = set()

    def known_scores(index: int) -> list[Request]:
        jobs = run.known_jobs(index, result.stages)
        asked.update((index, task) for task in jobs)
        return [Request(job, task, partial(keep_known, index, task)) for task, job in jobs.items()]

    def keep_known(index: int, task: int, record: Record) -> list[Request]:
        result.known[index, task] = record
        if len(result.stages) < len(tasks) or len(result.known) < len(asked):
            return []
        return [
            Request(run.routed_job(router, each, result), each, partial(keep_routed, router, each))
            for router in run.routers
            if router != "known"
            for each in tasks
        ]

    def keep_routed(router: str, task: int, record: Record) -> list[Request]:
        result.routed[router, task] = record
        return []

    lineages: list[Sequence[int]] = [tasks] if run.chain.traits.chained else [[task] for task in tasks]
    return [
        each for part in lineages for each in stage_requests(run.chain, result.stages, part, known_scores)
    ]


def walk(requests: Iterable[Request], get: Callable[[Request], Record | None]) -> None:
    """Does the jobs one at a time. If `get` returns no record, whatever builds on that job is skipped."""
    queue = deque(requests)
    while queue:
        request = queue.popleft()
        if record := get(request):
            queue.extend(request.then(record))


async def walk_concurrently(
    requests: Iterable[Request], get: Callable[[Request], Awaitable[Record | None]]
) -> None:
    """Works like `walk`, but requests every job as soon as it can be done."""

    async def follow(request: Request) -> None:
        if record := await get(request):
            for each in request.then(record):
                group.create_task(follow(each))

    async with asyncio.TaskGroup() as group:
        for request in requests:
            group.create_task(follow(request))


def walk_run(run: Run, get: Callable[[Job], Record | None]) -> RunResult:
    """Returns the part of a run for which `get` has records."""
    result = RunResult(run)
    walk(run_requests(result), lambda request: get(request.job))
    return result
