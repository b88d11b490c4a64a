"""Arguments in, exit code out. Each command imports what it needs, so that `--help` is instant."""

import logging
import os
import re
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from mocl_dist.errors import InputError, WorkError

SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}
app = typer.Typer(
    help="Continual learning with MoCL, as resumable sweeps on Ray.", no_args_is_help=True, **SETTINGS
)

SweepFolder = Annotated[str, Argument(metavar="OUT/NAME", help="A sweep's folder or URI.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL_DIR", help="An export's folder.")]
MovedBackbone = Annotated[str | None, Option(help="Where the export's backbone is now, if it moved.")]


Format = Literal["html", "markdown", "latex", "csv"]


@app.command()
def sweep(
    name_or_file: Annotated[str, Argument(help="A preset (see `mocl-dist list`) or a sweep file.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="As params.lr=1e-2.")
    ] = None,
    data_dir: Annotated[Path | None, Option(help="Read the data from here, not from the hub.")] = None,
    out: Annotated[str | None, Option(help="A folder or URI. Default: $MOCL_DIST_OUT, or ./results.")] = None,
    no_search: Annotated[bool, Option("--no-search", help="Run the given parameters only.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the data and print the plan.")] = False,
    workers: Annotated[
        int | None, Option(min=1, help="Default: the cluster's GPUs, or what its CPUs feed.")
    ] = None,
) -> None:
    """Tune, train and score. Running it again resumes, and trains nothing twice."""
    from mocl_dist.driver.places import out_folder
    from mocl_dist.spec import load_sweep

    if dry_run:
        spec = load_sweep(name_or_file, overrides or (), data_dir)
        from mocl_dist.driver.dry_run import describe_plan
        from mocl_dist.driver.preparing import prepare

        print(*describe_plan(prepare(spec, not no_search), out_folder(out), workers), sep="\n")
        return
    from mocl_dist.driver.sweeping import run_sweep

    run_sweep(
        name_or_file, overrides or (), data_dir=data_dir, out=out, search=not no_search, workers=workers
    )


@app.command("list")
def list_presets() -> None:
    """Show the presets."""
    from mocl_dist.spec import preset_names, read_preset

    for name in preset_names():
        print(f"{name:16}{read_preset(name).description}")


@app.command()
def init(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Your data files.")],
    output: Annotated[Path, Option(help="The sweep file to write.")] = Path("sweep.yaml"),
    encoding: Annotated[str, Option(help="Of all the CSV and JSON files.")] = "utf-8",
) -> None:
    """Write a commented sweep file from your data files."""
    from mocl_dist.data.scaffold import scaffold

    text = scaffold(files, output, encoding)
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}; give another --output") from None
    print(f"wrote {output}; check its guesses, then run: mocl-dist sweep {shlex.quote(str(output))}")


@app.command()
def status(folder: SweepFolder) -> None:
    """Show how far a running or dead sweep is."""
    from mocl_dist.driver.upkeep import describe_status
    from mocl_dist.store import Folder

    print(*describe_status(Folder.at(folder)), sep="\n")


@app.command()
def report(
    folder: SweepFolder,
    format: Annotated[
        Format, Option(help="html rewrites report.html; the others print the tables.")
    ] = "html",
) -> None:
    """Rebuild the report from the tables, also of an unfinished sweep."""
    from mocl_dist.report.formats import render_tables
    from mocl_dist.report.html import render_html
    from mocl_dist.results.files import read_manifest, read_tables
    from mocl_dist.results.schemas import SCHEMAS
    from mocl_dist.store import Folder

    place = Folder.at(folder)
    manifest = read_manifest(place)
    tables = read_tables(place, SCHEMAS.keys() - {"predictions"})
    if format == "html":
        place.write("report.html", render_html(tables, manifest).encode())
        print(f"{place}/report.html")
    else:
        print(render_tables(tables, manifest, format), end="")


@app.command()
def gc(
    out: Annotated[
        str | None, Argument(metavar="[OUT]", help="Default: $MOCL_DIST_OUT, or ./results.")
    ] = None,
    delete: Annotated[bool, Option("--delete", help="Delete them too.")] = False,
) -> None:
    """List the stored stages and scores that no sweep under OUT uses."""
    from mocl_dist.driver.places import out_folder, store_in
    from mocl_dist.driver.upkeep import unused_entries

    root = out_folder(out)
    unused = unused_entries(root)
    for key, size in unused.items():
        print(f"{key}  {size:,} bytes")
        if delete:
            store_in(root).remove(key)
    ending = "; deleted" if delete else "; --delete deletes them" if unused else ""
    print(f"{len(unused)} unused, {sum(unused.values()) / 1e6:,.1f} MB{ending}")


@app.command()
def export(
    folder: SweepFolder,
    model_dir: Annotated[Path, Argument(help="A new folder.")],
    method: Annotated[str | None, Option(help="Default: the first.")] = None,
    config: Annotated[str | None, Option(help="given or tuned. Default: tuned, if there is one.")] = None,
    order: Annotated[int | None, Option(help="From 1. Default: the first.")] = None,
    seed: Annotated[int | None, Option(help="Default: the first.")] = None,
) -> None:
    """Save one run as a small model folder."""
    from mocl_dist.driver.exporting import export_run
    from mocl_dist.store import Folder

    print(f"wrote {model_dir}: {export_run(Folder.at(folder), model_dir, method, config, order, seed)}")


@app.command()
def predict(
    model_dir: ModelFolder,
    file: Annotated[Path, Argument(help="The rows to label.")],
    output: Annotated[Path, Option(help="A .parquet, .csv or .jsonl file.")],
    task: Annotated[str | None, Option(help="Default: inferred for each row.")] = None,
    text: Annotated[list[str] | None, Option(metavar="COLUMN...", help="Default: the task's own.")] = None,
    router: Annotated[str, Option(help="How to infer the task: gaussian, key or blend.")] = "gaussian",
    encoding: Annotated[str, Option(help="Of FILE.")] = "utf-8",
    backbone: MovedBackbone = None,
) -> None:
    """Label a file: its rows and columns, plus prediction, task and confidence."""
    from mocl_dist.driver.labelling import label_file

    rows = label_file(model_dir, file, output, task, text or (), router, encoding, backbone)
    print(f"wrote {output}: {rows:,} rows")


@app.command()
def learn(
    model_dir: ModelFolder,
    task: Annotated[str, Option(help="The new task's name.")],
    train: Annotated[Path, Option(help="Its labelled rows.")],
    text: Annotated[list[str], Option(metavar="COLUMN...", help="The columns that the model reads.")],
    label: Annotated[str, Option(metavar="COLUMN")],
    output: Annotated[Path, Option(help="A new folder.")],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="As lr=0.02 epochs=10.")
    ] = None,
    backbone: MovedBackbone = None,
) -> None:
    """Add a task to an export, with no old data, into a new folder."""
    from mocl_dist.runs.exports import require_vacant
    from mocl_dist.runs.learner import Learner
    from mocl_dist.spec.overrides import merge, parse_override

    require_vacant(output)
    fields: dict[str, Any] = {}
    for setting in settings or ():
        fields = merge(fields, parse_override(re.sub(r"^(params|data)\.", "", setting), ()))
    for name in fields.keys() & {"task", "train", "text", "label"}:
        raise InputError(f"{name}: give it as --{name}")
    learner = Learner.load(model_dir, backbone=backbone)
    learner.learn(task, train, text=text, label=label, **fields).save(output)
    print(f"wrote {output}: {', '.join(learner.tasks)}")


def main() -> None:
    _run(app, "mocl-dist")


def sweep_main() -> None:
    alone = typer.Typer(**SETTINGS)
    alone.command()(sweep)
    _run(alone, "python -m mocl_dist.sweep")


def _run(command: typer.Typer, name: str) -> None:
    from mocl_dist.driver.console import ConsoleHandler, console

    logger = logging.getLogger("mocl_dist")
    logger.addHandler(ConsoleHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # `ray job stop`, Slurm and Kubernetes send SIGTERM. Typer turns KeyboardInterrupt into exit code 130.
    for stop in (signal.SIGTERM, signal.SIGINT):  # a script's background job starts with SIGINT ignored
        signal.signal(stop, signal.default_int_handler)
    try:
        command(_one_value_each("--text", sys.argv[1:]), prog_name=name)
    except (InputError, WorkError) as error:
        console.print(f"error: {error}", style="red")
        sys.exit(2 if isinstance(error, InputError) else 1)


def _one_value_each(option: str, arguments: list[str]) -> list[str]:
    """`--text a b` as `--text a --text b`, which is what Typer can read. A `key=value` ends the list."""
    spread: list[str] = []
    for argument in arguments:
        if spread[-2:-1] == [option] and not argument.startswith("-") and "=" not in argument:
            spread.append(option)
        spread.append(argument)
    return spread
