"""`driver.json`: who is running a sweep, and how far it is. It keeps a second driver out."""

import json
import logging
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

import psutil

from mocl_dist.driver.background import repeating
from mocl_dist.driver.output.earlier import settle_move
from mocl_dist.errors import InputError, StorageError, WorkError
from mocl_dist.store import Folder

log = logging.getLogger(__name__)

LEASE = "driver.json"
BEAT_SECONDS = 5
SILENCE_SECONDS = 30  # a driver on another host counts as dead after this long without a heartbeat
State = Literal["running", "interrupted", "failed", "finished"]


def _process_space() -> str:
    """Identifies the host and the PID namespace.

    Containers can share a host's name and still not see each other's processes.
    """
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


@dataclass(frozen=True)
class Heartbeat:
    token: str
    host: str
    process_space: str
    pid: int
    process_started: float
    state: State
    progress: str
    written: float
    format: int = 1

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        try:
            fields = json.loads(folder.read(LEASE) or b"")
            return cls(**{name: fields[name] for name in cls.__dataclass_fields__})
        except (ValueError, KeyError, TypeError):
            return None

    @property
    def is_here(self) -> bool:
        return self.process_space == _process_space()

    @property
    def seems_alive(self) -> bool:
        if self.state != "running":
            return False
        if not self.is_here:
            return time.time() - self.written < SILENCE_SECONDS
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.process_started) < 2 and process.status() != "zombie"
        except psutil.Error:
            return False


@dataclass
class Lease:
    folder: Folder
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    state: State = "running"
    progress: str = "starting"
    taken_by: str | None = None  # the host of another driver, which thought this one dead and took over

    def write(self) -> None:
        me = psutil.Process()
        process = (socket.gethostname(), _process_space(), me.pid, me.create_time())
        beat = Heartbeat(self.token, *process, self.state, self.progress, time.time())
        self.folder.write(LEASE, json.dumps(asdict(beat)).encode())

    def renew(self) -> None:
        other = Heartbeat.read(self.folder)
        if other and other.token != self.token:
            self.taken_by = other.host
        self.require_held()
        self.write()

    def take(self) -> None:
        try:
            self.write()
        except StorageError:  # a half-made copy of earlier results may be what fills the disk
            settle_move(self.folder)
            self.write()

    def release(self) -> None:
        try:
            self.renew()
        except StorageError:
            # Left as "running", it would keep out `gc` and the next sweep for as long as this process lives.
            if (beat := Heartbeat.read(self.folder)) and beat.token == self.token:
                self.folder.remove(LEASE)

    def require_held(self) -> None:
        if self.taken_by:
            raise WorkError(f"{self.folder}: a driver on {self.taken_by} has taken over this sweep")


@contextmanager
def holding(folder: Folder) -> Iterator[Lease]:
    lease = Lease(folder)
    try:
        _wait_for_vacancy(folder)
        lease.take()
    except StorageError as error:
        raise InputError(f"--out: {error}") from None
    time.sleep(0.25)  # if two drivers start together, the later write wins
    if (other := Heartbeat.read(folder)) and other.token != lease.token:
        raise _refusal(folder, other)
    try:
        with repeating(lease.renew, BEAT_SECONDS):
            yield lease
    except BaseException as error:
        lease.state = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        raise
    finally:
        with suppress(WorkError):
            lease.release()


def _wait_for_vacancy(folder: Folder) -> None:
    other = Heartbeat.read(folder)
    if other is None or not other.seems_alive:
        return
    if other.is_here:
        raise _refusal(folder, other)
    log.info("waiting up to %d s to see whether the driver on %s is alive", SILENCE_SECONDS, other.host)
    deadline = time.monotonic() + SILENCE_SECONDS  # its clock may be ahead of ours
    while other.seems_alive and time.monotonic() < deadline:
        time.sleep(1)
        latest = Heartbeat.read(folder)
        if latest is None or latest.state != "running":
            return
        if latest != other:
            raise _refusal(folder, latest)


def _refusal(folder: Folder, other: Heartbeat) -> InputError:
    return InputError(
        f"{folder}: this sweep is already running (process {other.pid} on {other.host}); "
        "wait for it, stop it, or give this one another name with name=..."
    )
