"""How busy the broker and Tune keep many workers, and what those cost the coordinator.

    python -m benchmarks.scale busy [--workers N] [KEY=VALUE ...]     mtl5_t5, with these overrides
    python -m benchmarks.scale coordinator [--workers N]
    python -m benchmarks.scale costs

The workers only sleep, on the embedded Ray. They are threads of a few actors, so that many fit here.
"""

import argparse
import math
import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil
import ray

from benchmarks.simulated_time import simulated_busy_share
from benchmarks.simulation import Pace, plan_of, run_variants, seconds_worked, simulated_plan, simulated_pool
from mocl_dist.driver.background import repeating
from mocl_dist.pool.connection import connected
from mocl_dist.pool.executor import Owner
from mocl_dist.pool.handle import CoordinatorHandle
from mocl_dist.runs.plan import Plan
from mocl_dist.spec import load_variants

ROWS_A_SECOND = 8000  # far faster than a GPU, which overstates every delay of the scheduling
WARM_UP_SECONDS = 1
WORKERS_PER_PROCESS = 64


@dataclass(frozen=True)
class Reading:
    seconds: float
    stages: int
    worked: float  # the seconds of all workers
    driver: float  # CPU seconds
    coordinator: float

    @classmethod
    def take(cls, handle: CoordinatorHandle, out: Path) -> Self:
        pid = ray.get(handle.coordinator.__ray_call__.remote(lambda _: os.getpid()))
        driver, coordinator = (sum(psutil.Process(each).cpu_times()[:2]) for each in (os.getpid(), pid))
        return cls(time.perf_counter(), handle.progress().trained, seconds_worked(out), driver, coordinator)

    def since(self, earlier: Self) -> Self:
        return replace(self, **{name: value - getattr(earlier, name) for name, value in vars(self).items()})


@contextmanager
def started_pool(workers: int, pace: Pace) -> Iterator[tuple[CoordinatorHandle, Path]]:
    """Starting the workers is not what is measured."""
    pace = replace(pace, epoch_seconds={**pace.epoch_seconds, "w": WARM_UP_SECONDS})
    processes = math.ceil(workers / WORKERS_PER_PROCESS)
    with (
        tempfile.TemporaryDirectory() as out,
        simulated_pool(Path(out), workers, pace, processes, idle_seconds=3600) as handle,
    ):
        while handle.progress().workers < workers:
            plan = simulated_plan(["w"], workers, ["per_task"], epochs=1)
            handle.start_runs(replace(plan, model=secrets.token_hex()).given_runs(), Owner(-1))
            handle.finish_runs()
            handle.release(Owner(-1))
        yield handle, Path(out)


def measure(plans: Sequence[Plan], workers: int, pace: Pace) -> None:
    """Measures from the first job until the tables are built, while asking for progress as a driver does."""
    with started_pool(workers, pace) as (handle, out), repeating(handle.progress, 1):
        before = Reading.take(handle, out)
        run_variants(handle, plans, workers)
        used = Reading.take(handle, out).since(before)
    print(
        f"{used.stages} stages in {used.seconds:.0f} s, {workers} workers "
        f"{used.worked / used.seconds / workers:.1%} busy; CPU: {used.driver:.1f} s in the driver and "
        f"{used.coordinator:.1f} s in the coordinator ({used.coordinator / used.seconds:.0%} of a core)"
    )


def busy_share(workers: int, overrides: Sequence[str], simulated_time: bool) -> None:
    specs = [variant.spec for variant in load_variants("mtl5_t5", overrides, None)]
    assert specs[0].published
    rows = specs[0].published.rows
    pace = Pace(
        epoch_seconds={task: each["train"] / ROWS_A_SECOND for task, each in rows.items()},
        score_seconds={task: each["test"] / ROWS_A_SECOND for task, each in rows.items()},
        best_epochs=range(3, 13),
    )
    plans = list(map(plan_of, specs))
    if not simulated_time:
        measure(plans, workers, pace)
    elif any(spec.search for spec in specs):
        raise SystemExit("Ray Tune cannot run in simulated time; add search=null")
    else:
        print(f"{workers} workers {simulated_busy_share(plans, workers, pace):.1%} busy")


def coordinator_load(workers: int) -> None:
    """Each worker gets one stage of 6 epochs of 10 seconds, and a score that takes 2."""
    pace = Pace({"a": 10}, {"a": 2}, step_seconds=0.25)
    plan = simulated_plan(["a"], workers, ["progprompt"], epochs=6)
    measure([plan], workers, pace)


def job_costs(workers: int = 4) -> None:
    for stages in (500, 5000):
        measure([simulated_plan(["abcde"], stages // 5, ["progprompt"], epochs=1)], workers, Pace())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["busy", "coordinator", "costs"])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--workers", type=int, help="by default 8 for busy, and 256 for coordinator")
    parser.add_argument("--simulated-time", action="store_true", help="for busy: only the jobs take time")
    arguments = parser.parse_intermixed_args()
    with nullcontext() if arguments.simulated_time else connected():
        if arguments.part == "busy":
            busy_share(arguments.workers or 8, arguments.overrides, arguments.simulated_time)
        elif arguments.part == "coordinator":
            coordinator_load(arguments.workers or 256)
        else:
            job_costs()


if __name__ == "__main__":
    main()
