"""Reading and writing the files of OUT/NAME."""

import io
import json
import os
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from mocl_dist.errors import InputError
from mocl_dist.migrations.results import FIRST_TABLES, upgraded_manifest, upgraded_table
from mocl_dist.results.manifest import FORMAT, Manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.store import Folder

MANIFEST, SUMMARY, REPORT, BEST, TABLES = "sweep.json", "summary.json", "report.html", "best.yaml", "tables"
JOURNAL = "optuna.log"


def load_results(path: str | os.PathLike[str]) -> dict[str, pa.Table]:
    """Reads the results of a sweep. It imports neither Ray nor PyTorch.

    Args:
        path: The sweep's folder or URI, such as "results/demo".

    Returns:
        Its Arrow tables by name, such as "scores" and "trials".
    """
    folder = Folder.at(path)
    read_manifest(folder)
    return read_tables(folder, SCHEMAS)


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


def read_tables(folder: Folder, names: Iterable[str]) -> dict[str, pa.Table]:
    return {name: _read_table(folder, name) for name in names}


def _read_table(folder: Folder, name: str) -> pa.Table:
    schema, data = SCHEMAS[name], folder.read(f"{TABLES}/{name}.parquet")
    if data is None and name not in FIRST_TABLES:
        return schema.empty_table()
    try:
        table = pq.read_table(pa.BufferReader(data or b""))
    except (pa.ArrowInvalid, OSError):
        raise InputError(
            f"{folder}/{TABLES}/{name}.parquet is missing or damaged; repeat the sweep to rebuild it"
        ) from None
    return upgraded_table(table, schema)


def write_tables(folder: Folder, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        file = io.BytesIO()
        pq.write_table(
            table.replace_schema_metadata({"mocl_dist.format": str(FORMAT)}), file, compression="zstd"
        )
        folder.write(f"{TABLES}/{name}.parquet", file.getvalue())
