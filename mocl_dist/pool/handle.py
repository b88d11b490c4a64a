"""The driver's handle on the coordinator."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import (
    GetTimeoutError,
    LocalRayletDiedError,
    NodeDiedError,
    OutOfMemoryError,
    RayActorError,
)
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mocl_dist.data.prepare import PreparedTask
from mocl_dist.errors import WorkError, brief
from mocl_dist.pool.context import WorkerContext
from mocl_dist.pool.coordinator import Coordinator
from mocl_dist.pool.executor import SOLE_OWNER, Load, Owner, Progress
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.runs.run import Run, RunResult
from mocl_dist.spec.workers import WorkersSpec

# Short of memory, Ray kills actors of any size: the coordinator and Tune's too.
LOSSES = (RayActorError, OutOfMemoryError, NodeDiedError, LocalRayletDiedError)


@dataclass
class CoordinatorHandle:
    """The Executor of a sweep on Ray."""

    actor: Any
    name: str  # Tune's trials find the coordinator by this name
    is_closed: bool = False

    @property
    def coordinator(self) -> Any:
        # A background thread may outlast the connection, and its call would then start a new Ray.
        if self.is_closed:
            raise WorkError("the sweep's coordinator has been stopped")
        return self.actor

    def start_runs(self, runs: Sequence[Run], owner: Owner = SOLE_OWNER) -> None:
        _answer(self.coordinator.start_runs.remote(runs, owner))

    def finish_runs(self) -> None:
        if error := _answer(self.coordinator.finish_runs.remote()):
            raise error

    def load(self, owners: Sequence[Owner], seconds: float) -> Load:
        return _answer(self.coordinator.load.remote(owners, seconds))

    def results(
        self, owner: Owner = SOLE_OWNER, timeout: float | None = None
    ) -> tuple[list[RunResult], set[str]]:
        return _answer(self.coordinator.run_results.remote(owner), timeout)

    def release(self, owner: Owner) -> None:
        self.coordinator.release.remote(owner)

    def progress(self) -> Progress:
        return _answer(self.coordinator.progress.remote())

    def halt(self, error: Exception) -> None:
        self.coordinator.halt.remote(error)


def _answer(call: Any, timeout: float | None = None) -> Any:
    try:
        return ray.get(call, timeout=timeout)
    except GetTimeoutError:
        raise WorkError(f"the sweep's coordinator did not answer within {timeout} s") from None
    except LOSSES as error:
        raise _lost(error) from None


def _lost(error: BaseException) -> WorkError:
    return WorkError(f"a process beside the driver was lost, and the same command resumes: {brief(error)}")


def share_rows(variants: Sequence[Mapping[str, PreparedTask]]) -> list[dict[str, Any]]:
    """Puts the rows into Ray's object store, as one object for each task, however many variants have it.

    A task's splits share their tokens, which are then stored only once.
    """
    tasks = {id(task): task for variant in variants for task in variant.values()}
    shared = {key: ray.put({rows.digest: rows for rows in task.splits}) for key, task in tasks.items()}
    return [{name: shared[id(task)] for name, task in variant.items()} for variant in variants]


@contextmanager
def coordinating(
    context: WorkerContext, resources: WorkerResources, spec: WorkersSpec
) -> Iterator[CoordinatorHandle]:
    """Starts the coordinator on the driver's node.

    It owns the workers, so they end when it or the driver does.
    """
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    name = f"mocl-{secrets.token_hex(6)}"
    options = {"name": name, "scheduling_strategy": here, "num_cpus": 0, "max_concurrency": 10_000}
    coordinator = Coordinator.options(**options).remote(context, resources, spec)  # type: ignore[attr-defined]
    handle = CoordinatorHandle(coordinator, name)
    try:
        yield handle
    except LOSSES as error:  # raised by Tune's calls
        raise _lost(error) from None
    except RuntimeError as error:
        if isinstance(error.__cause__, LOSSES):  # Tune wraps the errors that it does not expect
            raise _lost(error.__cause__) from None
        raise
    finally:
        handle.is_closed = True
        ray.kill(coordinator)
