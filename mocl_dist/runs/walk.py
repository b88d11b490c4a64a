"""Decides which job follows which. A cluster, this process and a dry run all follow these rules."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mocl_dist.runs.jobs import Job, Stage
from mocl_dist.runs.run import Chain, Run, RunResult, Score
from mocl_dist.store import Record


@dataclass(frozen=True)
class Request:
    """A job that can be done now."""

    job: Job
    index: int  # the index of its task in the run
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

    Each stage is followed by its routers' fits and by the known-task scores that it decides. Its further
    scores come once those of all the stages up to it have finished.
    """
    run, tasks = result.run, range(len(result.run.tests))
    unfinished: dict[int, int] = {}  # by stage, how many of its fits and known-task scores are still to come
    waiting = deque(tasks)  # the stages whose further scores have not been requested

    def after_stage(stage: int) -> list[Request]:
        requests = [
            Request(job, task, partial(keep, result.known, (stage, task), stage))
            for task, job in run.known_jobs(stage, result.stages).items()
        ]
        requests += [
            Request(job, stage, partial(keep, result.fits, (router, stage), stage))
            for router, job in run.fit_jobs(stage).items()
        ]
        unfinished[stage] = len(requests)
        return requests

    def keep(records: dict[Any, Record], name: Hashable, stage: int, record: Record) -> list[Request]:
        records[name] = record
        unfinished[stage] -= 1
        due: list[Score] = []
        while waiting and unfinished.get(waiting[0]) == 0:
            due += run.further_scores(waiting.popleft())
        return [
            Request(run.further_job(each, result), each.task, partial(keep_further, each)) for each in due
        ]

    def keep_further(score: Score, record: Record) -> list[Request]:
        result.further[score] = record
        return []

    if not run.chain.traits.trains:
        return [each for stage in tasks for each in after_stage(stage)]
    lineages: list[Sequence[int]] = [tasks] if run.chain.traits.chained else [[task] for task in tasks]
    return [each for part in lineages for each in stage_requests(run.chain, result.stages, part, after_stage)]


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
