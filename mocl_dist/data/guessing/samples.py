"""Some rows of a file, for guessing its layout."""

from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from mocl_dist.data.columns import NESTED, Table, parse_nested
from mocl_dist.data.guessing import names
from mocl_dist.data.guessing.grouping import Files
from mocl_dist.data.guessing.profiles import NUMBER, profile
from mocl_dist.data.nested import fold
from mocl_dist.data.readers.files import read_batches
from mocl_dist.data.sources import aligned_lines

SAMPLE_BATCHES, BATCH_ROWS, SAMPLE_ROWS = 100, 1000, 10_000
RUN_ROWS = 25  # neighbours are kept together, since rows that share a text usually are neighbours
_USUALLY_NESTED = (*names.CHOICES, "messages", "conversations", "translation", "answers")


def read_sample(files: Files, encoding: str, columns: list[str] | None = None) -> pa.Table:
    """Samples rows from all over the file, because it may be sorted by its label."""
    if isinstance(files, Path):
        batches = read_batches(files, (), encoding, columns, limited=True, warn=lambda _: None)
    else:
        batches = iter(aligned_lines({name: str(file) for name, file in files.items()}, encoding))
    parts = [pa.table(_thinned(batch, BATCH_ROWS)) for batch in islice(batches, SAMPLE_BATCHES)]
    if not parts:
        return pa.table({})
    # The questions of a SQuAD table are unpacked batch by batch, and may differ in their columns.
    is_uniform = all(part.schema == parts[0].schema for part in parts)
    sample = _thinned(
        pa.concat_tables(parts, promote_options="none" if is_uniform else "default"), SAMPLE_ROWS
    )
    fields = map(_nested_if_spelt, sample.schema, sample.columns)
    return pa.table(sample.columns, schema=pa.schema(fields, sample.schema.metadata))


def lacks_header(sample: pa.Table) -> bool:
    """Whether the names of the columns are really a first row of data.

    They are if a name recurs among its column's values, as a label does. But a usual column name that does
    not recur shows a real header, as in `text,spam` over spam and ham. Without labels, they are data only if
    every name is a sentence.
    """
    numbered = sample.rename_columns([str(place) for place in range(sample.num_columns)])
    columns = [
        (name.strip(), profile(numbered, place))
        for name, place in zip(sample.schema.names, numbered.schema.names, strict=True)
    ]
    usual = {*names.INPUTS, *names.LABELS, *names.CLASSES, *names.TARGETS}
    recurring = {fold(name) for name, column in columns if name in column.counts}
    if not usual.isdisjoint({fold(name) for name, _ in columns} - recurring):
        return False
    if recurring - set(names.INPUTS):
        return True
    texts = [name for name, column in columns if column.share(NUMBER) < 1]
    are_sentences = all(len(name.split()) > 3 or name.endswith((".", "!", "?", "。")) for name in texts)
    return bool(texts) and are_sentences and not any(column.is_categorical for _, column in columns)


def _thinned(table: Table, rows: int) -> Table:
    return table.filter(np.arange(len(table)) // RUN_ROWS % (1 + len(table) // rows) == 0)


def _nested_if_spelt(field: pa.Field, values: pa.ChunkedArray) -> pa.Field:
    """Marks a text column as nested if it holds lists or objects, as pandas writes them in a CSV.

    Only columns with a usually nested name are marked. Under any other name, such text may be meant
    literally.
    """
    if fold(field.name) not in _USUALLY_NESTED or field.type != pa.string():
        return field
    cells = [parse_nested(text or "") for text in values[:RUN_ROWS].to_pylist()]
    # A path can reach into such text, but a whole cell is never read as a list of references.
    has_paths = fold(field.name) in names.CHOICES or not any(
        isinstance(cell, list) and cell and isinstance(cell[0], str) for cell in cells
    )
    return field.with_metadata(NESTED) if has_paths and None not in cells else field
