from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mocl_dist.commands.arguments import ModelFolder, MovedBackbone, Plugins


def predict(
    model_dir: ModelFolder,
    file: Annotated[Path, Argument(help="The rows to label.")],
    output: Annotated[Path, Option(help="The .parquet, .csv or .jsonl file to write.")],
    task: Annotated[str | None, Option(help="The rows' task. Default: inferred for each row.")] = None,
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN...", help="The columns to read. Default: the task's own.")
    ] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="NAME...", help="The columns of a FILE that has no header.")
    ] = None,
    router: Annotated[
        str, Option(help="How to infer the task: gaussian, key, blend, all_classes or a plugin's.")
    ] = "gaussian",
    encoding: Annotated[str, Option(help="The encoding of FILE.")] = "utf-8",
    verbatim: Annotated[
        bool, Option("--verbatim", help="In a CSV, do not escape what a spreadsheet would run.")
    ] = False,
    backbone: MovedBackbone = None,
    plugin: Plugins = None,
) -> None:
    """Predict for each row of a file, and add the columns prediction, task and confidence."""
    from mocl_dist.commands.predicting import label_file

    rows = label_file(
        model_dir,
        file,
        output,
        task=task,
        text=text or (),
        columns=columns or None,
        router=router,
        encoding=encoding,
        verbatim=verbatim,
        backbone=backbone,
        plugins=plugin or (),
    )
    print(f"wrote {output}: {rows:,} rows")
