"""Optuna's journal. It is kept in memory, and each save stores only what is new.

On a disk, the new entries are appended to `optuna.log`. A bucket cannot append, so there they go into a part
of their own. The parts are merged into `optuna.log` when they outgrow it, and when the sweep ends.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend

from mocl_dist.errors import InputError
from mocl_dist.results.files import JOURNAL, JOURNAL_PARTS
from mocl_dist.store import Folder

# Every appended entry but a save's last begins with this field, which Optuna ignores. So a save that was cut
# off can be dropped whole, and no trial resumes with half of its parameters.
CONTINUED = b'{"continued":true,'


class _Entries(BaseJournalBackend):
    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.lines[log_number_from:])

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += (json.dumps(each, separators=(",", ":")).encode() + b"\n" for each in logs)


class Journal:
    def __init__(self, folder: Folder) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.folder = folder
        self._lines = _whole_saves(folder.read(JOURNAL) or b"")
        self._saved_lines = self._file_bytes = self._part_bytes = 0
        self._mark_merged(b"".join(self._lines))
        while part := folder.read(self._next_part):
            self._lines += part.splitlines(keepends=True)
            self._mark_part(part)
        try:
            self.storage = JournalStorage(_Entries(self._lines))
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder}/{JOURNAL} is damaged; delete it, and the search replays its trials from the store"
            ) from None

    def save(self) -> None:
        *others, last = self._lines[self._saved_lines :]
        if not self.folder.is_local and self._part_bytes < self._file_bytes:
            self.folder.write(self._next_part, part := b"".join([*others, last]))
            self._mark_part(part)
            return
        new = b"".join([*(CONTINUED + line[1:] for line in others), last])
        appends = self.folder.is_local and not self._part_bytes  # a copy from a bucket may have parts
        if appends and self.folder.extend(JOURNAL, self._file_bytes, new):
            self._saved_lines, self._file_bytes = len(self._lines), self._file_bytes + len(new)
        else:
            self._rewrite()

    def merge_parts(self) -> None:
        """Leaves all that was saved in the one file, where Optuna's dashboard looks for it."""
        if self._part_bytes:
            self._rewrite()

    def _rewrite(self) -> None:
        self.folder.write(JOURNAL, whole := b"".join(self._lines))
        self._mark_merged(whole)
        self.folder.remove(JOURNAL_PARTS)

    @property
    def _next_part(self) -> str:
        """A part is named after all that precedes it, so one that another journal left is never read."""
        return f"{JOURNAL_PARTS}/{self._saved_hash.hexdigest()[:32]}"

    def _mark_merged(self, whole: bytes) -> None:
        self._saved_lines, self._file_bytes, self._part_bytes = len(self._lines), len(whole), 0
        self._saved_hash = hashlib.sha256(whole)

    def _mark_part(self, part: bytes) -> None:
        self._saved_lines, self._part_bytes = len(self._lines), self._part_bytes + len(part)
        self._saved_hash.update(part)


def _whole_saves(data: bytes) -> list[bytes]:
    """Splits the file into its entries, without those of a last save that was cut off."""
    lines = data[: data.rfind(b"\n") + 1].splitlines(keepends=True)
    while lines and lines[-1].startswith(CONTINUED):
        lines.pop()
    return lines
