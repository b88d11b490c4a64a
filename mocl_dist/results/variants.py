"""Reading a sweep's variants. Each is a sweep of its own, in a folder under OUT/NAME/variants."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mocl_dist.errors import InputError, nearest
from mocl_dist.results.comparisons import comparisons_table
from mocl_dist.results.files import (
    PREDICTIONS,
    PackedTables,
    read_manifest,
    read_tables,
    write_table,
    write_tables,
)
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec.variants import BARE_AXIS
from mocl_dist.store import Folder, digest

VARIANTS = "variants"


def load_results(path: str | os.PathLike[str]) -> dict[str, pa.Table]:
    """Reads the results of a sweep. It imports neither Ray nor PyTorch.

    Args:
        path: The sweep's folder or URI, such as "results/demo".

    Returns:
        Its Arrow tables by name, such as "scores" and "trials".
    """
    return read_results(Folder.at(path))


def read_results(sweep: Folder, names: Collection[str] = SCHEMAS) -> dict[str, pa.Table]:
    """Read a sweep's tables. Until it has joined those of its variants, they are joined here."""
    manifest = read_manifest(sweep)
    if not manifest.variants or manifest.state != "running":
        return read_tables(sweep, names)

    def join(name: str) -> pa.Table:
        if name == "comparisons":
            return comparisons_table(read_variants(sweep))
        return _joined(
            {each: read_tables(variant_folder(sweep, each), [name])[name] for each in manifest.variants}
        )

    return {name: join(name) for name in names}


def variant_folder(sweep: Folder, variant: str | None) -> Folder:
    """Return the folder of a variant, or the sweep's own folder if `variant` is None.

    The folder's name is part of the stored format. Its digest separates names that differ only in case.
    """
    if variant is None:
        return sweep
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", variant)[:80].strip(".-")
    return sweep.child(VARIANTS, f"{readable}-{digest(variant)[:6]}")


def read_variants(sweep: Folder) -> list[NamedSweep]:
    """Read each variant of the sweep, or the sweep itself if it has no variants."""
    folders = [variant_folder(sweep, each) for each in read_manifest(sweep).variants or []]
    return [read_variant(folder) for folder in folders or [sweep]]


def read_variant(folder: Folder) -> NamedSweep:
    manifest, tables = read_manifest(folder), PackedTables(folder, SCHEMAS.keys() - {"comparisons"})
    return NamedSweep(tables, manifest, manifest.variant, manifest.axes)


def choose_variant(sweep: Folder, wanted: str | None) -> Folder:
    """Find the variant called `wanted`, or else the first that has all its parts, such as "module=lora"."""

    def parts(name: str) -> set[str]:
        return {part.strip() for part in name.split(",")}

    names = read_manifest(sweep).variants
    if wanted is None:
        return variant_folder(sweep, names[0] if names else None)
    if wanted in names:
        return variant_folder(sweep, wanted)
    fitting = [name for name in names if parts(wanted) <= parts(name)]
    if not fitting:
        way_out = nearest(wanted, names) if names else "it has no variants"
        raise InputError(f'--variant: the sweep has no "{wanted}"; {way_out}')
    return variant_folder(sweep, fitting[0])


def write_joined_tables(sweep: Folder, variants: Sequence[NamedSweep]) -> None:
    """Write the variants' tables end to end, and the comparisons across them."""
    for name, schema in SCHEMAS.items():
        if name in PREDICTIONS:
            parts = (_labelled(each.tables[name].select(schema.names), each.name) for each in variants)
            write_table(sweep, name, schema, parts)
        elif name == "comparisons":
            write_tables(sweep, {name: comparisons_table(variants)})
        else:
            write_tables(sweep, {name: joined_table(variants, name)})


def joined_table(variants: Sequence[NamedSweep], name: str) -> pa.Table:
    return _joined({each.name: each.tables[name] for each in variants})


def _joined(by_variant: Mapping[str, pa.Table]) -> pa.Table:
    tables = [_labelled(table, variant) for variant, table in by_variant.items()]
    return pa.concat_tables(tables, promote_options="permissive")


def _labelled(table: pa.Table, variant: str) -> pa.Table:
    return table.set_column(table.column_names.index("variant"), "variant", pa.repeat(variant, len(table)))


def sweep_file_of(manifests: Sequence[Manifest]) -> dict[str, Any]:
    """Return the fields of one sweep file that repeats all these variants under the same names."""
    files = {each.variant: each.sweep_file() for each in manifests}
    if None in files:
        return files[None]
    shared = _shared(list(files.values()))
    variants = {name: _own_fields(file, shared) for name, file in files.items()}
    return shared | {"variants": {BARE_AXIS: variants}}


def _shared(files: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the fields on which all the files agree, looking one level into each section.

    `tasks` is shared whole or not at all, because overriding one field of a task changes its others.
    """
    shared = {}
    for name, first in files[0].items():
        values: list[Any] = [file.get(name) for file in files]
        if all(value == first for value in values):
            shared[name] = first
        elif name != "tasks" and all(isinstance(value, dict) for value in values):
            shared[name] = {
                key: each for key, each in first.items() if all(v.get(key) == each for v in values)
            }
    return shared


def _own_fields(file: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    own = {}
    for name, value in file.items():
        if shared.get(name) == value:
            continue
        if name in shared:  # only a part of this section is shared
            own[name] = {key: each for key, each in value.items() if key not in shared[name]}
        else:
            own[name] = value
    return own
