import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mocl_dist.errors import InputError

log = logging.getLogger(__name__)

Format = Literal["html", "markdown", "latex", "csv"]
SUFFIXES: dict[str, Format] = {".html": "html", ".md": "markdown", ".tex": "latex", ".csv": "csv"}
COMPARISON = "comparison.html"


def report(
    folders: Annotated[
        list[str], Argument(metavar="OUT/NAME...", help="A sweep's folder or URI. Several are compared.")
    ],
    format: Annotated[
        Format | None,
        Option(
            help="html writes the page; markdown, latex and csv print its tables. "
            "Default: the format that the ending of --output names."
        ),
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help="Write only this table, such as main; in LaTeX by default.")
    ] = None,
    figures: Annotated[
        str | None, Option(metavar="DIR", help="Write every chart to this folder, as PDF and SVG.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help=f"Write here, and not to OUT/NAME/report.html, ./{COMPARISON} or the terminal.",
        ),
    ] = None,
) -> None:
    """Rebuild the report from the tables, also of an unfinished sweep, or compare sweeps."""
    from mocl_dist.report.figures import render_figures
    from mocl_dist.report.formats import render_tables
    from mocl_dist.report.html import render_page
    from mocl_dist.report.reading import read_sweeps
    from mocl_dist.results.files import REPORT
    from mocl_dist.store import Folder

    only_figures = figures is not None and not (format or table or output)
    format = format or SUFFIXES.get(output.suffix.lower() if output else "") or ("latex" if table else "html")
    if table and format == "html":
        raise InputError("--table needs --format latex, markdown or csv")
    if output and output.is_dir():
        raise InputError(f"--output: {output} is a folder; give a file's name")
    places = [Folder.at(folder) for folder in folders]
    sweeps = read_sweeps(places)
    if not only_figures:
        text = render_page(sweeps) if format == "html" else render_tables(sweeps, format, table)
        if output or format == "html":
            place, name = (places[0], REPORT) if len(places) == 1 else (Folder.at("."), COMPARISON)
            if output:
                place, name = Folder.at(output.parent), output.name
            place.write(name, text.encode())
            print(f"{place}/{name}")
        else:
            print(text, end="")
    if figures is not None:
        place = Folder.at(figures)
        for name, content in render_figures(sweeps):
            place.write(name, content)
        log.info("figures: %s", place)
