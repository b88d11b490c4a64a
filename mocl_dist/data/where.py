"""Applies a task's `where` to the batches of one source."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.answers import read_labels
from mocl_dist.data.checks import loosely, quoted
from mocl_dist.data.columns import TEXT, text_column


class RowFilter:
    def __init__(self, where: Mapping[str, str | list[str]]) -> None:
        self._wanted = {column: [each] if isinstance(each, str) else each for column, each in where.items()}
        self._seen: dict[str, set[str]] = {column: set() for column in where}  # wanted values, and lookalikes

    def keeps(self, batch: pa.RecordBatch) -> np.ndarray:
        """Marks the rows that have a wanted value in every column."""
        keep = np.ones(len(batch), bool)
        for column, wanted in self._wanted.items():
            matches, roughly_wanted = np.zeros(len(batch), bool), set(map(loosely, wanted))
            # `datasets` stores a class as a number, which `read_labels` replaces with its name.
            for spellings in (text_column(batch, column), read_labels(batch, column)):
                values = pc.utf8_trim_whitespace(spellings)
                distinct = pc.unique(values).drop_null().to_pylist()
                self._seen[column].update(value for value in distinct if loosely(value) in roughly_wanted)
                matches |= np.asarray(pc.is_in(values, pa.array(wanted, TEXT)))
            keep &= matches
        return keep

    def unmatched(self) -> Iterator[str]:
        """Warns about likely misspellings so far, in `where` or in the rows."""
        for column, wanted in self._wanted.items():
            if unseen := [value for value in wanted if value not in self._seen[column]]:
                yield f'`where` lists {quoted(unseen)} for the column "{column}", but no row has that value'
            if alike := sorted(self._seen[column].difference(wanted)):
                yield (
                    f'`where` leaves out the rows with {quoted(alike)} in the column "{column}", '
                    "which is nearly a value that it lists; correct those rows, or list that spelling too"
                )
