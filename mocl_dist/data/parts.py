"""Divides the classes of one data set among the tasks that its `split` makes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.checks import first_rows, quoted
from mocl_dist.data.columns import TEXT
from mocl_dist.data.sources import Split
from mocl_dist.errors import InputError, counted
from mocl_dist.spec import TaskSpec


def classes_of_part(classes: Sequence[str], spec: TaskSpec) -> list[str]:
    """Deals out neighbouring classes. If they do not divide evenly, the first parts get one more."""
    assert spec.split and spec.part
    if len(classes) < 2 * spec.split:
        raise InputError(
            f"split: {spec.split} tasks need two classes each, and the training source has {len(classes)}"
        )
    if not spec.labels and all(each.isdecimal() for each in classes):
        classes = sorted(classes, key=int)  # as text, 10 would come before 2
    return [classes[place] for place in np.array_split(range(len(classes)), spec.split)[spec.part - 1]]


def rows_of_classes(splits: Mapping[str, Split], classes: Sequence[str]) -> dict[str, Split]:
    chosen = {}
    for split, source in splits.items():
        table = source.table.filter(_has_label(source.table, classes))
        if not len(table):
            raise InputError(
                f"{source.origin}: no {split} row has one of this part's classes, {quoted(classes)}; "
                f"add some, or delete `{split}` to hold rows out of the training source"
            )
        chosen[split] = Split(source.origin, table)
    return chosen


def words_of_part(spec: TaskSpec, train: Split) -> dict[str, str]:
    """The `label_words` of the classes that a part's training rows have."""
    classes = set(pc.unique(train.table["label"]).to_pylist())
    return {name: word for name, word in spec.label_words.items() if name in classes}


def rows_of_no_part(splits: Mapping[str, Split], classes: Sequence[str]) -> Iterator[str]:
    """Warns about the rows whose label is none of the whole data set's `classes`."""
    for split, source in splits.items():
        if len(rows := source.table.filter(pc.invert(_has_label(source.table, classes)))):
            yield (
                f"left out {counted(len(rows), f'{split} row')} with a label never seen in training: "
                f"{quoted(pc.unique(rows['label']).to_pylist())} "
                f"({Path(source.origin).name}, {first_rows(rows)})"
            )


def _has_label(table: pa.Table, classes: Sequence[str]) -> pa.ChunkedArray:
    return pc.is_in(table["label"], pa.array(classes, TEXT))
