"""Moving a sweep's results to OUT/NAME/earlier/N/, before a changed sweep of that name writes its own.

A bucket cannot rename. So a marker names N, everything is copied, and only then is anything removed. Whoever
finds the marker discards the copy if nothing was removed yet, and otherwise finishes the move. Neither needs
free space, so a full disk leaves the results whole in one place or the other.
"""

import logging
from contextlib import suppress

from mocl_dist.driver.output.paths import EARLIER, TRACKING
from mocl_dist.errors import InputError, StorageError
from mocl_dist.results.files import (
    BEST,
    JOURNAL,
    JOURNAL_PARTS,
    MANIFEST,
    REPORT,
    SUMMARY,
    TABLES,
    read_tables,
)
from mocl_dist.results.variants import VARIANTS
from mocl_dist.store import Folder
from mocl_dist.store.folder import is_draft

log = logging.getLogger(__name__)

MARKER = f"{EARLIER}/moving"
# The manifest goes last, so that `gc` never finds results without it.
RESULTS = (TABLES, TRACKING, REPORT, BEST, SUMMARY, MANIFEST)


def _with_variants(folder: Folder) -> list[tuple[str, ...]]:
    """Lists the subfolders that hold each variant's results, and then the sweep's own folder as `()`."""
    names = {path.partition("/")[0] for path in folder.files(VARIANTS) if "/" in path}
    return [*((VARIANTS, name) for name in sorted(names)), ()]


def make_room(folder: Folder) -> None:
    """Sets the results aside, or clears away the files of a sweep that ended before it had any."""
    if not any(_holds_results(folder.child(*place)) for place in _with_variants(folder)):
        _clear(folder)
        return
    taken = {path.partition("/")[0] for path in folder.files(EARLIER)}
    number = 1 + max((int(name) for name in taken if name.isdecimal()), default=0)
    try:
        folder.write(MARKER, str(number).encode())
        _copy(folder, folder.child(EARLIER, str(number)))
    except StorageError as error:
        with suppress(StorageError):  # the next sweep tries again
            settle_move(folder)
        raise StorageError(
            f"the last results in {folder} could not be set aside, so they stay where they are: {error}. "
            "If the disk is full, `mocl-dist gc OUT --delete` may make room; then repeat this command"
        ) from None
    _end_move(folder, number)


def settle_move(folder: Folder) -> None:
    """Undoes or finishes a `make_room` that was cut short, of the sweep or of any of its variants."""
    for place in _with_variants(folder):
        sweep = folder.child(*place)
        if marker := sweep.read(MARKER):
            _settle(sweep, int(marker))


def _settle(folder: Folder, number: int) -> None:
    copy = folder.child(EARLIER, str(number))
    # The manifest is copied last. Some sweeps have lost theirs, so the other files are compared too.
    if not copy.has(MANIFEST) and set(_result_files(copy)) <= set(_result_files(folder)):
        folder.child(EARLIER).remove(str(number))
        folder.remove(MARKER)
    else:
        _copy(folder, copy)
        _end_move(folder, number)


def _result_files(folder: Folder) -> list[str]:
    """Lists the result files by their paths from `folder`, in the order in which they are copied."""
    paths = []
    for place in _with_variants(folder):
        for name in (JOURNAL, JOURNAL_PARTS, *RESULTS):
            path = "/".join([*place, name])
            if name in (JOURNAL_PARTS, TABLES, TRACKING):
                paths += [f"{path}/{each}" for each in folder.files(path) if not is_draft(each)]
            elif folder.has(path):
                paths.append(path)
    return paths


def _copy(folder: Folder, target: Folder) -> None:
    """Copies the results. Files that are already there are skipped, so finishing a move needs no space."""
    for path in _result_files(folder):
        if (data := folder.read(path)) is not None and data != target.read(path):
            target.write(path, data)


def _end_move(folder: Folder, number: int) -> None:
    _clear(folder)
    folder.remove(MARKER)
    log.warning(
        "this sweep differs from the last one of its name, whose results are now in %s",
        folder.child(EARLIER, str(number)),
    )


def _clear(folder: Folder) -> None:
    """Deletes the results. Journals stay, so that the studies that a change does not affect can go on."""
    for place in _with_variants(folder):
        for name in RESULTS:
            folder.child(*place).remove(name)
        if place and not folder.child(*place).files():
            folder.child(VARIANTS).remove(place[-1])


def _holds_results(folder: Folder) -> bool:
    try:
        return any(map(len, read_tables(folder, ["runs", "trials"]).values())) or folder.has(REPORT)
    except InputError:  # what cannot be read is kept
        return bool(folder.files(TABLES)) or any(map(folder.has, (REPORT, BEST, SUMMARY)))
