"""The real schedule, coordinator and broker on a simulated clock, without Ray's processes or a store.

Only the jobs take time. So this shows how well they are ordered, whatever else the machine is doing.
"""

import asyncio
import selectors
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

from benchmarks.simulation import Pace, Sleeper, run_variants
from mocl_dist.pool.coordinator import Coordinator
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.runs.jobs import Job
from mocl_dist.runs.plan import Plan
from mocl_dist.spec.workers import WorkersSpec
from mocl_dist.store import Record


class _SkippingSelector(selectors.SelectSelector):
    """Moves its clock forward in place of waiting."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        assert timeout is not None, "nothing is left that could end the wait"
        self.now += timeout
        return []


class _NoStore:
    folder = SimpleNamespace(append=lambda name, data: None)

    def find(self, key: str) -> None:
        return None

    def put(self, key: str, file: str, data: bytes, facts: dict[str, Any]) -> Record:
        return Record(key, "", file, key, facts)


class _Worker:
    def __init__(self, sleeper: Sleeper, worked: list[float]) -> None:
        self.sleeper, self.worked = sleeper, worked
        self.ping = self.prepare = SimpleNamespace(remote=lambda: asyncio.sleep(0))
        self.run = SimpleNamespace(remote=self._run)

    async def _run(self, job: Job, *_: object) -> Record:
        sleeps: list[float] = []
        with patch("time.sleep", sleeps.append):
            record = self.sleeper.run(job, Mock())
        self.worked += sleeps
        return await asyncio.sleep(sum(sleeps), record)


async def _in_this_thread(function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)


def simulated_busy_share(plans: Sequence[Plan], workers: int, pace: Pace) -> float:
    """Returns the share of their time that the workers are busy. The plans must have no search."""
    selector, worked = _SkippingSelector(), list[float]()
    loop, store = asyncio.SelectorEventLoop(selector), _NoStore()
    resources = WorkerResources("cpu", False, workers, 1, {"CPU": 1}, elastic=False)
    with patch("ray.get_runtime_context"):
        plain_class = Coordinator.__ray_actor_class__  # type: ignore[attr-defined]
        coordinator = plain_class(SimpleNamespace(store=store), resources, WorkersSpec())
    coordinator.worker_pool.spawn = lambda: _Worker(Sleeper(pace, store), worked)  # type: ignore[arg-type]
    call = loop.run_until_complete
    handle: Any = SimpleNamespace(
        start_runs=lambda runs, owner: call(coordinator.start_runs(runs, owner)),
        load=lambda owners, seconds: call(coordinator.load(owners, seconds)),
        results=lambda owner, timeout: call(coordinator.run_results(owner)),
        release=lambda owner: call(coordinator.release(owner)),
    )
    with patch.object(loop, "time", lambda: selector.now), patch("asyncio.to_thread", _in_this_thread):
        run_variants(handle, plans, workers)
    loop.close()
    return sum(worked) / selector.now / workers
