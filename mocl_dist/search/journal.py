"""Optuna's journal. A bucket cannot append or lock, so it is kept on the driver's disk and then copied."""

from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

from mocl_dist.errors import InputError
from mocl_dist.results.files import JOURNAL
from mocl_dist.store import Folder


class Journal:
    def __init__(self, folder: Folder, scratch: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.folder, self.path = folder, scratch / JOURNAL
        saved = folder.read(JOURNAL) or b""
        self.path.write_bytes(saved[: saved.rfind(b"\n") + 1])  # whole entries only
        try:
            self.storage = JournalStorage(
                JournalFileBackend(str(self.path), JournalFileOpenLock(str(self.path)))
            )
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder}/{JOURNAL} is damaged; delete it, and the search replays its trials from the store"
            ) from None

    def save(self) -> None:
        self.folder.write(JOURNAL, self.path.read_bytes())
