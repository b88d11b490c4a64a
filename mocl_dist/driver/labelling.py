"""`predict`: a file in, and the same rows with their predictions out."""

import logging
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa

from mocl_dist.data.files import read_batches
from mocl_dist.data.output import open_output
from mocl_dist.driver.console import console
from mocl_dist.errors import InputError
from mocl_dist.runs.exports import read_export
from mocl_dist.runs.learner import Learner

log = logging.getLogger(__name__)

CHUNK_ROWS = 2048
LINE_SECONDS = 10


def label_file(
    model: Path,
    file: Path,
    output: Path,
    task: str | None,
    text: Sequence[str],
    router: str,
    encoding: str,
    backbone: str | None,
) -> int:
    """Streams, so the file may be larger than memory. Returns the number of rows."""
    if output.resolve() == file.resolve():
        raise InputError(f"--output: {output} is the input; give another file")
    own = [
        each.rendering.fields.values()
        for each in read_export(model)[0].tasks
        if each.recipe.task.name == task
    ]
    batches = read_batches(file, list(text or (own[0] if own else ())), encoding)
    rows, logged = 0, time.monotonic()
    with open_output(output) as sink, console.status("loading the model") as status:
        first = next(batches, None)  # a file that cannot be read is refused before the model loads
        learner = Learner.load(model, backbone=backbone)
        for batch in chain([first] if first is not None else [], batches):
            for start in range(0, max(len(batch), 1), CHUNK_ROWS):
                chunk = batch.slice(start, CHUNK_ROWS)
                found = learner.predict(chunk, task, text=text, router=router)
                names = _kept_names(chunk.schema.names, found.column_names, warn=rows == 0)
                added = [column.combine_chunks() for column in found.columns]
                sink.write(
                    pa.RecordBatch.from_arrays([*chunk.columns, *added], [*names, *found.column_names])
                )
                rows += len(chunk)
                status.update(f"{rows:,} rows labelled")
                if not console.is_interactive and time.monotonic() - logged > LINE_SECONDS:
                    log.info("%s rows labelled", f"{rows:,}")
                    logged = time.monotonic()
    return rows


def _kept_names(own: Sequence[str], added: Sequence[str], warn: bool) -> list[str]:
    """The file's columns, with those that the added ones would hide renamed."""
    names = []
    for name in own:
        kept = name
        while name in added and (kept in added or kept in own):
            kept = f"input_{kept}"
        if kept != name and warn:
            log.warning('the file\'s column "%s" is kept as "%s"', name, kept)
        names.append(kept)
    return names
