"""Writing a table batch by batch, so that the file appears whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from mocl_dist.errors import InputError

ENDINGS = (".parquet", ".csv", ".jsonl")


class Output:
    def __init__(self, path: Path, file: IO[bytes], cleanup: ExitStack) -> None:
        self._path, self._file, self._cleanup = path, file, cleanup
        self._ending = path.suffix.lower()
        self._writer: Any = None

    def write(self, batch: pa.RecordBatch | pa.Table) -> None:
        names = batch.schema.names
        if self._ending != ".csv" and len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise InputError(f'{self._path}: two columns are called "{repeated}"; rename one, or write .csv')
        if self._ending == ".jsonl":
            self.write_objects(batch.to_pylist())
            return
        if self._ending == ".csv":
            batch = pa.table([_flat(column) for column in batch.columns], names=names)
        if self._writer is None:
            kind = pyarrow.csv.CSVWriter if self._ending == ".csv" else pq.ParquetWriter
            self._writer = self._cleanup.enter_context(kind(self._file, batch.schema))
        self._writer.write(batch)

    def write_objects(self, rows: Iterable[dict[str, Any]]) -> None:
        """To a .jsonl file."""
        self._file.writelines(f"{_json(row)}\n".encode() for row in rows)

    def _finish(self) -> None:
        if self._writer is None and self._ending == ".parquet":  # an empty file is not valid Parquet
            self.write(pa.table({}))


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[Output]:
    path = Path(path)
    if path.suffix.lower() not in ENDINGS or path.is_dir():
        raise InputError(f"{path}: the output must be a file that ends in {', '.join(ENDINGS)}")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    try:
        with file, ExitStack() as cleanup:
            output = Output(path, file, cleanup)
            yield output
            output._finish()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity
        return _json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def _flat(column: pa.Array) -> pa.Array:
    """CSV has no lists, records or bytes, so they are written as JSON."""
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return pa.array(
            [None if value is None else _json(value) for value in column.to_pylist()], pa.string()
        )
    return column
