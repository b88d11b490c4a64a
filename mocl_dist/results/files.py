"""Reading and writing the files of OUT/NAME."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from mocl_dist.errors import InputError
from mocl_dist.migrations.results import FIRST_TABLES, upgraded_manifest, upgraded_table
from mocl_dist.results.manifest import FORMAT, Manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.store import Folder

MANIFEST, SUMMARY, REPORT, BEST, TABLES = "sweep.json", "summary.json", "report.html", "best.yaml", "tables"
JOURNAL = "optuna.log"
JOURNAL_PARTS = "optuna.parts"  # its newest entries, in a bucket
PREDICTIONS = ("predictions", "earlier_predictions")  # the tables that grow with the number of test rows


def read_manifest(folder: Folder) -> Manifest:
    text = folder.read(MANIFEST)
    if text is None:
        raise InputError(f"{folder}: no sweep here; give OUT/NAME, the folder that holds {MANIFEST}")
    try:
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            raise InputError(f"{folder}: written in format {fields['format']}; upgrade mocl_dist to read it")
        return Manifest.model_validate(upgraded_manifest(fields))
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder}/{MANIFEST} is damaged; repeat the sweep's command to rebuild it"
        ) from None


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(MANIFEST, manifest.model_dump_json(indent=1).encode())


class PackedTables(Mapping[str, pa.Table]):
    """A sweep's tables. Its predictions stay compressed, and are unpacked anew on every access."""

    def __init__(self, folder: Folder, names: Iterable[str]) -> None:
        self._folder = folder
        self._files = {name: folder.read(_path(name)) for name in PREDICTIONS}
        self._tables = read_tables(folder, [name for name in names if name not in PREDICTIONS])

    def __getitem__(self, name: str) -> pa.Table:
        return _unpack(self._folder, name, self._files[name]) if name in self._files else self._tables[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._tables, *self._files])

    def __len__(self) -> int:
        return len(self._tables) + len(self._files)


def read_tables(folder: Folder, names: Iterable[str]) -> dict[str, pa.Table]:
    return {name: _unpack(folder, name, folder.read(_path(name))) for name in names}


def _path(table: str) -> str:
    return f"{TABLES}/{table}.parquet"


def _unpack(folder: Folder, name: str, data: bytes | None) -> pa.Table:
    schema = SCHEMAS[name]
    if data is None and name not in FIRST_TABLES:
        return schema.empty_table()
    try:
        table = pq.read_table(pa.BufferReader(data or b""))
    except (pa.ArrowInvalid, OSError):
        raise InputError(
            f"{folder}/{_path(name)} is missing or damaged; repeat the sweep to rebuild it"
        ) from None
    return upgraded_table(table, schema)


def write_tables(folder: Folder, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        write_table(folder, name, table.schema, [table])


def write_table(folder: Folder, name: str, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
    """Writes a table part by part, so that only one part need be in memory."""
    file = io.BytesIO()
    with pq.ParquetWriter(
        file, schema.with_metadata({"mocl_dist.format": str(FORMAT)}), compression="zstd"
    ) as writer:
        for part in parts:
            writer.write_table(part)
    folder.write(_path(name), file.getvalue())
