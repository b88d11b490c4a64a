"""Finds rows whose text occurs in two splits. A score on such a row measures memorization."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.checks import first_rows
from mocl_dist.data.nested import fold
from mocl_dist.data.prompts import CHUNK_ROWS
from mocl_dist.data.rendering import field_texts
from mocl_dist.errors import InputError, counted

# Shared rows are dropped from the first split of each pair. Validation is cleared of test rows before
# training is cleared of validation rows, since some benchmarks publish their test file as the validation file
# too.
_PAIRS = (("train", "test"), ("validation", "test"), ("train", "validation"))
_NOUNS = {"train": "training", "validation": "validation", "test": "test"}
_SOURCES = {
    "train": "the training source",
    "validation": "the validation source, which chooses the epochs and trials",
}


def is_shared(table: pa.Table, other: pa.Table) -> np.ndarray:
    """For each row of `table`, whether `other` holds its text too."""
    texts = other["text"]
    if len(other) > len(table):  # only the smaller side is hashed: a source can hold millions of texts
        texts = texts.filter(pc.is_in(texts, table["text"].combine_chunks()))
    return np.asarray(pc.is_in(table["text"], texts.combine_chunks()), bool)


def drop_shared(sources: Mapping[str, pa.Table], findings: list[str]) -> dict[str, pa.Table]:
    """Drops the shared rows from the sources, and reports them in `findings`."""
    tables = dict(sources)
    for split, scored in _PAIRS:
        if split not in tables or scored not in tables:
            continue
        table, shared = tables[split], is_shared(tables[split], tables[scored])
        if not shared.any():
            continue
        finding = (
            f"left out {shared.sum():,} of {counted(len(table), f'{_NOUNS[split]} row')} whose text is also "
            f"in the {scored} source ({first_rows(table.filter(shared))})"
        )
        left = tables[split] = table.filter(~shared)
        if split == "validation" and not len(left):
            del tables[split]
            finding += ", so validation rows are drawn from the training source"
        elif split == "train" and _count_labels(left) < min(2, _count_labels(table)):
            raise InputError(
                f"{shared.sum():,} of {counted(len(table), 'training row')} are also in the {scored} source, "
                f"which leaves too few to train on; delete `{scored}` to have its rows held out of the "
                "training source, or set data.overlap=keep"
            )
        findings.append(finding)
    return tables


def _count_labels(table: pa.Table) -> int:
    return len(pc.unique(table["label"]))


def describe_shared(sources: Mapping[str, pa.Table]) -> Iterator[str]:
    """Describes the shared rows that `data.overlap: keep` leaves in."""
    for split, scored in _PAIRS:
        if split in sources and scored in sources:
            table = sources[scored]
            if len(rows := table.filter(is_shared(table, sources[split]))):
                yield (
                    f"{len(rows):,} of {counted(len(table), f'{scored} row')} hold a text that is also in "
                    f"{_SOURCES[split]} ({first_rows(rows)})"
                )


def count_shared_test_rows(sources: Mapping[str, pa.Table]) -> int:
    others = [table for split, table in sources.items() if split != "test"]
    return int(is_shared(sources["test"], pa.concat_tables(others)).sum())


def unseen_test_rows(
    test: pa.Table, learnt: Iterable[pa.Table], drop: bool, findings: list[str]
) -> np.ndarray:
    """Marks the test rows of a held-out task that none of the `learnt` tables holds, and reports the others.

    Data sets differ in their fields' names, templates, case and spacing, so those are ignored.
    """
    texts = list(map(fold, field_texts(test)))
    unseen = set(texts)
    for table in learnt:
        for start in range(0, len(table), CHUNK_ROWS):
            unseen.difference_update(map(fold, field_texts(table.slice(start, CHUNK_ROWS))))
    is_unseen = np.array([text in unseen for text in texts], bool)
    if is_unseen.all():
        return is_unseen
    where = "the training or validation source of a task that is learnt"
    if drop and not unseen:
        raise InputError(
            f"every test row is also in {where}, so none is held out; give other rows as `test`, or set "
            "data.overlap=keep"
        )
    seen = test.filter(~is_unseen)
    rows = f"{len(seen):,} of {counted(len(test), 'test row')}"
    finding = f"left out {rows} whose text is" if drop else f"{rows} hold a text that is"
    findings.append(f"{finding} also in {where} ({first_rows(seen)})")
    return is_unseen
