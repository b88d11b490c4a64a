"""Paths into the lists and objects of a cell, such as `translation.de` or `choices.0`."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from mocl_dist.data.conversations import PARTS, messages_of, parts_of

MAX_DEPTH = 6  # the longest path that `paths_in` lists
_POSITION = re.compile(r"-?[0-9]{1,9}")


def fold(name: str) -> str:
    """Normalizes a name, so that names match whatever their case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def split_path(names: Collection[str], path: str) -> tuple[str, str] | None:
    """Splits a path into its longest start that is among the names, and the rest. A name may hold dots."""
    start = path
    while True:
        rest = path[len(start) + 1 :]
        if start in names:
            return start, rest
        for name in names:
            if fold(str(name)) == fold(start):
                return name, rest
        start, dot, _ = start.rpartition(".")
        if not dot:
            return None


def follow(value: Any, path: str) -> Any:
    """The value at the path. It raises KeyError where the path does not fit the value."""
    while path and value is not None:
        value, path = _step(value, path)
    return value


def paths_in(values: Iterable[Any], depth: int = MAX_DEPTH) -> Iterator[tuple[str, ...]]:
    """Yields the path to each plain value, or list of them, in these cells. A conversation gives `PARTS`."""
    children: dict[str, list[Any]] = {}
    for value in values:
        if messages_of(value):
            yield from ((part,) for part in PARTS)
            return
        for item in value if isinstance(value, list) else [value]:
            for key, child in item.items() if isinstance(item, dict) else ():
                children.setdefault(str(key), []).append(child)
    if not children or not depth:
        yield ()
        return
    for key, held in children.items():
        yield from ((key, *steps) for steps in paths_in(held, depth - 1))


def _step(value: Any, path: str) -> tuple[Any, str]:
    step, _, rest = path.partition(".")
    if step in PARTS and (messages := messages_of(value)):
        return parts_of(messages)[step], rest
    if isinstance(value, dict) and (found := split_path(value, path)):
        return value[found[0]], found[1]
    if not isinstance(value, list):
        raise KeyError(path)
    if _POSITION.fullmatch(step):
        return (value[int(step)] if -len(value) <= int(step) < len(value) else None), rest
    return _of_each(value, path)


def _of_each(items: list[Any], path: str) -> tuple[list[Any], str]:
    """Looks a key up in each object of a list. Returns the values as a flat list, and the path's rest."""
    if not items:
        return [], ""
    found = split_path({key: None for item in items if isinstance(item, dict) for key in item}, path)
    if found is None:
        raise KeyError(path)
    values: list[Any] = []
    for item in items:
        value = item.get(found[0]) if isinstance(item, dict) else None
        values += value if isinstance(value, list) else [value]
    return values, found[1]
