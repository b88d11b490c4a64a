import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mocl_dist.commands.arguments import ModelFolder, MovedBackbone, Plugins
from mocl_dist.errors import InputError


def learn(
    model_dir: ModelFolder,
    task: Annotated[str, Option(help="The new task's name.")],
    train: Annotated[Path, Option(help="The file with its labelled rows.")],
    text: Annotated[list[str], Option(metavar="COLUMN...", help="The columns that the model reads.")],
    output: Annotated[Path, Option(help="The new folder to write.")],
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column that holds the labels.")] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="In place of --label: the column of the text to generate.")
    ] = None,
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as lr=0.02 epochs=10.")
    ] = None,
    backbone: MovedBackbone = None,
    plugin: Plugins = None,
) -> None:
    """Add a task to an export, with no old data, into a new folder."""
    from mocl_dist.inference.exports import require_vacant
    from mocl_dist.inference.learner import Learner
    from mocl_dist.spec.overrides import merge, parse_override

    if (label is None) == (target is None):
        raise InputError("give either --label or --target")
    require_vacant(output)
    fields: dict[str, Any] = {}
    for setting in settings or ():
        fields = merge(fields, parse_override(re.sub(r"^(params|data)\.", "", setting), {}))
    for name in fields.keys() & {"task", "train", "text", "label", "target"}:
        raise InputError(f"{name}: give it as --{name}")
    learner = Learner.load(model_dir, backbone=backbone, plugins=plugin or ())
    learner.learn(task, train, text=text, label=label, target=target, **fields).save(output)
    print(f"wrote {output}: {', '.join(learner.tasks)}")
