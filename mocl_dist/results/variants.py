"""Reading a sweep's variants. Each is a sweep of its own, in a folder under OUT/NAME/variants."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from mocl_dist.errors import InputError, nearest
from mocl_dist.results.comparisons import comparisons_table
from mocl_dist.results.files import read_manifest, read_tables
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec.variants import BARE_AXIS
from mocl_dist.store import Folder, digest

VARIANTS = "variants"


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
    manifest, tables = read_manifest(folder), read_tables(folder, SCHEMAS.keys() - {"comparisons"})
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


def joined_tables(variants: Sequence[NamedSweep]) -> dict[str, pa.Table]:
    """Concatenate the variants' tables, naming the variant in each row, and compare across them."""

    def labelled(table: pa.Table, name: str) -> pa.Table:
        return table.set_column(table.column_names.index("variant"), "variant", pa.repeat(name, len(table)))

    tables = {
        table: pa.concat_tables(
            [labelled(each.tables[table], each.name) for each in variants], promote_options="permissive"
        )
        for table in SCHEMAS
        if table != "comparisons"
    }
    return tables | {"comparisons": comparisons_table(variants)}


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
