"""Parses `key=value` overrides, and merges one layer of a sweep file over another."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from mocl_dist.errors import InputError
from mocl_dist.spec.params import Params
from mocl_dist.spec.tasks import SPLITS, InMemory, Source
from mocl_dist.spec.yaml_text import MAX_DEPTH, parse_value

Overrides = Sequence[str] | Mapping[str, Any]  # as "params.lr=0.01", or {"params.lr": 0.01}
_PART = r'"[^"]+"|[^."=]+'
_OVERRIDE = re.compile(rf"((?:{_PART})(?:\.(?:{_PART}))*)=(.*)", re.DOTALL)


class _Step(dict[str, Any]):
    """A part of a dotted key, which leads into a mapping and leaves the rest of it alone."""


def merge(base: Any, layer: Any, path: tuple[str, ...] = ()) -> Any:
    """Mappings merge, null deletes, and anything else replaces.

    A task's `text` is an ordered choice of columns, so it is replaced in either of its forms.
    """
    if not isinstance(layer, dict):
        return layer
    # A variant's overrides keep their nulls, which take effect when the variant is applied.
    if path[:1] == ("variants",) and len(path) >= 3:
        kept = base if isinstance(base, dict) else {}
        return kept | {key: merge(kept.get(key), value, (*path, key)) for key, value in layer.items()}
    is_text = path[:1] == ("tasks",) and path[2:] in (("text",), ("local", "text"))
    if is_text and not isinstance(layer, _Step):
        base = None
    elif is_text and isinstance(base, str | list):
        base = {str(column): column for column in ([base] if isinstance(base, str) else base)}
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in layer.items():
        if value is None and path[:1] == ("variants",) and len(path) == 2 and key not in merged:
            merged[key] = {}  # `prefix:` with nothing after it
        elif value is None and path == ("search", "space") and key not in ("tasks", "methods"):
            merged[key] = []  # deleting it would bring back its default range
        elif value is None and key == "clip_norm" and _is_one_tasks_params(path):
            merged[key] = None  # deleting it would bring back the shared clipping
        elif value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value, (*path, key))
    return merged


def _is_one_tasks_params(path: tuple[str, ...]) -> bool:
    return path[:-1] == ("params", "tasks") or path[:-2] == ("params", "methods")


def lay_over(base: dict[str, Any], layer: dict[str, Any]) -> dict[str, Any]:
    """Merges a layer, and drops or updates the inherited fields that its changes to tasks make stale."""
    merged = merge(base, layer)
    for name, change in mapping_at(layer, "tasks").items():
        if name not in mapping_at(base, "tasks"):
            continue
        if change is None:
            _drop_settings(merged, name, was_split="split" in mapping_at(base, "tasks", name))
        elif isinstance(change, dict):
            _follow_source(merged["tasks"][name], change)
    return merged


def _drop_settings(fields: dict[str, Any], task: str, was_split: bool) -> None:
    """Deletes the parameters, search space and sizes of a deleted task, and those of its parts."""
    names = re.compile(re.escape(task) + (r"(_\d+)?" if was_split else ""))
    for path in (("params",), ("search", "space"), ("data",)):
        section = mapping_at(fields, *path)
        for by_task in map(mapping_at, (section.get("tasks"), *mapping_at(section, "methods").values())):
            for name in list(filter(names.fullmatch, by_task)):
                del by_task[name]


def mapping_at(value: Any, *path: str) -> dict[str, Any]:
    """The mapping at a path, or {} if there is none, since layers merge before their shape is checked."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def module_of(fields: dict[str, Any]) -> str:
    return str(mapping_at(fields, "params").get("module", Params().module))


def leaf_paths(fields: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in fields.items():
        yield from ((key, *path) for path in leaf_paths(value)) if isinstance(value, dict) else [(key,)]


def _follow_source(task: dict[str, Any], change: dict[str, Any]) -> None:
    files = [split for split in SPLITS if _is_file(change.get(split))]
    # Change the local source too, or --data-dir would undo the change.
    if isinstance(task.get("local"), dict) and "local" not in change:
        layout = Source.model_fields.keys() - {"hub", "hub_config", *SPLITS}
        own = {field: value for field, value in change.items() if field in layout or field in files}
        task["local"] = merge(task["local"], own, ("tasks", "", "local"))
    if "hub" in change and change["hub"] is not None:
        stale = [split for split in SPLITS if _is_file(task.get(split))] + ["local"]
    elif "hub" in task and files:
        stale = ["hub", "hub_config", *SPLITS]
    else:
        return
    for field in set(stale) - change.keys():
        task.pop(field, None)


def _is_file(value: Any) -> bool:
    """Whether a split's value gives data, such as a file, rather than the name of a split on the hub."""
    return bool(re.search(r"[./\\]", value)) if isinstance(value, str) else value is not None


def override_layers(overrides: Overrides, so_far: Callable[[], dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields each override as a layer. It is lazy, as one may add a task that the next one names."""
    if isinstance(overrides, Mapping):
        yield from (_at_key(str(key), as_text(value), so_far()) for key, value in overrides.items())
    else:
        arguments = [overrides] if isinstance(overrides, str) else overrides
        yield from (parse_override(argument, so_far()) for argument in arguments)


def as_text(value: Any) -> Any:
    """Converts Python values to the form that parsing a sweep file gives, with numbers as text."""
    if table := InMemory.of(value):  # layers are compared, and a DataFrame's == gives no truth value
        return table
    if hasattr(value, "tolist"):  # a NumPy, pandas or PyTorch value
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_text(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, Real) else value


def parse_override(argument: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Parses an override such as `params.tasks.my.task.lr=1e-3` into a layer over `fields`."""
    match = _OVERRIDE.fullmatch(argument)
    if not match:
        raise InputError(f'command line: "{argument}" is not of the form key=value, as in params.lr=1e-3')
    if not match[2].strip():  # often an unset shell variable
        raise InputError(f"command line: {match[1]}: give a value, or null to delete it")
    return _at_key(match[1], parse_value(match[2], match[1], f"command line: {match[1]}"), fields)


def _at_key(key: str, value: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Nests a value under a dotted key. A task's or an axis's name keeps its dots, as does a quoted part."""
    parts = [part.strip('"') for part in re.findall(_PART, key)]
    if not 1 <= len(parts) <= MAX_DEPTH:
        raise InputError(f"command line: a key needs a name, and may have at most {MAX_DEPTH} parts")
    path: list[str] = []
    while parts:
        names_task = path[-1:] == ["tasks"] or path[-3:-1] in (["params", "methods"], ["space", "methods"])
        names_axis = path == ["variants"]
        names = mapping_at(fields, "variants" if names_axis else "tasks") if names_task or names_axis else ()
        fits = [n for n in range(1, len(parts) + 1) if ".".join(parts[:n]) in names]
        taken = max(fits, default=len(parts) if names_axis and isinstance(value, list) else 1)
        path.append(".".join(parts[:taken]))
        parts = parts[taken:]
    for part in reversed(path):
        value = _Step({part: value})
    return value
