"""Reading and writing the files of OUT/NAME."""

import io
import json
import os
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from mocl_dist.errors import InputError
from mocl_dist.results.manifest import FORMAT, Manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.store import Folder

MANIFEST = "sweep.json"


def load_results(path: str | os.PathLike[str]) -> dict[str, pa.Table]:
    """The tables of the sweep at OUT/NAME (a folder or URI), by name. Imports neither Ray nor PyTorch."""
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
        return Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder}/{MANIFEST} is damaged; repeat the sweep's command to rebuild it"
        ) from None


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(MANIFEST, manifest.model_dump_json(indent=1).encode())


def read_tables(folder: Folder, names: Iterable[str]) -> dict[str, pa.Table]:
    tables = {}
    for name in names:
        try:
            tables[name] = pq.read_table(pa.BufferReader(folder.read(f"tables/{name}.parquet") or b""))
        except (pa.ArrowInvalid, OSError):
            raise InputError(
                f"{folder}/tables/{name}.parquet is missing or damaged; repeat the sweep to rebuild it"
            ) from None
    return tables


def write_tables(folder: Folder, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        file = io.BytesIO()
        pq.write_table(
            table.replace_schema_metadata({"mocl_dist.format": str(FORMAT)}), file, compression="zstd"
        )
        folder.write(f"tables/{name}.parquet", file.getvalue())
