"""Checks of a task's data before training. Each finding is one sentence for the user.

A check raises an error instead if the data would make every score meaningless.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.columns import TEXT, parse_nested, spelt_column
from mocl_dist.data.nested import fold
from mocl_dist.data.splits import SplitSizes
from mocl_dist.errors import InputError, counted
from mocl_dist.spec import DataSpec

SHOWN = 3
SAMPLE_ROWS = 20
DOMINANT_SHARE = 0.8


def listed(items: Sequence[str]) -> str:
    return ", ".join(items[:SHOWN]) + (", ..." if len(items) > SHOWN else "")


def quoted(names: Iterable[str]) -> str:
    return listed([f'"{name}"' for name in names])


def first_rows(table: pa.Table) -> str:
    """Names the table's first few rows for a message, counting from 1."""
    numbers = [str(row + 1) for row in table["row"][: SHOWN + 1].to_pylist()]
    return f"row{'s' if len(table) > 1 else ''} {listed(numbers)}"


def rows_labelled(table: pa.Table, labels: Sequence[str]) -> str:
    return first_rows(table.select(["row"]).filter(pc.is_in(table["label"], pa.array(labels, TEXT))))


def alike(names: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return [group for shared, group in groups.items() if shared and len(group) > 1]


def groups_of(groups: list[list[str]]) -> str:
    return listed([" and ".join(f'"{name}"' for name in group[:SHOWN]) for group in groups])


def spelt_lists(batch: pa.RecordBatch, columns: Iterable[str]) -> Iterator[str]:
    """Warns about columns whose text looks like lists or objects.

    A CSV cannot say whether `['a', 'b']` is a list that pandas saved, or the very text that is meant.
    """
    for name in columns:
        values = spelt_column(batch[:SAMPLE_ROWS], name).to_pylist()
        lists = [value for value in values if parse_nested(value) is not None]
        if 2 * len(lists) > len(values):
            yield (
                f'column "{name}" seems to hold lists or objects, such as {lists[0]:.60}, and they are read '
                "as plain text; give one text a cell, or save a target's references as lists in .jsonl"
            )


def merged_labels(
    table: pa.Table, labels: Mapping[str, str], merged: Mapping[str, str], split: str
) -> Iterator[str]:
    """Warns about labels that look the same and are therefore read as one.

    `labels` maps each spelling in the table to its own label, and `merged` to the label that it is read as.
    """
    elsewhere = {merged[each]: merged[each] for each in merged if merged[each] != labels[each]}
    if groups := alike(elsewhere | dict(merged), (elsewhere | dict(merged)).__getitem__):
        rows = rows_labelled(table, [group[1] for group in groups])
        yield f"{split} labels that look the same are read as one: {groups_of(groups)} ({rows})"


def loosely(value: str) -> str:
    """Is equal for values that differ only in case, spaces or a closing full stop."""
    return fold(value).replace(" ", "").rstrip(".")


def similar_classes(table: pa.Table) -> Iterator[str]:
    counts = pc.value_counts(table["label"]).to_pylist()
    # Sort the commonest first, so that the message names the rows with the likely typo.
    names = [each["values"] for each in sorted(counts, key=lambda each: -each["counts"])]
    if groups := alike(names, loosely):
        rows = rows_labelled(table, [group[1] for group in groups])
        yield (
            f"labels that differ only in case, spaces or a full stop are separate classes: "
            f"{groups_of(groups)} ({rows}); merge them with `labels`"
        )


def combined_classes(table: pa.Table, classes: Sequence[str]) -> Iterator[str]:
    known = set(classes)
    combined = [name for name in classes if known & (set(re.split(r"\s*[,;|#]\s*", name)) - {name})]
    if combined:
        yield (
            f"some cells seem to hold several labels, and each combination is a class: {quoted(combined)} "
            f"({rows_labelled(table, combined)}); a task takes one label a row, so keep one with `labels`"
        )


def dominant_class(table: pa.Table, metric: str) -> Iterator[str]:
    largest = max(pc.value_counts(table["label"]).to_pylist(), key=lambda each: each["counts"])
    commonest, share = largest["values"], largest["counts"] / len(table)
    if share >= DOMINANT_SHARE and metric != "macro_f1":
        yield (
            f'"{commonest}" is the commonest class, with {share:.0%} of the training source, '
            f"so always answering it gets a high {metric}; `metric: macro_f1` weighs the classes equally"
        )


def unseen_labels(table: pa.Table, classes: Sequence[str], split: str, origin: str) -> Iterator[str]:
    rows = table.filter(pc.invert(pc.is_in(table["label"], pa.array(classes))))
    unseen = quoted(pc.unique(rows["label"]).to_pylist())
    if len(rows) == len(table):
        raise InputError(
            f"{origin}: no {split} row can be right: its labels are {unseen}, and training's are "
            f"{quoted(classes)}; match them with `labels`, or if they are withheld, give a labelled file "
            f"as `{split}`" + (", such as the validation file" if split == "test" else "")
        )
    if len(rows):
        yield (
            f"{counted(len(rows), f'{split} row')} with a label never seen in training will count as wrong: "
            f"{unseen} ({first_rows(rows)})"
        )


def shortfalls(sizes: SplitSizes, classes: Sequence[str], data: DataSpec) -> Iterator[str]:
    """Warns about splits that get fewer rows than asked for. A generative task counts as one class."""
    if not classes and sizes.train[0] == data.train_per_class:
        yield f"it has no classes, so data.train_per_class leaves it {counted(sizes.train[0], 'row')} in all"
    for split, got, is_short in (
        ("training", sizes.train, sizes.train_is_short | (sizes.train == 0)),
        ("validation", sizes.validation, sizes.validation_is_short),
    ):
        smallest = sorted(np.flatnonzero(is_short).tolist(), key=lambda number: got[number])
        if smallest and split == "training" and data.train_rows and not data.train_per_class:
            yield f"training gets {counted(got.sum(), 'row')}, short of the {data.train_rows:,} asked for"
        elif smallest and not classes:
            yield f"{split} gets {counted(got.sum(), 'row')}, fewer than were asked for"
        elif smallest:
            examples = listed([f'"{classes[number]}" gets {got[number]:,}' for number in smallest])
            count = counted(len(smallest), "class", "es")
            yield f"{count} too small for the {split} rows asked for: {examples}"
