"""Chooses how new rows are shown to a model: as its tasks' rows were, judging by their columns alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pyarrow as pa

from mocl_dist.data.columns import has_column, table_of, without_views
from mocl_dist.data.nested import fold
from mocl_dist.data.rendering import Rendering
from mocl_dist.errors import InputError

Texts: TypeAlias = Sequence[str] | Sequence[Mapping[str, Any]] | pa.Table | pa.RecordBatch


def as_table(texts: Any, text: Sequence[str] | None) -> tuple[pa.Table, list[str] | None]:
    """Returns the rows as a table, and the columns to read if the caller chose any."""
    columns = [text] if isinstance(text, str) else list(text) if text else None
    if isinstance(texts, pa.Table | pa.RecordBatch):
        return without_views(pa.table(texts)), columns
    if isinstance(texts, str | Mapping):
        raise InputError("texts: expected a list of rows, or a table; put one row in a list")
    if hasattr(texts, "columns"):  # a pandas DataFrame
        return table_of(texts.items()), columns
    rows: list[Any] = texts.to_pylist() if isinstance(texts, pa.Array | pa.ChunkedArray) else list(texts)
    if not any(isinstance(row, Mapping | list | tuple) for row in rows):
        return table_of([("text", rows)]), ["text"]
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("texts: expected only strings or only dicts")
    names = dict.fromkeys(name for row in rows for name in row)
    return table_of((name, [row.get(name) for row in rows]) for name in names), columns


def rendering_for(
    tasks: Mapping[str, Rendering], task: str | None, table: pa.Table, chosen: Sequence[str] | None
) -> Rendering:
    candidates: list[Rendering] = []
    for rendering in tasks.values() if task is None else [tasks[task]]:
        if rendering not in candidates:
            candidates.append(rendering)
    if chosen:
        return _of_chosen(candidates, chosen)
    if len(candidates) == 1:
        return candidates[0]  # if a column is missing, rendering says which
    fitting = [each for each in candidates if all(has_column(table, name) for name in each.fields.values())]
    fullest = [each for each in fitting if all(_columns(other) <= _columns(each) for other in fitting)]
    if len(fullest) == 1:
        return fullest[0]
    wanted = "; ".join(f"{name}: {', '.join(each.fields.values())}" for name, each in tasks.items())
    problem = "fit several tasks that show them differently" if fitting else "are those of no task"
    raise InputError(
        f"the columns ({', '.join(table.column_names)}) {problem} ({wanted}); "
        "name the text columns with --text, or the task with --task"
    )


def _of_chosen(candidates: Sequence[Rendering], chosen: Sequence[str]) -> Rendering:
    """Returns the rendering for the columns that the caller chose.

    It is that of the one task with these columns, or else that of the only task. Failing both, the columns
    are shown under their own names.
    """
    named = [each for each in candidates if _columns(each) == set(map(fold, chosen))]
    if len(named) == 1:
        return named[0]
    if len(candidates) == 1 and len(candidates[0].fields) == len(chosen):
        return replace(candidates[0], fields=dict(zip(candidates[0].fields, chosen, strict=True)))
    if len(candidates) == 1 and len(chosen) == 1 and candidates[0].template is None:
        return replace(
            candidates[0], fields={list(candidates[0].fields)[-1]: chosen[0]}
        )  # the column fills the last field, like a body with no title
    return replace(candidates[0], fields={column: column for column in chosen}, template=None)


def _columns(rendering: Rendering) -> set[str]:
    return set(map(fold, rendering.fields.values()))
