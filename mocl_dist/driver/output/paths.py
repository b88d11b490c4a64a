"""Where results go."""

import os
from contextlib import suppress
from pathlib import Path

from mocl_dist.errors import InputError
from mocl_dist.store import Folder, Store

STORE = "stages"  # in OUT
EARLIER = "earlier"  # the subfolder of a sweep that keeps the results which a changed sweep replaced
TRACKING = "tracking"  # in a sweep's folder: TensorBoard's files, and what each tracker has been sent


def out_folder(out: str | os.PathLike[str] | None) -> Folder:
    folder = Folder.at(out or os.getenv("MOCL_DIST_OUT") or "results")
    if "/runtime_resources/working_dir_files/" in f"{folder}/":
        raise InputError(
            f"--out: {folder} is in Ray's temporary copy of --working-dir, which is deleted after the job; "
            "give an absolute path or a URI, with --out or MOCL_DIST_OUT"
        )
    return folder


def store_in(out: Folder) -> Store:
    return Store(out.child(STORE))


def folders_above(location: str) -> list[Folder]:
    """Where the store of the sweep at `location` may be, nearest first.

    When OUT/NAME is a link, the store is beside the link and not beside its target. So this goes up from
    the path as it was typed, and again from the target of each link on the way.
    """
    sweep = Folder.at(location)
    if not sweep.is_local:
        return list(sweep.parents)
    typed = sweep.local_path if "://" in location else None
    paths = [typed or _working_folder() / Path(location).expanduser()]
    for path in paths:  # it grows while links are found
        for link in filter(Path.is_symlink, [path, *path.parents]):
            if (target := link.parent.resolve() / link.readlink()) not in paths:
                paths.append(target)
    return list(dict.fromkeys(Folder.at(parent) for path in paths for parent in path.parents))


def _working_folder() -> Path:
    """Returns the working folder by the path that the shell used, which may go through a link."""
    with suppress(KeyError, OSError):
        if (shown := Path(os.environ["PWD"])).samefile("."):
            return shown
    return Path.cwd()
