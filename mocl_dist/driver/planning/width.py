"""How many workers a sweep can keep busy, and how long its variants take side by side."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mocl_dist.driver.planning.estimate import Rates, TimeEstimate, TimeRange, wall_time, work_and_path
from mocl_dist.driver.planning.workload import SearchWork, Workload
from mocl_dist.driver.steps.preparing import Prepared, sharing_workers
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.search.campaign import trials_at_once

Placed = Sequence[tuple[Prepared, WorkerResources]]
# Only the ratio of two times is needed, so any worker's rates will do.
TYPICAL_RATES = Rates(training=3, scoring=1)


def busy_workers(workloads: Sequence[Workload], placed: Placed) -> float:
    """Divides all the work by its longest sequence of jobs that must follow one another.

    With any number of workers, no more than this many are busy on average.
    """
    parts = [work_and_path(_with_unlimited_workers(each), TYPICAL_RATES) for each in workloads]
    path = sum(max(parts[index][1] for index in group) for group in sharing_workers(placed))
    return sum(work for work, _ in parts) / path if path else 0


def describe_width(workloads: Sequence[Workload], placed: Placed) -> Iterator[str]:
    if busy := round(busy_workers(workloads, placed)):
        workers = max(resources.workers for _, resources in placed)
        idle = f", so {workers - busy} of the {workers} would stand idle on average" if workers > busy else ""
        yield f"workers that it can keep busy: about {busy}{idle}"


def time_in_all(times: Sequence[TimeEstimate], placed: Placed) -> TimeEstimate:
    """Adds up the variants' estimates. Those that share their workers overlap."""
    whole = TimeEstimate()
    for group in sharing_workers(placed):
        paths, together = (
            [times[index].path for index in group],
            sum((times[n] for n in group), TimeEstimate()),
        )
        path = TimeRange(max(each.low for each in paths), max(each.high for each in paths))
        whole += replace(
            together, path=path, wall=wall_time(together.work, path, placed[group[0]][1].workers)
        )
    return whole


def _with_unlimited_workers(workload: Workload) -> Workload:
    plan = workload.prepared.plan
    if not plan.spec.search:
        return workload
    at_once, searches = trials_at_once(plan.spec.search, sys.maxsize), list[SearchWork]()
    for work in workload.searches:
        # Studies that do not build on each other all run at once.
        strands = [work.studies] if plan.traits(work.method).chained else [[each] for each in work.studies]
        searches += (replace(work, concurrency=at_once, studies=studies) for studies in strands)
    return replace(workload, searches=searches)
