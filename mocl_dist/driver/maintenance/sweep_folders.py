"""Finding the sweeps under a results folder, at any depth and through links."""

import re
from collections.abc import Iterator
from pathlib import Path

from mocl_dist.driver.output.lease import LEASE
from mocl_dist.driver.output.paths import STORE, TRACKING
from mocl_dist.errors import InputError
from mocl_dist.results.files import BEST, JOURNAL, MANIFEST, SUMMARY, TABLES
from mocl_dist.store import Folder

_TRACES = "|".join(map(re.escape, [MANIFEST, LEASE, SUMMARY, BEST, JOURNAL]))
_SWEEP_FILE = re.compile(rf"(?:(.*)/)?({_TRACES}|{TABLES}/\w+\.parquet)", re.DOTALL)


def sweep_folders(out: Folder) -> dict[str, set[str]]:
    """Maps each folder that holds any of a sweep's files, by its path from `out`, to those files."""
    sweeps: dict[str, set[str]] = {}
    for path in _files_on_disk(out.local_path) if out.local_path else out.files():
        if match := _SWEEP_FILE.fullmatch(path):
            sweeps.setdefault(match[1] or "", set()).add(match[2])
    return sweeps


def _files_on_disk(out: Path) -> list[str]:
    try:
        files = _walk(out, avoided={out.resolve(), (out / STORE).resolve()})
        return [path.relative_to(out).as_posix() for path in files]
    except OSError as error:
        raise InputError(
            f"{error.filename} may hold sweeps, and cannot be read ({error.strerror}); "
            f"make it readable, or move it out of {out}"
        ) from None


def _walk(folder: Path, avoided: set[Path]) -> Iterator[Path]:
    """Yields every file under a folder, following links.

    A broken link is an error, because a sweep may be behind it. An ordinary listing would skip it in silence.
    """
    for path in folder.iterdir():
        if path.is_symlink() and not (path.is_file() or (path.is_dir() and any(path.iterdir()))):
            raise InputError(
                f"{path} is a link to {path.readlink()}, which is missing or empty, so a sweep there cannot "
                "be seen; mount or restore that folder, or delete the link"
            )
        if not path.is_dir():
            yield path
        elif path.name == TRACKING and (folder / MANIFEST).exists():
            continue  # trackers keep links of their own there, and no sweeps
        elif (real := path.resolve()) not in avoided:
            yield from _walk(path, avoided | {real})
