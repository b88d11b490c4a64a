import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mocl_dist.errors import InputError


def init(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Your data files.")],
    output: Annotated[Path, Option(help="The sweep file to write.")] = Path("sweep.yaml"),
    encoding: Annotated[str, Option(help="The encoding of the CSV and JSON files.")] = "utf-8",
) -> None:
    """Write a commented sweep file from your data files."""
    from mocl_dist.data.scaffold import scaffold

    text = scaffold(files, output, encoding)
    try:
        with ExitStack() as undo:
            with output.open("x", encoding="utf-8") as file:
                undo.callback(output.unlink)
                file.write(text)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}; give another --output") from None
    print(f"wrote {output}; check its guesses, then run: mocl-dist sweep {shlex.quote(str(output))}")
