"""Loads a preset or a sweep file, with overrides, as a checked `SweepSpec` for each variant."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mocl_dist.errors import InputError, nearest
from mocl_dist.registry.sources import is_file
from mocl_dist.spec.checks import validate
from mocl_dist.spec.layers import BOUND, Layer, Stack
from mocl_dist.spec.overrides import Overrides, as_text, leaf_paths, mapping_at, override_layers
from mocl_dist.spec.params import Params, Settings
from mocl_dist.spec.schema import SweepSpec
from mocl_dist.spec.tasks import SPLITS, Source
from mocl_dist.spec.variants import Choice, Variant, combinations
from mocl_dist.spec.yaml_text import MAX_CHARACTERS, parse

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, and beside it in a checkout.
PRESETS = _PACKAGE / "sweeps" if (_PACKAGE / "sweeps").is_dir() else _PACKAGE.parent / "sweeps"
COMMAND_LINE = "command line"


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def preset_descriptions() -> dict[str, str]:
    """Reads the presets' descriptions without validating them, which would import PyTorch."""
    return {
        name: _read_layers(PRESETS / f"{name}.yaml", ())[-1].fields["description"] for name in preset_names()
    }


def load_variants(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    data_dir: str | os.PathLike[str] | None = None,
) -> list[Variant]:
    """Loads every variant of a sweep, or a single one if it has no `variants` section.

    Each stands alone: every default is filled in, and every path is absolute.
    """
    if isinstance(sweep, Mapping):
        whole = _stacked(_extended(Layer("the sweep's dict", Path(), as_text(sweep)), ()), "sweep", overrides)
    else:
        path = _find(os.fspath(sweep), Path(), "")
        whole = _stacked(_read_layers(path, ()), path.stem, overrides)
    with whole.blaming():
        chosen = combinations(whole.fields.pop("variants", {}))
    variants: list[Variant] = []
    for choices in chosen:
        stack = _with_choices(whole, choices)
        spec = _checked(stack)
        _warn_of_surprises(spec, stack.layers)
        _warn_of_another_kinds_rate(spec, stack)
        spec = _with_absolute_paths(spec, stack, None if data_dir is None else _path(os.fspath(data_dir)))
        variants.append(Variant(spec, {choice.axis: choice.value for choice in choices}))
    return variants


def load_sweep(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    data_dir: str | os.PathLike[str] | None = None,
) -> SweepSpec:
    """Loads a sweep, or its first variant if it has several."""
    return load_variants(sweep, overrides, data_dir)[0].spec


def read_preset(name: str) -> SweepSpec:
    """A preset's settings, to show or compare. It needs no data, and its paths are as written."""
    if name not in preset_names():
        raise InputError(f'"{name}" is not a preset; {nearest(name, preset_names())}')
    return _checked(_stacked(_read_layers(PRESETS / f"{name}.yaml", ()), name, ()))


def locate(path: str | os.PathLike[str]) -> Path | None:
    """Finds a file whether or not it has a .gz ending, or returns None."""
    name = os.fspath(path)
    other = name.removesuffix(".gz") if name.endswith(".gz") else f"{name}.gz"
    return next((Path(each) for each in (name, other) if os.path.exists(each)), None)  # noqa: PTH110


def _stacked(files: list[Layer], name: str, overrides: Overrides) -> Stack:
    stack = Stack()
    for layer in files:
        stack.add(layer)
    stack.fields["name"] = files[-1].fields.get("name") or name  # never inherited: it names the output
    for override in override_layers(overrides, lambda: stack.fields):
        stack.add(Layer(COMMAND_LINE, Path(), override, is_override=True))
    stack.fields.setdefault("name", name)
    return stack


def _with_choices(whole: Stack, choices: Sequence[Choice]) -> Stack:
    """Applies a variant's choices last, because a command-line override would make all variants alike."""
    stack = whole.copy()
    for choice in choices:
        origin = whole.origin("variants", choice.axis)
        for fields in override_layers(choice.overrides, lambda: stack.fields):
            for path in leaf_paths(fields):
                if (under := stack.origin(*path)).is_override and under.depth_of(path) == len(path):
                    log.warning("variants.%s replaces %s (%s)", choice.axis, ".".join(path), under.source)
            stack.add(
                Layer(f"{origin.source}: variants.{choice.axis}", origin.folder, fields, is_override=True)
            )
    if "description" in whole.fields:
        stack.fields.setdefault("description", whole.fields["description"])
    return stack


def _checked(stack: Stack) -> SweepSpec:
    if plugins := stack.fields.get("plugins"):
        stack.fields["plugins"] = _with_absolute_files(plugins, stack.origin("plugins").folder)
    with stack.blaming():
        return validate(stack.fields, stack.for_module())


def _with_absolute_files(plugins: Any, folder: Path) -> Any:
    if isinstance(plugins, list):
        return [_with_absolute_files(each, folder) for each in plugins]
    return (
        os.path.realpath(folder / _path(plugins))
        if isinstance(plugins, str) and is_file(plugins)
        else plugins
    )


def _path(text: str) -> Path:
    if "\0" in text:
        raise InputError(f"{text!r}: not a path; use single quotation marks around backslashes")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def _find(name: str, folder: Path, context: str) -> Path:
    for path in (folder / _path(name), PRESETS / f"{name}.yaml"):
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
    return _extended(Layer(source, path.parent, fields), (*children, path.resolve()))


def _extended(layer: Layer, children: tuple[Path, ...]) -> list[Layer]:
    parent = layer.fields.pop("extends", None)
    if parent is None:
        return [layer]
    if not isinstance(parent, str):
        raise InputError(f"{layer.source}: extends: expected one preset or file")
    return [*_read_layers(_find(parent, layer.folder, f"{layer.source}: extends: "), children), layer]


def _warn_of_surprises(spec: SweepSpec, layers: list[Layer]) -> None:
    for layer in layers:
        if layer.is_override:
            for name in mapping_at(layer.fields, "params"):
                if name not in ("tasks", "methods"):
                    _warn_of_shadows(name, "params.tasks", spec.params.tasks)
                    for method, settings in spec.params.methods.items():
                        _warn_of_shadows(name, f"params.methods.{method}", settings)
            for name in mapping_at(layer.fields, "data"):
                sizes = {task: each.stated() for task, each in spec.data.tasks.items()}
                _warn_of_shadows(name, "data.tasks", sizes)
    used = {*spec.tasks, *(task.whole_name(name) for name, task in spec.tasks.items())}
    last_orders = max((n for n, layer in enumerate(layers) if "orders" in layer.fields), default=0)
    for layer in layers[last_orders:]:
        for task, fields in mapping_at(layer.fields, "tasks").items():
            if fields is not None and task not in used:
                log.warning('%s: task "%s" is in no order, so it is left out', layer.source, task)


def _warn_of_another_kinds_rate(spec: SweepSpec, stack: Stack) -> None:
    """Warns if a learning rate that was set for one kind of module now applies to another.

    A prefix's rate is far too high for LoRA, and LoRA's is too low for a prefix.
    """
    rates = {
        path[: path.index("lr") + 1]: None
        for path in leaf_paths(stack.fields)
        if path[0] in BOUND and "lr" in path
    }
    module = Params().module
    for layer in stack.layers:
        module = mapping_at(layer.fields, "params").get("module") or module
        stale = [".".join(path) for path in rates if stack.origin(*path) is layer]
        if stale and module != spec.params.module and not (layer.module or layer.is_override):
            log.warning(
                "%s sets %s for %s modules, which now also applies to %s; delete it, or move it under "
                "`for_module`",
                layer.source,
                ", ".join(stale),
                module,
                spec.params.module,
            )


def _warn_of_shadows(name: str, section: str, by_task: dict[str, Settings]) -> None:
    if tasks := ", ".join(task for task, settings in by_task.items() if name in settings):
        shared = f"{section.partition('.')[0]}.{name}"
        log.warning(
            "%s does not reach %s, set under %s; add %s=null for all", shared, tasks, section, section
        )


def _with_absolute_paths(spec: SweepSpec, stack: Stack, data_dir: Path | None) -> SweepSpec:
    """Makes paths absolute. Data is looked for under --data-dir, then beside the file that names it."""
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"--data-dir: {data_dir} is not a folder")

    def absolute(folders: list[Path], path: str | dict[str, str]) -> Any:
        if isinstance(path, dict):
            return {column: absolute(folders, file) for column, file in path.items()}
        places = [os.path.realpath(folder / _path(path)) for folder in folders]
        return next((place for place in places if locate(place)), places[0])

    tasks = {}
    for name, task in spec.tasks.items():
        stated = name if name in stack.fields["tasks"] else task.whole_name(name)
        source: Source = task.local if data_dir is not None and task.local else task
        update: dict[str, Any] = {field: getattr(source, field) for field in Source.model_fields} | {
            "local": None
        }
        needed = "test" if name in spec.evaluate.held_out else "train"
        if source.hub is None and source.train is None and getattr(source, needed) is None:
            way_out = "give --data-dir" if task.local else "give a file, or `hub`"
            if source.test is not None:
                way_out += ", or name the task in evaluate.held_out if it is only to be scored"
            where = f"{stack.origin('tasks', stated).source}: tasks.{stated}.{needed}"
            raise InputError(f"{where}: no data; {way_out}. {task.download or ''}".strip())
        for split in SPLITS:
            if source.hub is None and isinstance(update[split], str | dict):
                folders = [stack.origin("tasks", stated, split).folder]
                # --data-dir does not replace the files that ship with a preset.
                if data_dir is not None and (task.local or folders != [PRESETS]):
                    folders.insert(0, data_dir)
                update[split] = absolute(folders, update[split])
        tasks[name] = task.model_copy(update=update)
    folder = stack.origin("backbone", "model").folder / _path(spec.backbone.model)
    model = str(folder.resolve()) if os.path.isdir(folder) else spec.backbone.model  # noqa: PTH112
    return spec.model_copy(
        update={"tasks": tasks, "backbone": spec.backbone.model_copy(update={"model": model})}
    )
