"""A preset's name or a file, with overrides, to a checked `SweepSpec`."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mocl_dist.errors import InputError, nearest
from mocl_dist.spec.checks import FieldError, validate
from mocl_dist.spec.overrides import merge, parse_override
from mocl_dist.spec.schema import Params, Source, SweepSpec
from mocl_dist.spec.yaml_text import MAX_CHARACTERS, parse

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, and beside it in a checkout.
PRESETS = _PACKAGE / "sweeps" if (_PACKAGE / "sweeps").is_dir() else _PACKAGE.parent / "sweeps"
SPLITS = ("train", "validation", "test")
COMMAND_LINE = "command line"


@dataclass(frozen=True)
class Layer:
    """What one file or one override says."""

    source: str
    folder: Path
    fields: dict[str, Any]

    def depth_of(self, path: Sequence[str | int]) -> int:
        """How many leading parts of a field's path this layer holds."""
        value: Any = self.fields
        for depth, key in enumerate(path):
            if not isinstance(value, dict) or key not in value:
                return depth
            value = value[key]
        return len(path)


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_sweep(
    name_or_file: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    data_dir: str | os.PathLike[str] | None = None,
) -> SweepSpec:
    """The result stands alone: every default is filled in, and every path is absolute."""
    path = _find(os.fspath(name_or_file), Path(), "")
    layers = _read_layers(path, ())
    fields: dict[str, Any] = {}
    for layer in layers:
        fields = merge(fields, layer.fields)
    fields["name"] = layers[-1].fields.get("name") or path.stem  # never inherited: it names the output
    for argument in overrides:
        tasks = fields.get("tasks")
        change = parse_override(argument, tasks if isinstance(tasks, dict) else ())
        layers.append(Layer(COMMAND_LINE, Path(), change))
        fields = merge(fields, change)

    def origin(*field: str | int) -> Layer:
        return max(reversed(layers), key=lambda layer: layer.depth_of(field))

    try:
        spec = validate(fields)
    except FieldError as error:
        raise InputError(f"{origin(*error.path).source}: {error}") from None
    _warn_of_surprises(spec, layers)
    return _with_absolute_paths(spec, origin, None if data_dir is None else Path(data_dir).expanduser())


def _find(name: str, folder: Path, context: str) -> Path:
    for path in (folder / Path(name).expanduser(), PRESETS / f"{name}.yaml"):
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            return path
    raise InputError(f'{context}"{name}" is neither a file nor a preset; {nearest(name, preset_names())}')


def _read_layers(path: Path, children: tuple[Path, ...]) -> list[Layer]:
    if path.resolve() in children:
        raise InputError(f"{path}: extends: the file extends itself")
    source = path.name if path.parent == PRESETS else str(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            fields = parse(file.read(MAX_CHARACTERS + 1), source)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{source}: cannot be read as UTF-8 text: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{source}: expected fields such as `tasks:`; `mocl-dist init` writes an example")
    parent = fields.pop("extends", None)
    own = Layer(source, path.parent, fields)
    if parent is None:
        return [own]
    if not isinstance(parent, str):
        raise InputError(f"{source}: extends: expected one preset or file")
    parent_path = _find(parent, path.parent, f"{source}: extends: ")
    return [*_read_layers(parent_path, (*children, path.resolve())), own]


def _warn_of_surprises(spec: SweepSpec, layers: list[Layer]) -> None:
    for layer in layers:
        if layer.source == COMMAND_LINE:
            for name in Params.model_fields:
                shadows = [task for task, settings in spec.params.tasks.items() if name in settings]
                if shadows and layer.depth_of(("params", name)) == 2:
                    log.warning(
                        "params.%s does not reach %s, set under params.tasks; add params.tasks=null for all",
                        name,
                        ", ".join(shadows),
                    )
    last_orders = max((n for n, layer in enumerate(layers) if "orders" in layer.fields), default=0)
    for layer in layers[last_orders:]:
        for task, fields in (layer.fields.get("tasks") or {}).items():
            if fields is not None and task not in spec.tasks:
                log.warning('%s: task "%s" is in no order, so it is left out', layer.source, task)


def _with_absolute_paths(spec: SweepSpec, origin: Callable[..., Layer], data_dir: Path | None) -> SweepSpec:
    """Paths are relative to the file that gives them, or to --data-dir for all but the presets' own."""
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"--data-dir: {data_dir} is not a folder")

    def absolute(folder: Path, path: str | dict[str, str]) -> Any:
        if isinstance(path, dict):
            return {column: absolute(folder, file) for column, file in path.items()}
        return str((folder / Path(path).expanduser()).resolve())

    tasks = {}
    for name, task in spec.tasks.items():
        use_local = data_dir is not None and task.local is not None
        source: Source = task.local if use_local and task.local else task
        update = {field: getattr(source, field) for field in Source.model_fields} | {"local": None}
        if source.hub is None and source.train is None:
            way_out = "give --data-dir" if task.local else "give a file, or `hub`"
            where = f"{origin('tasks', name).source}: tasks.{name}.train"
            raise InputError(f"{where}: no data; {way_out}. {task.download or ''}".strip())
        for split in SPLITS:
            if source.hub is None and update[split] is not None:
                folder = origin("tasks", name, split).folder
                if data_dir is not None and (use_local or folder != PRESETS):
                    folder = data_dir
                update[split] = absolute(folder, update[split])
        tasks[name] = task.model_copy(update=update)
    folder = origin("backbone", "model").folder / Path(spec.backbone.model).expanduser()
    model = str(folder.resolve()) if os.path.isdir(folder) else spec.backbone.model  # noqa: PTH112
    return spec.model_copy(
        update={"tasks": tasks, "backbone": spec.backbone.model_copy(update={"model": model})}
    )
