"""Checking a source against the columns that are wanted of it, whatever its format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from mocl_dist.data.columns import MissingColumnError, cell_values, column_paths, has_column
from mocl_dist.data.conversations import messages_of, parts_of
from mocl_dist.data.nested import fold, split_path
from mocl_dist.data.readers.text_files import Warn

_UNREAD = {"system": "a system message", "history": "earlier turns"}


def with_columns(batches: Iterable[pa.RecordBatch], wanted: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Passes the batches on, and raises if they lack a wanted column.

    A path may first appear in the last row. Until it does, one batch is held back, so that a small source is
    refused before any of it is used.
    """
    unseen, held = list(wanted), None
    for batch in batches:
        for name in unseen:
            if split_path(batch.schema.names, name) is None:
                raise MissingColumnError.among(name, column_paths(batch))
        unseen = [name for name in unseen if not has_column(batch, name)]
        if held is not None:
            yield held
        held = batch if unseen else None
        if not unseen:
            yield batch
    if held is not None:
        raise MissingColumnError.among(unseen[0], column_paths(held))


def reporting_turns(
    batches: Iterable[pa.RecordBatch], wanted: Sequence[str], warn: Warn
) -> Iterator[pa.RecordBatch]:
    """Passes the batches on, and then warns of the parts of conversations that the model does not read."""
    folded = set(map(fold, wanted))
    columns = [name.removesuffix(".user") for name in wanted if name.endswith(".user")]
    unread = [(name, part) for name in columns for part in _UNREAD if fold(f"{name}.{part}") not in folded]
    counts: Counter[tuple[str, str]] = Counter()
    for batch in batches:
        for name in dict(unread):
            for messages in filter(None, map(messages_of, cell_values(batch, name))):
                counts.update((name, part) for part, text in parts_of(messages).items() if text)
        yield batch
    for name, part in unread:
        if counts[name, part]:
            warn(
                f"the model does not read {_UNREAD[part]}, found in {counts[name, part]:,} of its "
                f"conversations; add {name}.{part} to the task's `text`"
            )
