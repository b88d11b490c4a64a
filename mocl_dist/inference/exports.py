"""The folder of an exported model: `model.json`, a safetensors file for each task, and a model card.

File names follow from a task's position, so that nothing in someone else's export can point outside it.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.data.rendering import Rendering
from mocl_dist.errors import InputError, StorageError
from mocl_dist.learning.config import Scoring, TrainConfig
from mocl_dist.migrations.exports import upgraded_export
from mocl_dist.spec import Compose, Params
from mocl_dist.store import checksum, digest

FORMAT = 2
DESCRIPTION = "model.json"
_CARD = """\
# A mocl_dist model

Tasks learnt one after another with {method}, starting from {origin}.
They need the frozen backbone {model} (revision {revision}), which is not in this folder.
They read at most {max_length} tokens of a row.{plugins}

| Task | Columns | Labels | Module | Validation |
|---|---|---|---|---|
{rows}

Validation scores also chose the epoch, so they are optimistic. Every text gets an answer,
whether or not it belongs to any of the tasks. The folder holds no training text, but it does hold
each class's mean embedding.{fitted}

    mocl-dist predict THIS_FOLDER texts.csv --output labelled.csv
"""


class ExportedTask(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    config: TrainConfig = Field(validation_alias="recipe", serialization_alias="recipe")
    rendering: Rendering
    validation: float | None  # None if the task had no validation rows
    checksum: str = ""  # the checksum of its safetensors file, which `write_export` sets


class Export(BaseModel):
    format: int = FORMAT
    origin: str
    backbone: ModelId
    device: str  # the kind of device that it was trained on
    method: str
    compose: Compose
    params: Params  # the defaults for `Learner.learn`
    scoring: Scoring
    plugins: list[str] = []  # only their names: an export holds no code, and runs none
    fitted_routers: dict[str, str] = {}  # the routers whose own fits the tasks' files hold, with their code
    tasks: list[ExportedTask] = Field(min_length=1)


def task_file(index: int) -> str:
    return f"task-{index + 1}.safetensors"


def require_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists; give a new folder")


def write_export(folder: Path, export: Export, weights: Sequence[bytes]) -> None:
    fields = export.model_dump(mode="json", by_alias=True)
    for task, data in zip(fields["tasks"], weights, strict=True):
        task["checksum"] = checksum(data)
    text = json.dumps(fields | {"digest": digest(fields)}, indent=1, ensure_ascii=False)
    files = {task_file(index): data for index, data in enumerate(weights)}
    write_folder(folder, files | {DESCRIPTION: text.encode(), "README.md": _model_card(export).encode()})


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes a new folder atomically: it appears whole, or not at all."""
    require_vacant(folder)
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
    try:
        draft.mkdir(parents=True)
        for name, data in files.items():
            (draft / name).write_bytes(data)
        draft.replace(folder)
    except OSError as error:
        kind = StorageError if os.path.isdir(draft) else InputError  # noqa: PTH112 (never raises)
        raise kind(f"{folder}: cannot be written: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_export(folder: Path) -> tuple[Export, list[bytes]]:
    def read(name: str) -> bytes:
        path = folder / name
        if path.is_symlink() and not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} is a link that leaves the export's folder; copy the file itself there")
        if not path.is_file():
            raise InputError(f"{path} is missing; give a whole folder that `mocl-dist export` wrote")
        return path.read_bytes()

    text = read(DESCRIPTION)
    try:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise InputError(f"{folder}: written in format {fields['format']}; upgrade mocl_dist to load it")
        export = Export.model_validate(upgraded_export(fields))
        if fields.pop("digest") != digest(fields):
            raise damaged(folder, f"{DESCRIPTION} fails its checksum")
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(folder, f"{DESCRIPTION}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged(folder, f"{DESCRIPTION} is not the JSON that was written") from None
    weights = [read(task_file(index)) for index in range(len(export.tasks))]
    for index, (task, data) in enumerate(zip(export.tasks, weights, strict=True)):
        if checksum(data) != task.checksum:
            raise damaged(folder, f"{task_file(index)} fails its checksum")
    return export, weights


def damaged(folder: Path, problem: str) -> InputError:
    return InputError(f"{folder}: the export is damaged: {problem}; copy or export it again")


def as_markdown(value: str) -> str:
    """Escapes a user's text, so that a model card shows it as it is, on one line."""
    shown = "".join(
        each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in " ".join(value.split())
    )
    return re.sub(r"([\\`*_\[\]<>|&#~$!])", r"\\\1", shown)


def _model_card(export: Export) -> str:
    def validation(task: ExportedTask) -> str:
        return (
            "none"
            if task.validation is None
            else f"{task.validation:.3f} {as_markdown(task.config.task.metric)}"
        )

    backbone = export.backbone
    rows = [
        f"| {as_markdown(config.task.name)} | {as_markdown(', '.join(task.rendering.fields.values()))} "
        f"| {as_markdown(', '.join(config.task.classes)) or 'generated text'} "
        f"| {as_markdown(config.kind)} {config.size}, lr {config.lr:.3g} "
        f"| {validation(task)} |"
        for task in export.tasks
        for config in [task.config]
    ]
    return _CARD.format(
        method=as_markdown(export.method),
        origin=as_markdown(export.origin),
        model=as_markdown(backbone.model),
        revision=as_markdown(backbone.revision or "none"),
        max_length=backbone.max_length,
        plugins="".join(f"\nGive the plugin {as_markdown(name)} with `--plugin`." for name in export.plugins),
        fitted="".join(
            f"\nIt also holds whatever the router {as_markdown(name)} keeps of the training rows."
            for name in export.fitted_routers
        ),
        rows="\n".join(rows),
    )
