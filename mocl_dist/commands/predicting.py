"""The work of `predict`: it reads a file, and writes the same rows with their predictions."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pyarrow as pa

from mocl_dist.data.output import open_output
from mocl_dist.data.readers.files import read_batches, typed_json_rows
from mocl_dist.driver.console import console
from mocl_dist.errors import InputError, counted
from mocl_dist.inference.exports import read_export
from mocl_dist.inference.learner import PREDICTED, Learner

log = logging.getLogger(__name__)

CHUNK_ROWS = 2048
LINE_SECONDS = 10


def label_file(
    model: Path,
    file: Path,
    output: Path,
    *,
    task: str | None,
    text: Sequence[str],
    columns: list[str] | None,
    router: str,
    encoding: str,
    verbatim: bool,
    backbone: str | None,
    plugins: Sequence[str],
) -> int:
    """Labels a file in chunks, so that it may be larger than memory. Returns the number of rows."""
    if output.resolve() == file.resolve():
        raise InputError(f"--output: {output} is the input; give another file")
    wanted = list(text) or _columns_to_read(model, file, task, encoding, columns)
    batches = read_batches(file, wanted, encoding, columns)
    rows, logged = 0, time.monotonic()
    with open_output(output, verbatim) as sink, console.status("loading the model") as status:
        first = next(batches)  # a file that cannot be read is refused before the model loads
        names = _kept_names(first.schema.names)
        renamed = dict(zip(first.schema.names, names, strict=True))
        originals = typed_json_rows(file, wanted, encoding) if output.suffix.lower() == ".jsonl" else None
        learner = Learner.load(model, backbone=backbone, plugins=plugins)
        for batch in chain([first], batches):
            for start in range(0, max(len(batch), 1), CHUNK_ROWS):
                chunk = batch.slice(start, CHUNK_ROWS)
                found = learner.predict(chunk, task, text=text, router=router)
                if originals is None:
                    sink.write(pa.table([*chunk.columns, *found.columns], [*names, *found.column_names]))
                else:
                    sink.write_objects(
                        {renamed[name]: value for name, value in next(originals).items()} | added
                        for added in found.to_pylist()
                    )
                rows += len(chunk)
                status.update(f"{rows:,} rows labelled")
                if not console.is_interactive and time.monotonic() - logged > LINE_SECONDS:
                    log.info("%s rows labelled", f"{rows:,}")
                    logged = time.monotonic()
    if sink.escaped:
        log.warning(
            "put an apostrophe before %s that a spreadsheet would run; --verbatim keeps every value",
            counted(sink.escaped, "cell"),
        )
    return rows


def _columns_to_read(
    model: Path, file: Path, task: str | None, encoding: str, columns: list[str] | None
) -> list[str]:
    """Returns the columns that the model will read.

    Knowing them lets the reader find the file's header and delimiter for certain.
    """
    tasks = [each for each in read_export(model)[0].tasks if task in (None, each.config.task.name)]
    choices = sorted(
        {tuple(each.rendering.fields.values()) for each in tasks}, key=lambda each: (-len(each), each)
    )
    for wanted in choices if len(choices) > 1 else ():
        with suppress(InputError):
            next(read_batches(file, wanted, encoding, columns, warn=log.debug))
            return list(wanted)
    return list(choices[0]) if len(choices) == 1 else []


def _kept_names(own: Sequence[str]) -> list[str]:
    """Returns the file's column names, after renaming any that clash with the added columns."""
    names = []
    for name in own:
        kept = name
        while name in PREDICTED and (kept in PREDICTED or kept in own):
            kept = f"input_{kept}"
        if kept != name:
            log.warning('the file\'s column "%s" is kept as "%s"', name, kept)
        names.append(kept)
    return names
