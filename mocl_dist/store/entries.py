"""The store: one file and one record for each key.

    KEY/ATTEMPT/weights.safetensors   written first
    KEY/ATTEMPT/record.json           written last, with the file's checksum and its own

`pyarrow.fs` cannot create a file only if it is absent. So every writer has a folder of its own, and all
readers take the oldest one that is intact.
"""

import json
import logging
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

from mocl_dist.errors import StorageError
from mocl_dist.migrations.stages import upgraded_facts
from mocl_dist.store.folder import LAG_SECONDS, Folder
from mocl_dist.store.keys import checksum, digest

log = logging.getLogger(__name__)

FORMAT = 1  # the version of a record's format
RECORD = "record.json"
USER_KNOWN = "user_known"  # marks the records of releases that tell the store which folders use it
SCORES, UNFINISHED = "scores", "unfinished"  # subfolders for entries that are not finished stages
RIVAL_SECONDS = 10  # a writer that leaves a file without a record for this long counts as dead
_KEY = re.compile(rf"({SCORES}/|{UNFINISHED}/)?[0-9a-f]{{32}}")


@dataclass(frozen=True)
class Record:
    key: str
    attempt: str
    file: str
    checksum: str
    facts: dict[str, Any]  # plain JSON; `runs/facts.py` has the type for each kind of entry


@dataclass(frozen=True)
class Store:
    folder: Folder

    def find(self, key: str, with_checksum: str | None = None) -> Record | None:
        found = self.load(key, with_checksum)
        return found[0] if found else None

    def load(self, key: str, with_checksum: str | None = None) -> tuple[Record, bytes] | None:
        """Returns the key's oldest intact record and its file.

        `with_checksum` picks one copy among several.
        """
        for attempt, recorded in self._attempts(key).items():
            text = self.folder.read(f"{key}/{attempt}/{RECORD}") if recorded else None
            if text is None:
                continue
            record = _parse(text)
            if record and (record.key, record.attempt) == (key, attempt):
                if with_checksum not in (None, record.checksum):
                    continue
                data = self.folder.read(_file_of(record))
                if data is not None and checksum(data) == record.checksum:
                    return replace(record, facts=upgraded_facts(record.facts, data)), data
            log.warning("%s/%s/%s fails its checksum, so it is not used", self.folder, key, attempt)
        return None

    def read(self, record: Record) -> bytes:
        """Reads a record's file.

        The record proves that the file was written, so if this host cannot see it yet, this waits for it.
        """
        for _ in _polls(LAG_SECONDS if self.folder.is_local else 0):
            if (data := self.folder.read(_file_of(record))) is not None:
                break
        # A StorageError stops the sweep, and does not count as a trial's failure.
        if data is None or checksum(data) != record.checksum:
            problem = (
                "was deleted, or is not shared with this host" if data is None else "changed while in use"
            )
            raise StorageError(f"{self.folder}/{record.key} {problem}; the same command will make it again")
        return data

    def put(self, key: str, file: str, data: bytes, facts: dict[str, Any]) -> Record:
        """Stores a file, and returns the record that readers will find, which may be another writer's.

        A writer claims the key by writing its file, and writes its record only while it sees no other claim.
        When two writers see each other's claims, the later one withdraws.
        """
        if earlier := self.find(key):
            return earlier
        own, withdrawn = self._write_file(key, file, data, facts), False
        for _ in _polls(RIVAL_SECONDS):
            others = {name: recorded for name, recorded in self._attempts(key).items() if name != own.attempt}
            if any(others.values()) and (winner := self.find(key)):
                self.remove(f"{key}/{own.attempt}")
                return winner
            rivals = [name for name, recorded in others.items() if not recorded]
            if not rivals and not withdrawn:
                return self._write_record(own)
            if rivals and rivals[0] < own.attempt:
                self.remove(f"{key}/{own.attempt}")
                withdrawn = True
        own = self._write_record(self._write_file(key, file, data, facts) if withdrawn else own)
        return self.find(key) or own

    def replace(self, key: str, file: str, data: bytes, facts: dict[str, Any]) -> None:
        older = self._attempts(key)
        self._write_record(self._write_file(key, file, data, facts))
        for attempt in older:
            self.remove(f"{key}/{attempt}")

    def remove(self, key: str) -> None:
        self.folder.remove(key)

    def stored(self, keys: Iterable[str]) -> set[str]:
        """Returns the keys that have a record. It does not check their files."""
        wanted = list(set(keys))
        with ThreadPoolExecutor() as threads:  # a bucket answers slowly
            attempts = threads.map(self._attempts, wanted)
        return {key for key, recorded in zip(wanted, attempts, strict=True) if any(recorded.values())}

    def usage(self) -> dict[str, tuple[int, float]]:
        """Returns each key's size in bytes, and the time when it was last written."""
        usage: dict[str, tuple[int, float]] = {}
        for path, file in self.folder.files().items():
            if _KEY.fullmatch(key := _key_of(path)):  # anything else is not ours to delete
                size, written = usage.get(key, (0, 0.0))
                usage[key] = (size + file.size, max(written, file.mtime.timestamp()))
        return usage

    def of_unknown_users(self) -> set[str]:
        """The keys that were written by a release that did not tell the store which folders use it."""
        records = (path for path in self.folder.files() if path.endswith(f"/{RECORD}"))
        return {_key_of(path) for path in records if not _is_user_known(self.folder.read(path) or b"")}

    def _write_file(self, key: str, file: str, data: bytes, facts: dict[str, Any]) -> Record:
        record = Record(key, f"{time.time_ns():020}-{secrets.token_hex(4)}", file, checksum(data), facts)
        self.folder.write(_file_of(record), data)
        return record

    def _write_record(self, record: Record) -> Record:
        fields = asdict(record)
        text = json.dumps({"format": FORMAT, USER_KNOWN: True, "digest": digest(fields), "record": fields})
        self.folder.write(f"{record.key}/{record.attempt}/{RECORD}", text.encode())
        return Record(**json.loads(text)["record"])  # the record as a reader would see it

    def _attempts(self, key: str) -> dict[str, bool]:
        """Lists the attempts to write a key, oldest first, and whether each has a record."""
        files = self.folder.files(key)
        attempts = sorted({path.partition("/")[0] for path in files if "/" in path})
        return {attempt: f"{attempt}/{RECORD}" in files for attempt in attempts}


def _file_of(record: Record) -> str:
    return f"{record.key}/{record.attempt}/{record.file}"


def _key_of(path: str) -> str:
    return "/".join(path.split("/")[:-2])


def _polls(seconds: float) -> Iterator[None]:
    """Yields at once, and then after ever longer pauses until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.01
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 1)
        yield


def _is_user_known(text: bytes) -> bool:
    try:
        return USER_KNOWN in json.loads(text)
    except (ValueError, TypeError):
        return False


def _parse(text: bytes) -> Record | None:
    try:
        stored = json.loads(text)
        record = Record(**stored["record"])
        return record if stored["digest"] == digest(record) else None
    except (ValueError, KeyError, TypeError):
        return None
