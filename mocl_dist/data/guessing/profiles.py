"""What the name and the sampled values of one column look like."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.answers import read_labels
from mocl_dist.data.columns import TEXT, column_paths, is_path, list_column
from mocl_dist.data.guessing import names
from mocl_dist.data.limits import MAX_CLASSES
from mocl_dist.data.nested import fold
from mocl_dist.errors import InputError

MAX_LABEL_LENGTH = 60
MIN_PROSE_LENGTH = 20
MOST = 0.9  # the share of rows above which something counts as true of a column
NUMBER = r"^[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?$"
DATE = r"^\d{1,4}[-/.]\d\d?[-/.]\d{2,4}($|[ T]\d)"
LETTER = r"\pL"
_WORDS = r"\pL{2}\S* \S*\pL{2}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}"  # these scripts have no spaces


@dataclass(frozen=True, eq=False)
class Column:
    name: str  # a column's name, or a path into a nested column
    root: str  # the column that the path leads into
    cells: list[list[str]]  # the values of each row, without empty ones

    @cached_property
    def key(self) -> str:
        """Its name in snake case: both `answerKey` and `Answer key` give `answer_key`."""
        return "_".join(re.findall(r"[^\W\d_]+|\d+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name))))

    @cached_property
    def words(self) -> list[str]:
        return [word for word in self.key.split("_") if not word.isdigit()] or [""]

    @cached_property
    def head(self) -> str:
        """The word that says what it holds: `answer` in `gold_answer_text`, and `type` in `answer_type`."""
        return ([word for word in self.words if word not in names.FILLERS] or self.words)[-1]

    @cached_property
    def texts(self) -> list[str]:
        """Each row's first value, or ""."""
        return [cell[0] if cell else "" for cell in self.cells]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(filter(None, self.texts))

    @cached_property
    def length(self) -> float:
        return fmean(map(len, self.counts.elements())) if self.counts else 0

    @cached_property
    def most_items(self) -> int:
        return max(map(len, self.cells), default=0)

    def share(self, pattern: str) -> float:
        """The share of its values in which the pattern is found."""
        found = pc.match_substring_regex(pa.array(self.counts.elements(), TEXT), pattern)
        return pc.mean(found).as_py() or 0

    @property
    def is_varied(self) -> bool:
        return 2 * len(self.counts) > self.counts.total()

    @cached_property
    def is_categorical(self) -> bool:
        """Whether most rows are filled, each with a single short value, and the values repeat."""
        rows = len(self.cells)
        repeats = 2 * self.counts.total() > rows and 2 <= len(self.counts) <= min(rows / 2, MAX_CLASSES)
        return repeats and self.most_items == 1 and self.length < MAX_LABEL_LENGTH and self.share(DATE) < MOST

    @cached_property
    def is_prose(self) -> bool:
        shortest = MIN_PROSE_LENGTH if self.is_varied else MAX_LABEL_LENGTH
        return self.length >= shortest and self.share(_WORDS) > 0.5

    @property
    def is_identifier(self) -> bool:
        return self.head in names.IDENTIFIERS and self.key not in names.ANSWER_KEYS and not self.is_prose


def profiles(sample: pa.Table) -> list[Column]:
    """Profiles each column, and each path into a nested column."""
    return [profile(sample, name) for name in dict.fromkeys(column_paths(sample, len(sample)))]


def profile(sample: pa.Table, name: str) -> Column:
    """Profiles one column. It has no values if it is not text, or if two columns share its name."""
    cells: list[list[str]] = []
    root = name
    with suppress(InputError):
        if is_path(sample, name):
            root = max((each for each in sample.schema.names if name.startswith(f"{each}.")), key=len)
        if name in sample.schema.names and pa.types.is_integer(sample[name].type):
            # the schema may name its classes
            cells = [[value] for value in read_labels(sample, name).to_pylist()]
        else:
            cells = list_column(sample, name)
    return Column(name, root, [[value.strip() for value in cell if value.strip()] for cell in cells])
