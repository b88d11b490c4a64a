"""The one reader of data files, for tasks and for prediction."""

import gzip
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from mocl_dist.data.columns import without_views
from mocl_dist.data.progress import with_progress
from mocl_dist.data.readers.delimited import read_delimited
from mocl_dist.data.readers.json_rows import json_objects, read_json
from mocl_dist.data.readers.memory import split_table, to_arrow
from mocl_dist.data.readers.placeholders import refuse_placeholders
from mocl_dist.data.readers.questions import question_batches
from mocl_dist.data.readers.sizes import bounded, require_size, scan, unpacked_bytes
from mocl_dist.data.readers.text_files import BATCH_CHARACTERS, BATCH_ROWS, Warn, read_lines, to_batches
from mocl_dist.data.readers.wanted import reporting_turns, with_columns
from mocl_dist.data.readers.workbooks import read_workbook
from mocl_dist.errors import InputError, prefixed
from mocl_dist.spec.loading import locate

log = logging.getLogger(__name__)

DELIMITED_ENDINGS = (".csv", ".tsv", ".tab", ".txt")
WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
PROBE_ROWS = 128


def read_batches(
    path: str | os.PathLike[str],
    wanted: Sequence[str] = (),
    encoding: str = "utf-8",
    columns: list[str] | None = None,
    *,
    limited: bool = False,
    warn: Warn = log.warning,
) -> Iterator[pa.RecordBatch]:
    """Reads all of a file's rows and columns in batches, and raises if it lacks a `wanted` column.

    It yields at least one batch. With `limited`, the file must be small enough to be a task's source.
    """
    with _reading(path, encoding) as file:
        if limited and (holds_text(file) or file.suffix.lower() == ".gz"):
            scan(file, has_a_row_a_line=holds_text(file) and _ending(file) != ".json")

        def report(text: str) -> None:
            warn(f"{file.name}: {text}")

        batches = _batches(file, wanted, encoding, columns, limited, report)
        batches = with_columns(bounded(batches) if limited else batches, wanted)
        yield from reporting_turns(batches, wanted, report)


def typed_json_rows(path: Path, wanted: Sequence[str], encoding: str) -> Iterator[dict[str, Any]] | None:
    """A JSON file's rows with their own types, which `read_batches` turns to text. None for other files."""
    file = locate(path)
    return json_objects(file, wanted, encoding) if file and _ending(file) in JSON_ENDINGS else None


def has_header_row(file: Path) -> bool:
    """Whether the file is of a kind that has a header row, so that `columns` applies to it."""
    return _ending(file) in DELIMITED_ENDINGS + WORKBOOK_ENDINGS


def holds_text(file: Path) -> bool:
    """Whether the file is in a text format, so that `encoding` applies to it."""
    return _ending(file) in DELIMITED_ENDINGS + JSON_ENDINGS


def read_line_file(path: str | os.PathLike[str], column: str, encoding: str) -> Iterator[pa.RecordBatch]:
    """A file of one value a line. Empty lines count, since other files are aligned with it."""
    with _reading(path, encoding) as file:
        scan(file, has_a_row_a_line=True)
        lines = ([line.rstrip("\r\n")] for line in read_lines(file, encoding))
        yield from bounded(to_batches([column], lines))


@contextmanager
def _reading(path: str | os.PathLike[str], encoding: str) -> Iterator[Path]:
    file = locate(path)
    if file is None:
        raise InputError(f"{path}: no such file")
    try:
        with prefixed(str(file)):
            refuse_placeholders(file)
            yield file
    except UnicodeEncodeError:
        raise InputError(
            f"{file}: it holds half of a \\ud800-style pair; mend or delete that escape"
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{file}: not {encoding} text ({getattr(error, 'reason', error)}); save it as UTF-8, "
            "or set `encoding` (--encoding for init and predict), as in cp1252 or utf-16"
        ) from None
    except (OSError, EOFError, zlib.error, BadZipFile, ParseError, KeyError, pa.ArrowException) as error:
        raise InputError(f"{file}: cannot be read ({error}); check its ending, or save it again") from None


def _batches(
    file: Path, wanted: Sequence[str], encoding: str, columns: list[str] | None, limited: bool, warn: Warn
) -> Iterator[pa.RecordBatch]:
    ending = _ending(file)
    if file.is_dir():
        return question_batches(_read_saved_dataset(file, limited))
    if ending in DELIMITED_ENDINGS:
        return read_delimited(file, wanted, encoding, columns, warn)
    if ending in JSON_ENDINGS:
        return read_json(file, wanted, encoding)
    if ending in (".parquet", ".pq"):
        return question_batches(_read_parquet(file, limited))
    if file.suffix.lower() in WORKBOOK_ENDINGS:
        return read_workbook(file, wanted, columns, warn)
    raise InputError("unknown kind of file; save it as .csv, .tsv, .jsonl, .json, .parquet or .xlsx")


def _ending(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _read_parquet(file: Path, limited: bool) -> Iterator[pa.RecordBatch]:
    with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as stream:
        parquet = pq.ParquetFile(stream)
        if limited:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            require_size(parquet.metadata.num_rows, sum(group.total_byte_size for group in groups))
        if parquet.metadata.num_rows == 0:
            yield pa.RecordBatch.from_pylist([], parquet.schema_arrow)
        # A repeated value is stored once, so only unpacking a few rows at a time shows how large they are.
        probes = with_progress(parquet.iter_batches(PROBE_ROWS), file.name, "rows seen", len)
        largest = max(map(unpacked_bytes, bounded(probes) if limited else probes), default=0)
        rows = min(BATCH_ROWS, PROBE_ROWS * (1 + BATCH_CHARACTERS // (1 + largest)))
        yield from with_progress(map(without_views, parquet.iter_batches(rows)), file.name, "rows read", len)


def _read_saved_dataset(folder: Path, limited: bool) -> Iterator[pa.RecordBatch]:
    if not (folder / "state.json").is_file():
        splits = sorted(state.parent for state in folder.glob("*/state.json"))
        if not splits:
            raise InputError("this folder was not saved by `datasets`; name a file")
        if len(splits) > 1:
            raise InputError(f"it holds several splits; name one, as in {splits[0]}")
        folder = splits[0]
    import datasets

    try:
        dataset = datasets.Dataset.load_from_disk(str(folder))
        if limited:
            require_size(len(dataset), dataset.data.nbytes)
        batches = split_table(to_arrow(dataset, range(dataset.num_columns)))
        return with_progress(batches, folder.name, "rows read", len)
    except ValueError as error:
        raise InputError(f"cannot be read ({error}); save it again") from None
