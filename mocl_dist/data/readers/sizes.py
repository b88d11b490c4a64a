"""Refusing a source that is too large, before the slow work of parsing it."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from mocl_dist.data import limits
from mocl_dist.data.progress import with_progress
from mocl_dist.errors import InputError

BLOCK_BYTES = 2**20


def require_size(rows: int, size: int) -> None:
    if rows > limits.MAX_ROWS:
        raise InputError(f"its rows pass the limit of {limits.MAX_ROWS:,}; give a sample")
    if size > limits.MAX_SOURCE_BYTES:
        raise InputError(f"unpacked, it passes the limit of {limits.MAX_SOURCE_BYTES:,} bytes; give a sample")


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = size = 0
    for batch in batches:
        rows, size = rows + len(batch), size + unpacked_bytes(batch)
        require_size(rows, size)
        yield batch


def unpacked_bytes(batch: pa.RecordBatch) -> int:
    return sum(
        (column.dictionary_decode() if pa.types.is_dictionary(column.type) else column).nbytes
        for column in batch.columns
    )


def scan(file: Path, has_a_row_a_line: bool) -> None:
    """Refuses a file with too many bytes or rows, counting the line ends outside quotation marks.

    It reads the whole file, because a gzip declares its size only modulo 4 GB.
    """
    require_size(0, file.stat().st_size)
    lines = size = quotes = 0
    with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as stream:
        for block in with_progress(iter(lambda: stream.read(BLOCK_BYTES), b""), file.name, "bytes seen", len):
            if has_a_row_a_line:
                parts = block.split(b'"') if b'"' in block else [block]
                lines += b"".join(parts[quotes % 2 :: 2]).count(b"\n")
                quotes += len(parts) - 1
            size += len(block)
            require_size(lines - 1, size)  # one may be the header
