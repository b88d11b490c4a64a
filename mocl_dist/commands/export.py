from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mocl_dist.commands.arguments import SweepFolder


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
) -> None:
    """Save one run as a small model folder."""
    from mocl_dist.driver.maintenance.exporting import export_run
    from mocl_dist.driver.output.paths import folders_above
    from mocl_dist.results.variants import choose_variant
    from mocl_dist.store import Folder

    sweep = choose_variant(Folder.at(folder), variant)
    described = export_run(sweep, model_dir, method, config, order, seed, folders_above(folder))
    print(f"wrote {model_dir}: {described}")
