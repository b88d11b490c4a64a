"""Finds the store's entries that no sweep uses. A mistake loses trained stages, so in doubt it refuses."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mocl_dist.driver.maintenance.sweep_folders import sweep_folders
from mocl_dist.driver.output.earlier import MARKER
from mocl_dist.driver.output.lease import LEASE, Heartbeat
from mocl_dist.driver.output.paths import EARLIER, STORE, store_in
from mocl_dist.driver.output.store_users import confirm_users, find_users, record_user
from mocl_dist.errors import InputError, StorageError
from mocl_dist.results.files import JOURNAL, MANIFEST, read_manifest
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.variants import VARIANTS
from mocl_dist.store import Folder

log = logging.getLogger(__name__)

CLOCK_SLACK_SECONDS = 60  # between a driver's clock and the filesystem's
_SET_ASIDE = re.compile(
    rf"(?P<sweep>.*/|){EARLIER}/(?P<number>\d+)(?P<variant>/{VARIANTS}/[^/]+|)", re.DOTALL
)


def collect(out: Folder, shared_with: Sequence[Folder] | None, delete: bool) -> dict[str, int]:
    """Returns the size in bytes of each unused entry, and deletes those entries if asked to.

    Unless it is None, `shared_with` is the user's complete list of the other folders that use the store.
    """
    if not out.has(STORE):
        raise InputError(f"{out}: no store here; give OUT, the folder that holds {STORE}/")
    with _even_on_a_full_disk():
        record_user(out)
    unused = unused_entries(out, shared_with or ())
    if unused and shared_with is None and (doubts := find_users(out).doubts):
        explanation = (
            f"sweeps that gc cannot see may use these entries, because {'; and '.join(doubts)}. "
            f"If the {STORE}/ of other folders is the same folder as {out}/{STORE}, name each with "
            "--shared-with FOLDER. If there are none, add --not-shared. The store remembers your answer"
        )
        if delete:
            raise InputError(f"nothing was deleted: {explanation}")
        log.warning("%s", explanation)
    if delete:
        for key in unused:
            store_in(out).remove(key)
    if shared_with is not None:
        with _even_on_a_full_disk():
            confirm_users(out, shared_with)
    return unused


@contextmanager
def _even_on_a_full_disk() -> Iterator[None]:
    """Turns a storage error into a warning, so that `gc` can still free space on a full disk."""
    try:
        yield
    except StorageError as error:
        log.warning("the store's record of the folders that use it was not brought up to date: %s", error)


def unused_entries(out: Folder, shared_with: Sequence[Folder] = ()) -> dict[str, int]:
    """The bytes of each entry that no sweep uses, in any folder that is known to share this store."""
    usage = store_in(out).usage()  # first, so that what is stored while we look is not in it
    used: set[str] = set()
    keep_from = float("inf")
    for folder in find_users(out, shared_with).folders:
        for path, manifest in _manifests_under(folder):
            used.update(manifest.entries)
            # A sweep that can still be resumed may have stored more than it had time to list.
            if manifest.state != "finished" and not _SET_ASIDE.fullmatch(path):
                keep_from = min(keep_from, manifest.started - CLOCK_SLACK_SECONDS)
    return {
        key: size for key, (size, written) in sorted(usage.items()) if key not in used and written < keep_from
    }


def _manifests_under(out: Folder) -> Iterator[tuple[str, Manifest]]:
    sweeps = sweep_folders(out)
    for path, files in sweeps.items():
        folder = out.child(*filter(None, path.split("/")))
        beat = Heartbeat.read(folder)
        if beat and beat.seems_alive:
            raise InputError(f"{folder} is running, and may take up any stage; try again when it has ended")
        if MANIFEST in files:
            yield path, read_manifest(folder)
        elif files <= {LEASE, JOURNAL} and not (beat and beat.state == "finished"):
            continue  # it ended before it had results, or they were set aside; a journal outlasts them
        elif not _is_being_set_aside(out, path, sweeps):
            raise InputError(
                f"{folder} holds {min(files)} but no {MANIFEST}, so nothing says which stages it uses; put "
                "that file back, or delete the folder if you need none of them"
            )


def _is_being_set_aside(out: Folder, path: str, sweeps: dict[str, set[str]]) -> bool:
    """Whether this is a half-made copy in earlier/N, of a sweep whose own manifest is still in place."""
    copy = _SET_ASIDE.fullmatch(path)
    if copy is None or out.read(copy["sweep"] + MARKER) != copy["number"].encode():
        return False
    original = (copy["sweep"].rstrip("/") + copy["variant"]).lstrip("/")
    return MANIFEST in sweeps.get(original, ())
