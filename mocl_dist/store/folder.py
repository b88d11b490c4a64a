"""A folder on a disk or in a bucket: whole-file writes, bounded retries, and no secrets in messages."""

import os
import posixpath
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
from pyarrow import fs

from mocl_dist.errors import InputError, StorageError

RETRY_DELAYS = (0.5, 1, 2, 4, 8)
LAG_SECONDS = 75  # NFS remembers for up to a minute that a file was absent
_HOPELESS = (PermissionError, NotADirectoryError, FileExistsError)
T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Folder:
    root: str  # an absolute path, or a URI that may hold credentials
    parts: tuple[str, ...] = ()

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        text = os.fspath(location)
        folder = cls(text if "://" in text else str(Path(text).expanduser().resolve()))
        try:
            _open(folder.root)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{folder}: not a usable location: {folder._redact(error)}") from None
        return folder

    def child(self, *names: str) -> "Folder":
        return Folder(self.root, (*self.parts, *names))

    @property
    def parent(self) -> "Folder":
        """The folder above this one. A disk's root, or a bucket, is its own parent."""
        if self.parts:
            return Folder(self.root, self.parts[:-1])
        if "://" not in self.root:
            return Folder(str(Path(self.root).parent))
        path, mark, options = self.root.partition("?")
        return Folder(re.sub(r"(?<!/)/[^/@]+/*$", "", path) + mark + options)

    @property
    def parents(self) -> Iterator["Folder"]:
        """The folders above this one, nearest first."""
        folder = self
        while folder.parent != folder:
            folder = folder.parent
            yield folder

    @property
    def is_local(self) -> bool:
        return isinstance(_open(self.root)[0], fs.LocalFileSystem)

    @property
    def local_path(self) -> Path | None:
        """Its path if it is on a disk, and None if it is in a bucket."""
        return Path(_open(self.root)[1], *self.parts) if self.is_local else None

    def __str__(self) -> str:
        return "/".join([without_credentials(self.root).rstrip("/"), *self.parts])

    __repr__ = __str__

    def has(self, name: str) -> bool:
        """Whether it holds a file or a folder of this name."""
        found = self._attempt("find", name, lambda system, path: system.get_file_info(path))
        return found.type != fs.FileType.NotFound

    def read(self, name: str) -> bytes | None:
        def read(system: fs.FileSystem, path: str) -> bytes | None:
            try:
                with system.open_input_stream(path, compression=None) as file:
                    return file.read()
            except (FileNotFoundError, NotADirectoryError):
                return None

        return self._attempt("read", name, read)

    def write(self, name: str, data: bytes) -> None:
        """Writes a file atomically, so that readers see the old file or the new one, and never a part."""

        def upload(system: fs.FileSystem, path: str) -> None:
            # An object appears only when it is whole.
            with system.open_output_stream(path, compression=None) as file:
                file.write(data)

        def replace(_: fs.FileSystem, path: str) -> None:
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
            try:
                draft.write_bytes(data)
                draft.replace(target)
            finally:
                with suppress(OSError):
                    draft.unlink()

        self._attempt("write", name, replace if self.is_local else upload)

    def append(self, name: str, data: bytes) -> None:
        """Appends to a file. On a disk it does so in place, because a reader may hold the file open."""

        def append(_: fs.FileSystem, path: str) -> None:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with Path(path).open("ab") as file:
                file.write(data)

        if self.is_local:
            self._attempt("write", name, append)
        else:
            self.write(name, (self.read(name) or b"") + data)

    def extend(self, name: str, size: int, data: bytes) -> bool:
        """Appends to a file on a disk, unless it is missing or has another size. Returns whether it did."""

        def extend(_: fs.FileSystem, path: str) -> bool:
            if not Path(path).is_file() or Path(path).stat().st_size != size:
                return False
            with Path(path).open("ab") as file:
                file.write(data)
            return True

        return self._attempt("write", name, extend)

    def files(self, name: str = "") -> dict[str, fs.FileInfo]:
        """Lists the files at every depth, by their paths from `name`.

        A listing of only one level would miss folders on GCS.
        """

        def listing(system: fs.FileSystem, path: str) -> dict[str, fs.FileInfo]:
            found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
            return {each.path.removeprefix(path).lstrip("/"): each for each in found if each.is_file}

        return self._attempt("list", name, listing)

    def remove(self, name: str) -> None:
        """Deletes a file, or a folder with all that it holds. It does nothing if there is none."""

        def remove(system: fs.FileSystem, path: str) -> None:
            # Check first, because GCS gives the same error for a missing folder as for an outage.
            kind = system.get_file_info(path).type
            if kind != fs.FileType.NotFound:
                (system.delete_file if kind == fs.FileType.File else system.delete_dir)(path)

        self._attempt("delete", name, remove)

    def _attempt(self, verb: str, name: str, action: Callable[[fs.FileSystem, str], T]) -> T:
        delays = list(RETRY_DELAYS)
        while True:
            try:
                system, root = _open(self.root)
                return action(system, posixpath.join(root, *self.parts, name).rstrip("/") or "/")
            except OSError as error:
                if not delays or isinstance(error, _HOPELESS):
                    raise StorageError(f"cannot {verb} {self}/{name}: {self._redact(error)}") from None
                time.sleep(delays.pop(0))

    def _redact(self, error: Exception) -> str:
        text = str(error).replace(self.root, str(Folder(self.root)))
        credentials = re.search(r"://(.*)@", self.root)
        for secret in filter(None, credentials[1].split(":") if credentials else ()):
            text = text.replace(secret, "***")
        return text


def is_draft(path: str) -> bool:
    """Whether this is a temporary file that `Folder.write` left behind when its process was killed."""
    return re.fullmatch(r"\..+\.[0-9a-f]{8}", posixpath.basename(path)) is not None


def without_credentials(text: str) -> str:
    """Removes the user name, the password and the options, from the text's first URI onwards."""
    start, mark, rest = text.partition("://")
    return start + mark + rest.rpartition("@")[2].partition("?")[0]


@cache
def _open(root: str) -> tuple[fs.FileSystem, str]:
    if root.startswith(("gs://", "gcs://")) and "retry_limit_seconds=" not in root:
        root += f"{'&' if '?' in root else '?'}retry_limit_seconds=10"  # Arrow's default is 15 minutes
    return fs.FileSystem.from_uri(root) if "://" in root else (fs.LocalFileSystem(), root)
