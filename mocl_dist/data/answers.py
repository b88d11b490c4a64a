"""The labels or the references of a batch of rows, with the conventions of published data sets."""

import json
import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.columns import TEXT, Table, cell_values, find_column, is_path, list_column, spelt_column
from mocl_dist.data.nested import fold

SQUAD_ANSWERS = "answers.text"
UNANSWERABLE = "unanswerable"


def read_references(batch: Table, target: str) -> list[list[str]]:
    """Reads each row's reference texts. A SQuAD question with no answer gets `UNANSWERABLE`."""
    references = [
        [re.sub("\r\n?", "\n", each.strip()) for each in cell if each.strip()]
        for cell in list_column(batch, target)
    ]
    for row in unanswerable_rows(batch, target):
        references[row] = [UNANSWERABLE]
    return references


def unanswerable_rows(batch: Table, target: str) -> list[int]:
    """The rows that SQuAD 2.0 marks as unanswerable with an empty list. Missing answers do not count."""
    if fold(target) != SQUAD_ANSWERS:
        return []
    return [row for row, answers in enumerate(cell_values(batch, target)) if answers == []]


def read_labels(batch: Table, label: str, listed: Collection[str] = ()) -> pa.Array:
    """Reads a label column as text, and replaces the class numbers of `datasets` with their names.

    `datasets` stores the names in the schema, and uses -1 for no label. The numbers are kept if `listed`,
    from the task's `labels`, holds numbers rather than names.
    """
    labels = spelt_column(batch, label)
    column = batch.schema.field(find_column(batch.schema.names, label))
    if is_path(batch, label) or not pa.types.is_integer(column.type):
        return labels
    try:
        names = json.loads(batch.schema.metadata[b"huggingface"])["info"]["features"][column.name]["names"]
    except (TypeError, KeyError, ValueError):
        return labels
    numbers = [str(number) for number in range(len(names))]
    if len(set(listed).intersection(numbers)) > len(set(listed).intersection(names)):
        names = numbers
    places = pc.index_in(labels, pa.array(["-1", *numbers], TEXT))
    return pc.coalesce(pa.array(["", *names], TEXT).take(places), labels)
