from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mocl_dist.commands.arguments import MovedBackbone, Plugins, SweepFolder
from mocl_dist.errors import InputError


def export(
    folder: SweepFolder,
    model_dir: Annotated[Path, Argument(help="The new folder to write.")],
    method: Annotated[str | None, Option(help="The run's method. Default: the first.")] = None,
    config: Annotated[str | None, Option(help="given or tuned. Default: tuned, if there is one.")] = None,
    order: Annotated[int | None, Option(help="The order's number, from 1. Default: the first.")] = None,
    seed: Annotated[int | None, Option(help="The run's seed. Default: the first.")] = None,
    variant: Annotated[
        str | None, Option(help="The variant's name, or a part such as module=lora. Default: the first.")
    ] = None,
    peft: Annotated[bool, Option("--peft", help="Write a LoRA run as an adapter in PEFT's format.")] = False,
    task: Annotated[
        str | None, Option(help="With --peft: the task to export, if each has a module or a head of its own.")
    ] = None,
    backbone: MovedBackbone = None,
    plugin: Plugins = None,
) -> None:
    """Save one run as a small model folder, or as a PEFT adapter."""
    for name, given in {"task": task, "backbone": backbone, "plugin": plugin}.items():
        if given and not peft:
            raise InputError(f"--{name}: it applies only to an adapter; add --peft, or leave it out")
    from mocl_dist.driver.maintenance.exporting import export_run
    from mocl_dist.driver.output.paths import folders_above
    from mocl_dist.results.variants import choose_variant
    from mocl_dist.store import Folder

    sweep = choose_variant(Folder.at(folder), variant)
    export_with = partial(export_run, sweep, model_dir, method, config, order, seed, folders_above(folder))
    if peft:
        from mocl_dist.inference.adapters.writing import write_adapter

        described = export_with(partial(write_adapter, task=task, backbone=backbone, plugins=plugin or ()))
    else:
        described = export_with()
    print(f"wrote {model_dir}: {described}")
