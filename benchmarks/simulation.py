"""Workers that only sleep, behind the real coordinator, broker and store. Nothing here imports PyTorch."""

import math
import os
import random
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import ray

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.data.rows import TaskInfo
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.driver.steps.schedule import Schedule
from mocl_dist.learning.config import Epoch, TrainConfig
from mocl_dist.learning.steps import Step
from mocl_dist.pool.context import SharedFile, WorkerContext
from mocl_dist.pool.executor import Owner
from mocl_dist.pool.handle import CoordinatorHandle, coordinating
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.pool.in_process import InProcess
from mocl_dist.pool.worker import Worker
from mocl_dist.results.building import SweepResults
from mocl_dist.runs.facts import StageFacts
from mocl_dist.runs.jobs import Job, KnownJob, RoutedJob, RunnerSetup, StageJob, Watcher
from mocl_dist.runs.plan import Plan, TaskDigests
from mocl_dist.spec import SweepSpec
from mocl_dist.spec.checks import validate
from mocl_dist.spec.workers import WorkersSpec
from mocl_dist.store import Folder, Record, Store

WORK_LOG = "worked.txt"  # in the store


@dataclass(frozen=True)
class Pace:
    """How long jobs take, by task. A task that is not named takes no time."""

    epoch_seconds: Mapping[str, float] = field(default_factory=dict)
    score_seconds: Mapping[str, float] = field(default_factory=dict)  # of a pass over the test rows
    best_epochs: range | None = None  # each stage peaks at one of these, or else at its last
    step_seconds: float = math.inf  # how often an epoch turns to its watcher, as it does between batches

    def __call__(self, setup: RunnerSetup, store: Store, find_rows: object) -> "Sleeper":
        return Sleeper(self, store)


@dataclass(frozen=True)
class Sleeper:
    pace: Pace
    store: Store

    def run(self, job: Job, watcher: Watcher) -> Record:
        facts: dict[str, Any]
        if not isinstance(job, StageJob):
            if isinstance(job, KnownJob) or (isinstance(job, RoutedJob) and not job.reuses_known):
                time.sleep(seconds := self.pace.score_seconds.get(job.test, 0))
                self._log(seconds)
            facts = {"scores": {"accuracy": 0.5}, "weights": None, "routes": [], "rows": 1, "seconds": 0}
            return self.store.put(job.key, "predictions.parquet", b"", facts)
        config, epochs = job.spec.config, list[Epoch]()
        quality = 1 / (1 + math.log10(config.lr / 0.02) ** 2)  # something for the search to find
        best = random.Random(job.key).choice(self.pace.best_epochs or [config.epochs])
        last, seconds = (
            min(best + config.patience, config.epochs),
            self.pace.epoch_seconds.get(config.task.name, 0),
        )
        for number in range(1, last + 1):
            steps = max(1, round(seconds / self.pace.step_seconds))
            for step in range(1, steps + 1):
                watcher.check()
                time.sleep(seconds / steps)
                watcher.step(Step(epochs, step, steps, loss_sum=step, rows=step))
            self._log(seconds)
            epochs.append(Epoch(1, quality * min(number / best, 1), seconds, number == last))
            watcher.report(epochs)
        facts = simulated_facts(config, epochs, quality).stored() | {"pid": os.getpid()}
        return self.store.put(job.key, "weights.safetensors", job.key.encode(), facts)

    def _log(self, seconds: float) -> None:
        if seconds:
            self.store.folder.append(WORK_LOG, f"{seconds}\n".encode())


def simulated_facts(config: TrainConfig, epochs: list[Epoch], validation: float) -> StageFacts:
    """The record of a stage that nothing trained."""
    return StageFacts(
        epochs=epochs,
        seconds=sum(epoch.seconds for epoch in epochs),
        config=config,
        parent=None,
        validation=validation,
        best_epoch=len(epochs),
        module_weight=None,
        parameters=1,
        sizes={"module": 1},
        engine="torch",
        device="cpu",
        memory_setting="resident",
        peak_memory_bytes=0,
    )


def seconds_worked(out: Path) -> float:
    """So far, by all workers. What they spend on the store and on the coordinator is not work."""
    return sum(map(float, (Folder.at(out).child("stages").read(WORK_LOG) or b"").split()))


def simulated_plan(
    orders: Sequence[str], seeds: int, methods: Sequence[str], epochs: int = 10, **fields: Any
) -> Plan:
    """Each letter of an order is a task."""
    names = sorted(set("".join(orders)))
    fields |= {"name": "simulated", "tasks": {name: {} for name in names}, "orders": list(map(list, orders))}
    fields |= {"seeds": list(range(seeds)), "methods": list(methods), "params": {"epochs": epochs}}
    return plan_of(validate(fields))


def plan_of(spec: SweepSpec) -> Plan:
    rows = dict.fromkeys([*spec.seeds, *(spec.search.seeds if spec.search else ())], "rows")
    return Plan(
        spec,
        "model",
        {name: TaskDigests(TaskInfo(name, (), (), (), "accuracy"), rows, rows, name) for name in spec.tasks},
    )


@contextmanager
def simulated_pool(
    out: Path, workers: int, pace: Pace, processes: int | None = None, **settings: Any
) -> Iterator[CoordinatorHandle]:
    """With `processes`, the workers are threads of so many actors, and hundreds fit on a small machine."""
    folder = Folder.at(out)
    folder.write("shared", b"shared")
    setup = RunnerSetup(ModelId("none", None, "", "t5", 8, "fp32", None))
    context = WorkerContext(
        setup, Store(folder.child("stages")), SharedFile(folder, "shared", "shared"), [], pace
    )
    resources = WorkerResources("cpu", False, workers, 1, {"CPU": 0.01}, elastic=False)

    def host_workers(coordinator: Any, handle: Any) -> None:
        options = Worker.options(num_cpus=0, max_concurrency=workers)  # type: ignore[attr-defined]
        hosts = cycle([options.remote(context, handle) for _ in range(processes or 0)])
        coordinator.worker_pool.spawn = lambda: _Hosted(next(hosts))

    with coordinating(context, resources, WorkersSpec(**settings)) as handle:
        if processes:
            ray.get(handle.coordinator.__ray_call__.remote(host_workers, handle.coordinator))
        yield handle


class _Hosted:
    """One of the workers that an actor hosts."""

    def __init__(self, host: Any) -> None:
        self.ping, self.prepare, self.run = host.ping, host.prepare, host.run


def run_variants(
    executor: InProcess | CoordinatorHandle, plans: Sequence[Plan], workers: int
) -> dict[int, SweepResults]:
    """Runs plans as a sweep's variants. Returns their results by number, in the order in which they ended."""
    ended: dict[int, SweepResults] = {}

    def begin(owner: Owner) -> SweepRunner:
        return SweepRunner(plans[owner.number], Folder.at(scratch).child(str(owner.number)), workers, owner)

    def end(runner: SweepRunner, results: SweepResults) -> None:
        results.tables()
        ended[runner.owner.number] = results

    with tempfile.TemporaryDirectory() as scratch:
        Schedule(plans, workers, begin, end).run(executor)
    return ended
