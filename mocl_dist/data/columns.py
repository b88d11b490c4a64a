"""Finding a column by its name or path, and its values as text."""

import ast
import json
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.nested import fold, follow, paths_in, split_path
from mocl_dist.errors import InputError, nearest

TEXT = pa.large_string()  # a task's texts can exceed the 2 GB limit of `pa.string`
NESTED = {b"nested": b"json"}  # marks a text field that holds lists and objects as JSON
ROWS_FOR_ADVICE = 100  # an error message suggests the paths found in this many rows

Table: TypeAlias = pa.Table | pa.RecordBatch


class MissingColumnError(InputError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column

    @classmethod
    def among(cls, column: str, names: Iterable[str]) -> Self:
        return cls(f'no column "{column}"; {nearest(column, (name[:60] for name in names))}', column)


def find_column(names: Sequence[str], wanted: str) -> int:
    """The index of the column with that name, or of the column that a path such as `a.b` starts in."""
    start = split_path(names, wanted)
    if start is None:
        raise MissingColumnError.among(wanted, names)
    name = wanted.removesuffix(f".{start[1]}") if start[1] else wanted
    found = [n for n, each in enumerate(names) if each == name]
    found = found or [n for n, each in enumerate(names) if fold(each) == fold(start[0])]
    if len(found) > 1:
        places = " and ".join(str(n + 1) for n in found)
        raise InputError(f'columns {places} are each called "{name}"; rename all but one')
    return found[0]


def is_path(table: Table, name: str) -> bool:
    """Whether the name is a path into a column's cells. A column with a dot in its name takes priority."""
    return bool(_locate(table, name)[1])


def has_column(table: Table, name: str) -> bool:
    """Whether the table has the column or, for a path, at least one row in which the path exists."""
    if split_path(table.schema.names, name) is None:
        return False
    place, path = _locate(table, name)
    if not path or not len(table):
        return True
    for cell in _python_values(table.column(place)):
        with suppress(KeyError):
            if cell is not None:
                follow(cell, path)
                return True
    return False


def column_paths(table: Table, rows: int = ROWS_FOR_ADVICE) -> list[str]:
    """The table's columns, with each nested one replaced by the paths into its first `rows` cells."""
    paths = []
    for field, values in zip(table.schema, table.columns, strict=True):
        cells = _python_values(values[:rows]) if is_nested(field) else []
        paths += [".".join((field.name, *steps)) for steps in paths_in(cells)]
    return paths


def cell_values(table: Table, name: str) -> list[Any]:
    """Each row's Python value at a column or path, or None where the row lacks it."""
    place, path = _locate(table, name)
    values = []
    for cell in _python_values(table.column(place)):
        try:
            values.append(follow(cell, path))
        except KeyError:
            values.append(None)
    return values


def spelt_column(table: Table, name: str) -> pa.Array:
    """The column's values as strings, with "" for a missing one, and lists and objects as JSON."""
    return _spelt_values(*_select(table, name))


def text_column(table: Table, name: str) -> pa.Array:
    """Reads one string for each row, with "" for a missing one. A list of one item gives that item."""
    field, values = _select(table, name)
    if not is_nested(field):
        return _spelt_values(field, values)
    cells = list_column(table, name)
    if several := next((items for items in cells if len(items) > 1), None):
        raise InputError(
            f'column "{name}" holds lists, such as {several!s:.60}; join each into one text, '
            f"or name the items, as in {name}.0 and {name}.1"
        )
    return pa.array(["".join(items) for items in cells], TEXT)


def list_column(table: Table, name: str) -> list[list[str]]:
    """Reads each cell as a list of strings. A cell with a single value gives a list of one."""
    field, column = _select(table, name)
    values = _spelt_values(field, column).to_pylist()
    if not is_nested(field):
        return [[value] for value in values]
    cells = []
    for value in values:
        items = parse_nested(value)
        if isinstance(items, dict) or any(isinstance(item, list | dict) for item in items or ()):
            paths = [".".join((name, *(steps or ["0"]))) for steps in paths_in([_parse(value)])]
            raise InputError(
                f'column "{name}" holds nested values, such as {value:.60}; '
                f"name a value inside it: {', '.join(paths):.200}"
            )
        cells.append([value] if items is None else items)
    return cells


def without_views(table: Table) -> Table:
    """Casts away the view types that Polars uses for text, which Arrow cannot filter or take from."""
    schema = pa.schema(map(_without_views, table.schema), table.schema.metadata)
    return table if schema == table.schema else table.cast(schema)


def _without_views(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        list_of = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return field.with_type(list_of(_without_views(kind.value_field)))
    if pa.types.is_binary_view(kind):
        return field.with_type(pa.large_binary())
    return field.with_type(TEXT) if pa.types.is_string_view(kind) else field


def is_nested(field: pa.Field) -> bool:
    return pa.types.is_nested(field.type) or isinstance(field.type, pa.JsonType) or field.metadata == NESTED


def parse_nested(text: str) -> list[Any] | dict[Any, Any] | None:
    """Parses a list or object written in JSON, or in Python as pandas saves it, or returns None.

    A list's plain items become strings.
    """
    value = _parse(text)
    if isinstance(value, list):
        return [item if isinstance(item, list | dict) else str(item) for item in value if item is not None]
    return value


def _parse(text: str) -> list[Any] | dict[Any, Any] | None:
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text.replace("' '", "', '"))  # NumPy prints no commas
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return None
    return value if isinstance(value, dict) or (isinstance(value, list) and ... not in value) else None


def _locate(table: Table, name: str) -> tuple[int, str]:
    """The index of a column, and the path into its cells."""
    start = split_path(table.schema.names, name)
    return find_column(table.schema.names, name), start[1] if start else ""


def _select(table: Table, name: str) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    place, path = _locate(table, name)
    if path:
        # Write booleans in lower case, as a JSON file does.
        values = [json.dumps(each) if isinstance(each, bool) else each for each in cell_values(table, name)]
        table, place = table_of([(name, values)]), 0
    return table.schema.field(place), table.column(place)


def _spelt_values(field: pa.Field, values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)  # how pandas marks a missing value
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.JsonType):
        values = pa.array(map(_spelt, _python_values(values)), TEXT)
    try:
        values = values.cast(TEXT).fill_null("")
    except pa.ArrowException:
        raise InputError(
            f'column "{field.name}" holds {values.type}; give a column of text or numbers'
        ) from None
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _python_values(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Converts a column to Python values, and parses any text that holds a list or an object."""
    cells = values.to_pylist(maps_as_pydicts="lossy")
    if pa.json_().extension_name in str(values.type):
        return [_decode_json(cell, values.type) for cell in cells]
    parsed = (_parse(cell) if isinstance(cell, str) else None for cell in cells)
    return [cell if value is None else value for cell, value in zip(cells, parsed, strict=True)]


def _decode_json(value: Any, kind: pa.DataType) -> Any:
    """Decodes Arrow's JSON type, which `datasets` uses for values whose shapes differ between rows."""
    if isinstance(kind, pa.JsonType) and value is not None:
        with suppress(ValueError):
            return json.loads(value)
    if isinstance(value, list):
        return [_decode_json(item, kind.value_type) for item in value]
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {field.name: _decode_json(value[field.name], field.type) for field in kind}
    return value


def table_of(columns: Iterable[tuple[Any, Iterable[Any]]]) -> pa.Table:
    """Builds a table of text from named columns of Python values, as a saved file would hold them."""
    fields, arrays = [], []
    for name, column in columns:
        values = list(column)
        nested = any(isinstance(value, _CONTAINERS) for value in values)
        fields.append(pa.field(str(name), TEXT, metadata=NESTED if nested else None))
        try:
            arrays.append(pa.array(map(_spelt, values), TEXT))
        except UnicodeError:
            raise InputError(f'column "{name}" holds text that is not valid Unicode; mend it') from None
    return pa.table(arrays, schema=pa.schema(fields))


_CONTAINERS = (list, tuple, set, np.ndarray, Mapping)


def _spelt(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, _CONTAINERS):
        return json.dumps(value, ensure_ascii=False, default=_plain, skipkeys=True)
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return None if value is None or is_nan or repr(value) in ("<NA>", "NaT") else str(value)


def _plain(value: Any) -> Any:
    """Converts a value that JSON cannot encode, such as the NumPy arrays in pandas' nested cells."""
    if isinstance(value, _CONTAINERS):
        return dict(value) if isinstance(value, Mapping) else list(value)
    return _spelt(value)
