"""Tables that are already open: of pandas, Arrow or `datasets`."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from mocl_dist.data.columns import find_column, table_of, without_views
from mocl_dist.data.nested import split_path
from mocl_dist.data.progress import with_progress
from mocl_dist.data.readers.questions import HOLDERS, question_batches
from mocl_dist.data.readers.sizes import bounded, require_size
from mocl_dist.data.readers.text_files import BATCH_ROWS, Warn
from mocl_dist.data.readers.wanted import reporting_turns, with_columns
from mocl_dist.errors import prefixed


def table_batches(table: Any, wanted: Sequence[str], origin: str, warn: Warn) -> Iterator[pa.RecordBatch]:
    """Yields the `wanted` columns of an open table in batches, within the limits of a task's source."""
    with prefixed(origin):
        require_size(len(table), 0)
        names = table.column_names if hasattr(table, "column_names") else list(map(str, table.columns))
        if set(HOLDERS).isdisjoint(names) or all(split_path(names, name) for name in wanted):
            batches = iter(
                split_table(to_arrow(table, sorted({find_column(names, name) for name in wanted})))
            )
        else:
            batches = question_batches(split_table(to_arrow(table, range(len(names)))))
        batches = with_progress(with_columns(bounded(batches), wanted), origin, "rows read", len)
        yield from reporting_turns(batches, wanted, lambda text: warn(f"{origin}: {text}"))


def to_arrow(table: Any, places: Sequence[int]) -> pa.Table:
    """Converts the columns at these indices to Arrow. A data set's schema keeps its class names."""
    if isinstance(table, pa.Table | pa.RecordBatch):
        return without_views(pa.table(table).select(places))
    if hasattr(table, "with_format"):
        rows = table.with_format("arrow")[:].select(places)
        return rows.replace_schema_metadata(table.features.arrow_schema.metadata)
    return table_of(table.iloc[:, list(places)].items())


def split_table(table: pa.Table) -> list[pa.RecordBatch]:
    """Splits a table into at least one batch, so that a table without rows still has columns."""
    return table.to_batches(BATCH_ROWS) or [pa.RecordBatch.from_pylist([], table.schema)]
