"""Workers that only sleep, behind the real coordinator, broker and store. Nothing here imports PyTorch."""

import math
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.data.rows import TaskInfo
from mocl_dist.learning.config import Epoch, TrainConfig
from mocl_dist.pool.context import SharedFile, WorkerContext
from mocl_dist.pool.handle import CoordinatorHandle, coordinating
from mocl_dist.pool.hardware import WorkerResources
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
                self._work(self.pace.score_seconds.get(job.test, 0))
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
            self._work(seconds)
            epochs.append(Epoch(1, quality * min(number / best, 1), seconds, number == last))
            watcher.report(epochs)
        facts = simulated_facts(config, epochs, quality).stored() | {"pid": os.getpid()}
        return self.store.put(job.key, "weights.safetensors", job.key.encode(), facts)

    def _work(self, seconds: float) -> None:
        if seconds:
            time.sleep(seconds)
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
def simulated_pool(out: Path, workers: int, pace: Pace, **settings: Any) -> Iterator[CoordinatorHandle]:
    folder = Folder.at(out)
    folder.write("shared", b"shared")
    setup = RunnerSetup(ModelId("none", None, "", "t5", 8, "fp32", None))
    context = WorkerContext(
        setup, Store(folder.child("stages")), SharedFile(folder, "shared", "shared"), {}, pace
    )
    resources = WorkerResources("cpu", False, workers, 1, {"CPU": 0.01}, elastic=False)
    with coordinating(context, resources, WorkersSpec(**settings)) as handle:
        yield handle
