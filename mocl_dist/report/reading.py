"""Reads the sweeps that one report covers, and names them."""

from collections.abc import Sequence

from mocl_dist.errors import InputError
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.results.variants import read_variants
from mocl_dist.store import Folder


def _short_name(path: str, paths: Sequence[str]) -> str:
    """Return the shortest ending of a folder's path that tells it from the other paths."""
    parts = path.split("/")
    others = [f"/{other}" for other in paths if other != path]
    for start in reversed(range(len(parts))):
        ending = "/".join(parts[start:])
        # A bare number, such as the "1" of earlier/1, would tell the reader nothing.
        if not ending.isdigit() and not any(other.endswith(f"/{ending}") for other in others):
            return ending
    return path


def read_sweeps(folders: Sequence[Folder]) -> list[NamedSweep]:
    """Read every variant in these folders. With several folders, each name starts with its folder's."""
    paths = [str(folder) for folder in folders]
    if repeated := next((path for path in paths if paths.count(path) > 1), None):
        raise InputError(f"{repeated} is given twice; a comparison needs different sweeps")
    if len(folders) == 1:
        return read_variants(folders[0])
    sweeps = []
    for folder, path in zip(folders, paths, strict=True):
        for each in read_variants(folder):
            name = ": ".join(filter(None, [_short_name(path, paths), each.manifest.variant]))
            sweeps.append(NamedSweep(each.tables, each.manifest, name))
    return sweeps
