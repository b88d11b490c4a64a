"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SweepFile = Annotated[str, Argument(help="A preset (see `mocl-dist list`) or a sweep file.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Overrides, such as params.lr=1e-2.")
]
DataDir = Annotated[Path | None, Option(help="Read the data from here, not from the hub.")]
Out = Annotated[str | None, Option(help="The output folder or URI. Default: $MOCL_DIST_OUT, or ./results.")]
NoSearch = Annotated[bool, Option("--no-search", help="Run the given parameters only.")]
Workers = Annotated[
    int | None,
    Option(
        min=0,
        help="The number of workers; 0 works in this process, without Ray. "
        "Default: one for each GPU, or as many as the CPUs can feed.",
    ),
]
SweepFolder = Annotated[str, Argument(metavar="OUT/NAME", help="A sweep's folder or URI.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL_DIR", help="An export's folder.")]
MovedBackbone = Annotated[str | None, Option(help="Where the export's backbone is now, if it moved.")]
Plugins = Annotated[
    list[str] | None, Option("--plugin", metavar="FILE_OR_MODULE", help="A plugin that the export needs.")
]
