"""Writing a table batch by batch, so that the file appears whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from mocl_dist.errors import InputError, StorageError

ENDINGS = (".parquet", ".csv", ".jsonl")
_FORMULA = r"^[\s\pZ]*[=+\-@]"
_NUMBER = r"^\s*[+-][\d.,]*\d[\d.,]*([eE][+-]?\d+)?%?\s*$"


def escape_formulas(cells: pa.Array, except_numbers: bool = False) -> tuple[pa.Array, int]:
    """Put an apostrophe before each CSV cell that a spreadsheet would run, so that it is read as text.

    Returns the cells and how many were changed. With `except_numbers`, a cell such as "-5" is left alone.
    """
    is_formula = pc.match_substring_regex(cells, _FORMULA)
    if except_numbers:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER))
    escaped = pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
    return escaped, pc.sum(is_formula, min_count=0).as_py()


class OutputFile:
    def __init__(self, path: Path, file: IO[bytes], cleanup: ExitStack, verbatim: bool) -> None:
        self._path, self._file, self._cleanup = path, file, cleanup
        self._ending = path.suffix.lower()
        self._writer: Any = None
        self._verbatim = verbatim
        self.escaped = 0  # how many cells were changed

    def write(self, batch: pa.RecordBatch | pa.Table) -> None:
        names = batch.schema.names
        if self._ending != ".csv" and len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise InputError(f'{self._path}: two columns are called "{repeated}"; rename one, or write .csv')
        if self._ending == ".jsonl":
            self.write_objects(batch.to_pylist())
            return
        if self._ending == ".csv":
            if self._writer is None:
                self._header = self._escape(pa.array(names, pa.string())).to_pylist()
            batch = pa.table([self._escape(_flat(column)) for column in batch.columns], names=self._header)
        if self._writer is None:
            kind = pyarrow.csv.CSVWriter if self._ending == ".csv" else pq.ParquetWriter
            self._writer = self._cleanup.enter_context(kind(self._file, batch.schema))
        self._writer.write(batch)

    def write_objects(self, rows: Iterable[dict[str, Any]]) -> None:
        """Writes rows to a .jsonl file."""
        self._file.writelines(f"{_json(row)}\n".encode() for row in rows)

    def _escape(self, column: pa.Array) -> pa.Array:
        if self._verbatim or column.type not in (pa.string(), pa.large_string()):
            return column
        column, changed = escape_formulas(column, except_numbers=True)
        self.escaped += changed
        return column

    def _finish(self) -> None:
        if self._writer is None and self._ending == ".parquet":  # an empty file is not valid Parquet
            self.write(pa.table({}))


@contextmanager
def open_output(path: str | os.PathLike[str], verbatim: bool = False) -> Iterator[OutputFile]:
    """Opens an output file. Unless `verbatim`, CSV cells that a spreadsheet would run are escaped."""
    path = Path(path)
    if path.suffix.lower() not in ENDINGS or path.is_dir():
        raise InputError(f"{path}: the output must be a file that ends in {', '.join(ENDINGS)}")
    partial, output = path.with_name(f".{uuid.uuid4().hex}.partial"), None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file, ExitStack() as cleanup:
            output = OutputFile(path, file, cleanup, verbatim)
            yield output
            output._finish()
        partial.replace(path)
    except OSError as error:
        kind = InputError if output is None else StorageError
        raise kind(f"{path}: cannot be written: {error.strerror or error}") from None
    finally:
        with suppress(OSError):  # it was renamed, or never made
            partial.unlink()


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity
        return _json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def _flat(column: pa.Array) -> pa.Array:
    """CSV has no lists, records or bytes, so they are written as JSON."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    if isinstance(column.type, pa.BaseExtensionType):  # such as Parquet's UUID and JSON
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return pa.array(
            [None if value is None else _json(value) for value in column.to_pylist()], pa.string()
        )
    return column
