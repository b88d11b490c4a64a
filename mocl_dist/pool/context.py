"""What it takes to do jobs, on a worker or in this process."""

import logging
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from mocl_dist.backbones.execution.nvidia import cuda_problem
from mocl_dist.data.rows import Rows, SplitId
from mocl_dist.errors import InputError, WorkError
from mocl_dist.runs.jobs import Job, RunnerSetup, Watcher
from mocl_dist.store import Folder, Record, Store
from mocl_dist.store.folder import LAG_SECONDS

log = logging.getLogger(__name__)


class SharedFile(NamedTuple):
    """A file that the driver wrote. A node that can read its text sees the same storage."""

    folder: Folder
    name: str
    text: str


class Runner(Protocol):
    def run(self, job: Job, watcher: Watcher) -> Record: ...


def require_shared(shared_file: SharedFile) -> None:
    """Raises an error unless this node sees the driver's folder and can write there."""
    folder, name, text = shared_file
    for waited in range(round(LAG_SECONDS) + 1):
        if text.encode() in (folder.read(name) or b""):
            break
        if waited == 5:
            log.warning(
                "cannot see %s yet; a network filesystem may take %d s to show it", folder, LAG_SECONDS
            )
        time.sleep(1)
    else:
        raise WorkError(
            f"the worker on {socket.gethostname()} cannot see {folder}; --out must be a folder that all "
            "nodes share, or an s3:// or gs:// URI"
        )
    probe = f".probe-{secrets.token_hex(4)}"
    folder.write(probe, b"")  # otherwise a read-only mount would show only after a whole stage
    folder.remove(probe)


def require_device(device: str) -> None:
    if device == "cuda" and (problem := cuda_problem()):
        raise InputError(f"workers.device: {problem}. To train on the CPU instead, set workers.device=cpu")


def open_job_runner(setup: RunnerSetup, store: Store, find_rows: Callable[[SplitId], Rows]) -> Runner:
    require_device(setup.device)
    from mocl_dist.runs.runner import JobRunner

    return JobRunner(setup, store, find_rows)


@dataclass(frozen=True)
class WorkerContext:
    """What every worker is told when it starts, even one that joins late."""

    setup: RunnerSetup
    store: Store
    shared_file: SharedFile
    # By variant and task, a reference to its {digest: Rows} in Ray's object store. Two variants may share a
    # digest and still number their classes differently.
    rows: list[dict[str, Any]]
    open_runner: Callable[[RunnerSetup, Store, Callable[[SplitId], Rows]], Runner] = open_job_runner
