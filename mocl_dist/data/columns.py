"""Finding a column by its name, and its values as text."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.errors import InputError, nearest

TEXT = pa.large_string()  # a task's texts can pass the 2 GB of `pa.string`


def fold(name: str) -> str:
    """What is left of a name when case and stray spaces are ignored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def plain_label(label: str) -> str:
    """Without what nobody can see: outer spaces, and whether an accent is a character of its own."""
    return unicodedata.normalize("NFC", label.strip())


def find_column(names: Sequence[str], wanted: str) -> int:
    found = [n for n, name in enumerate(names) if name == wanted]
    found = found or [n for n, name in enumerate(names) if fold(name) == fold(wanted)]
    if len(found) > 1:
        places = " and ".join(str(n + 1) for n in found)
        raise InputError(f'columns {places} are each called "{wanted}"; rename all but one')
    if not found:
        raise InputError(f'no column "{wanted}"; {nearest(wanted, (name[:40] for name in names))}')
    return found[0]


def text_column(table: pa.Table | pa.RecordBatch, name: str) -> pa.Array:
    """The column's values as strings, with "" for a missing one."""
    values = table.column(find_column(table.schema.names, name))
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)  # how pandas marks a missing value
    try:
        values = values.cast(TEXT).fill_null("")
    except pa.ArrowException:
        raise InputError(f'column "{name}" holds {values.type}; give a column of text or numbers') from None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
