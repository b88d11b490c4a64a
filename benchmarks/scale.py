"""How busy the broker and Tune keep many workers, and what many stages cost the driver.

    python -m benchmarks.scale busy [--workers N] [KEY=VALUE ...]     mtl5_t5, with these overrides
    python -m benchmarks.scale costs

The workers only sleep, on the embedded Ray.
"""

import argparse
import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import ray

from benchmarks.simulation import Pace, plan_of, seconds_worked, simulated_plan, simulated_pool
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.pool.connection import connected
from mocl_dist.pool.handle import CoordinatorHandle
from mocl_dist.runs.plan import Plan
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder

ROWS_A_SECOND = 8000  # far faster than a GPU, which overstates every delay of the scheduling
WARM_UP_SECONDS = 0.3


@contextmanager
def started_pool(workers: int, pace: Pace) -> Iterator[tuple[CoordinatorHandle, Path]]:
    """Starting the workers is not what is measured."""
    pace = replace(pace, epoch_seconds={**pace.epoch_seconds, "w": WARM_UP_SECONDS})
    with (
        tempfile.TemporaryDirectory() as out,
        simulated_pool(Path(out), workers, pace, idle_seconds=3600) as handle,
    ):
        while handle.progress().workers < workers:
            plan = simulated_plan(["w"], 2 * workers, ["per_task"], epochs=3)
            sweep(handle, replace(plan, model=secrets.token_hex()), workers)
        yield handle, Path(out)


def sweep(handle: CoordinatorHandle, plan: Plan, workers: int) -> tuple[int, float]:
    """Stages trained, and seconds until the tables are built."""
    with tempfile.TemporaryDirectory() as scratch:
        before, started = handle.progress(), time.perf_counter()
        runner = SweepRunner(plan, Folder.at(scratch).child("sweep"), Path(scratch), workers)
        runner.run(handle)
        runner.results(handle).tables()
        return handle.progress().trained - before.trained, time.perf_counter() - started


def busy_share(workers: int, overrides: Sequence[str]) -> None:
    published = load_sweep("mtl5_t5").published
    assert published
    pace = Pace(
        epoch_seconds={task: rows["train"] / ROWS_A_SECOND for task, rows in published.rows.items()},
        score_seconds={task: rows["test"] / ROWS_A_SECOND for task, rows in published.rows.items()},
        best_epochs=range(3, 13),
    )
    with started_pool(workers, pace) as (handle, out):
        before = seconds_worked(out)
        stages, seconds = sweep(handle, plan_of(load_sweep("mtl5_t5", overrides)), workers)
        share = (seconds_worked(out) - before) / seconds / workers
    print(f"{stages} stages in {seconds:.0f} s, {workers} workers {share:.1%} busy")


def driver_costs(workers: int = 4) -> None:
    def cpu_seconds(handle: CoordinatorHandle) -> float:
        pid = ray.get(handle.coordinator.__ray_call__.remote(lambda _: os.getpid()))
        return sum(sum(psutil.Process(each).cpu_times()[:2]) for each in (os.getpid(), pid))

    for stages in (500, 5000):
        with started_pool(workers, Pace()) as (handle, _):
            before = cpu_seconds(handle)
            plan = simulated_plan(["abcde"], stages // 5, ["progprompt"], epochs=1)
            trained, _ = sweep(handle, plan, workers)
            print(f"{trained} stages: {cpu_seconds(handle) - before:.1f} CPU s in driver and coordinator")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["busy", "costs"])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--workers", type=int, default=8)
    arguments = parser.parse_intermixed_args()
    with connected():
        if arguments.part == "busy":
            busy_share(arguments.workers, arguments.overrides)
        else:
            driver_costs()


if __name__ == "__main__":
    main()
