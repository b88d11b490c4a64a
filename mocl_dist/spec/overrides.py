"""`key=value` arguments, and how one layer of a sweep file lies over another."""

import re
from collections.abc import Collection
from typing import Any

from mocl_dist.errors import InputError
from mocl_dist.spec.yaml_text import MAX_DEPTH, parse

_PART = r'"[^"]+"|[^."=]+'
_OVERRIDE = re.compile(rf"((?:{_PART})(?:\.(?:{_PART}))*)=(.*)", re.DOTALL)


def merge(base: Any, layer: Any) -> Any:
    """Mappings merge, null deletes, and anything else replaces."""
    if not isinstance(layer, dict):
        return layer
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in layer.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value)
    return merged


def parse_override(argument: str, task_names: Collection[str]) -> dict[str, Any]:
    """`params.tasks.my.task.lr=1e-3` as a layer. A task's name keeps its dots; so does a quoted part."""
    match = _OVERRIDE.fullmatch(argument)
    if not match:
        raise InputError(f'command line: "{argument}" is not of the form key=value, as in params.lr=1e-3')
    parts = [part.strip('"') for part in re.findall(_PART, match[1])]
    if len(parts) > MAX_DEPTH:
        raise InputError(f"command line: a key may have at most {MAX_DEPTH} parts")
    path: list[str] = []
    while parts:
        names_task = path[-1:] == ["tasks"] or (len(path) == 3 and path[:2] == ["params", "methods"])
        fits = [n for n in range(1, len(parts) + 1) if names_task and ".".join(parts[:n]) in task_names]
        taken = max(fits, default=1)
        path.append(".".join(parts[:taken]))
        parts = parts[taken:]
    layer = parse(match[2], f"command line: {match[1]}")
    for key in reversed(path):
        layer = {key: layer}
    return layer
