"""What the readers of text formats share: lines in, batches of strings out."""

import codecs
import gzip
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa

from mocl_dist.data.columns import NESTED
from mocl_dist.data.limits import MAX_COLUMNS, MAX_LINE_CHARACTERS
from mocl_dist.data.progress import with_progress
from mocl_dist.errors import InputError

BATCH_ROWS, BATCH_CHARACTERS = 8192, 2**25
Warn = Callable[[str], None]  # receives a warning about input that is odd but readable


def open_text(path: Path, encoding: str) -> IO[str]:
    """Opens a text file, gzipped or not. It keeps line ends as they are, and skips a byte-order mark."""
    try:
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        if path.suffix.lower() == ".gz":
            return gzip.open(path, "rt", encoding=encoding, newline="")
        return path.open(encoding=encoding, newline="")
    except LookupError:
        raise InputError(f'`encoding`: "{encoding}" is unknown; try utf-8, cp1252 or utf-16') from None


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
        for number, line in enumerate(with_progress(lines, path.name, "lines read"), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"line {number} passes the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield line


def to_batches(
    names: Sequence[str], rows: Iterable[Sequence[str | None]], nested: Collection[str] = ()
) -> Iterator[pa.RecordBatch]:
    """Groups rows into at least one batch, so that a file without rows still has columns."""
    require_few_columns(len(names))
    schema = pa.schema(
        [pa.field(name, pa.string(), metadata=NESTED if name in nested else None) for name in names]
    )
    held: list[Sequence[str | None]] = []
    size = 0
    for row in rows:
        if len(held) == BATCH_ROWS or size > BATCH_CHARACTERS:
            yield pa.record_batch(list(zip(*held, strict=True)), schema=schema)
            held, size = [], 0
        held.append(row)
        size += sum(map(len, filter(None, row)))
    yield pa.record_batch(list(zip(*held, strict=True)) or [() for _ in names], schema=schema)


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{count:,} columns pass the limit of {MAX_COLUMNS:,}")
