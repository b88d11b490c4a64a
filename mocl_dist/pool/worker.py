"""A long-lived actor that does one job at a time on one device."""

import logging
import socket
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any

import ray

from mocl_dist.data.rows import Rows, SplitId
from mocl_dist.errors import AbandonedError, CrashedError, InputError, WorkError, brief
from mocl_dist.learning.config import Epoch
from mocl_dist.learning.steps import Step
from mocl_dist.pool.context import WorkerContext, require_shared
from mocl_dist.pool.executor import Position
from mocl_dist.runs.jobs import Job, StageJob
from mocl_dist.store import Record

CRASHES = "crashes"  # the subfolder of the sweep's folder that holds tracebacks


@ray.remote
class Worker:
    def __init__(self, context: WorkerContext, coordinator: Any) -> None:
        self.context, self.coordinator = context, coordinator
        self.host = socket.gethostname()
        self.variant = 0  # whose rows the running job reads
        logger = logging.getLogger("mocl_dist")
        logger.setLevel(logging.INFO)
        logger.addHandler(
            Forwarder(lambda level, text: coordinator.note.remote(level, f"{self.host}: {text}"))
        )

    def prepare(self) -> None:
        require_shared(self.context.shared_file)
        fetch: Any = cache(ray.get)  # the arrays stay in the node's shared memory

        def find_rows(split: SplitId) -> Rows:
            task, digest = split
            return fetch(self.context.rows[self.variant][task])[digest]

        with self._keeping_traceback("a worker could not start", f"start-on-{self.host}"):
            self.runner = self.context.open_runner(
                self.context.setup,
                self.context.store,
                find_rows,
            )

    def ping(self) -> None:
        pass

    def run(self, job: Job, variant: int, step_seconds: float) -> Record:
        self.variant = variant
        with self._keeping_traceback("crashed", job.key.replace("/", "-")):
            return self.runner.run(job, _RemoteWatcher(self.coordinator, job, step_seconds))

    @contextmanager
    def _keeping_traceback(self, what: str, name: str) -> Iterator[None]:
        """Saves an unexpected error's traceback in the sweep's folder, since a node's logs go with it."""
        try:
            yield
        except (AbandonedError, InputError, WorkError):
            raise
        except Exception as error:
            folder = self.context.shared_file.folder.child(CRASHES)
            folder.write(f"{name}.txt", f"On {self.host}:\n{traceback.format_exc()}".encode(errors="replace"))
            raise CrashedError(f"{what}: {brief(error)}; the traceback is in {folder}/{name}.txt") from None


class _RemoteWatcher:
    """Reports to the coordinator without waiting for its answers, unless it is a whole epoch behind."""

    def __init__(self, coordinator: Any, job: Job, step_seconds: float) -> None:
        self.coordinator, self.key, self.step_seconds = coordinator, job.key, step_seconds
        self.stepped_at = time.monotonic()
        self.last_report: Any = None
        # Only stages are ever pruned. The one call is answered when that happens, so nothing polls.
        self.unwanted: Future[None] = (
            coordinator.until_unwanted.remote(job.key).future() if isinstance(job, StageJob) else Future()
        )

    def check(self) -> None:
        if self.unwanted.done():
            raise AbandonedError

    def step(self, step: Step) -> None:
        if time.monotonic() - self.stepped_at >= self.step_seconds:
            self.coordinator.hear_step.remote(self.key, Position.at(step))
            self.stepped_at = time.monotonic()

    def report(self, epochs: Sequence[Epoch]) -> None:
        if self.last_report is not None:
            ray.get(self.last_report)
        self.last_report = self.coordinator.hear_epochs.remote(self.key, epochs)
        self.check()


class Forwarder(logging.Handler):
    """Sends an actor's log to the driver. Ray's own forwarding would bring every library's output too."""

    def __init__(self, send: Callable[[int, str], object]) -> None:
        super().__init__()
        self.send = send

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.levelno, record.getMessage())
