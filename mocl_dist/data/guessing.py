"""Which of a file's columns are its text and its answer, guessed from their names and values."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.columns import TEXT, is_nested, list_column, spelt_column
from mocl_dist.data.limits import MAX_CLASSES
from mocl_dist.data.nested import fold
from mocl_dist.errors import InputError

# The likeliest first.
LABEL_NAMES = ("label", "labels", "class", "category", "target", "intent", "topic", "sentiment", "tag", "y")
TARGET_NAMES = ("target", "output", "completion", "response", "references", "reference", "translation")
# These are as often part of the input, so they count only in a file that has no label.
WEAK_TARGET_NAMES = ("summary", "highlights", "answers", "answer", "headline", "title")
TEXT_NAMES = (
    *("text", "title", "subject", "body", "content", "sentence", "message", "review", "question"),
    *("input", "prompt", "premise", "hypothesis", "passage", "context", "article", "tweet"),
)
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}")
_WORDS = r"\pL{2}\S* \S*\pL{2}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}"  # these scripts have no spaces
MAX_LABEL_LENGTH = 60


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: pa.Array  # those that are not empty; of a list, its first
    rows: int
    has_lists: bool  # of several items

    @cached_property
    def words(self) -> list[str]:
        """Of its name."""
        return re.findall(r"[^\W\d_]+", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name)))

    @cached_property
    def distinct(self) -> int:
        return pc.count_distinct(self.values).as_py()

    @cached_property
    def length(self) -> float:
        return pc.mean(pc.utf8_length(self.values)).as_py()

    @property
    def is_varied(self) -> bool:
        return 2 * self.distinct > len(self.values)

    @property
    def could_be_label(self) -> bool:
        """Mostly filled, with short values that repeat."""
        repeats = 2 * len(self.values) > self.rows and 2 <= self.distinct <= min(self.rows / 2, MAX_CLASSES)
        return repeats and self.length < MAX_LABEL_LENGTH and not _DATE.match(self.values[0].as_py())

    @property
    def is_prose(self) -> bool:
        if fold(self.name) in TEXT_NAMES or (self.is_varied and set(self.words[-1:]) & set(TEXT_NAMES)):
            return True
        has_words = pc.mean(pc.match_substring_regex(self.values, _WORDS)).as_py() > 0.5
        return has_words and self.length >= (20 if self.is_varied else MAX_LABEL_LENGTH)


@dataclass(frozen=True)
class Guess:
    text: list[str]
    answer: Column
    generative: bool
    other_labels: list[str]  # further columns that could be the label


def lacks_header(sample: pa.Table) -> bool:
    """Whether a column's name recurs among its values, as a label in a first row of data does.

    A usual name that does not recur shows a header all the same, as in `text,spam` over spam and ham.
    """
    recurring = {
        fold(name)
        for name, values in zip(sample.schema.names, sample.columns, strict=True)
        if pc.any(pc.equal(pc.utf8_trim_whitespace(values), name.strip())).as_py()
    }
    others = set(map(fold, sample.schema.names)) - recurring
    return bool(recurring - set(TEXT_NAMES)) and others.isdisjoint(TEXT_NAMES + LABEL_NAMES)


def guess_columns(sample: pa.Table) -> Guess:
    columns = _plain_columns(sample)
    labels = [column for column in reversed(columns) if column.could_be_label]
    label, target = _named_label(columns), None
    if label is None:
        target = _named_target(columns, TARGET_NAMES + (() if labels else WEAK_TARGET_NAMES))
    answer = label or target or next(iter(labels), None)
    others = [column for column in columns if column is not answer and not column.has_lists]
    text = [column for column in others if column.is_prose]
    nested = [field.name for field in sample.schema if is_nested(field)]
    nested = [name for name in nested if name not in (column.name for column in (*others, answer) if column)]
    if nested and not (text and answer):
        raise InputError(
            f"its values lie in lists or objects ({', '.join(nested):.200}); export it with a plain column "
            "for each, as CSV or flat JSON (JSON-MIN in Label Studio)"
        )
    lettered = [each for each in others if pc.any(pc.match_substring_regex(each.values, r"\pL")).as_py()]
    text = text or sorted(lettered, key=lambda column: column.length)[-1:]
    if answer is None or not text:
        raise InputError(
            f"found no {'text' if answer else 'label'} among {sample.schema.names!s:.200}; "
            'call the columns "text" and "label", or "target" for text to generate'
        )
    rivals = [column.name for column in labels if column is not answer and column not in text]
    return Guess([column.name for column in text], answer, target is not None, rivals)


def _plain_columns(sample: pa.Table) -> list[Column]:
    columns = []
    for field in sample.schema:
        with suppress(InputError):  # an object or a repeated name can be neither text nor answer
            cells = list_column(sample, field.name) if is_nested(field) else []
            firsts = pa.array(["".join(items[:1]) for items in cells], TEXT)
            values = pc.utf8_trim_whitespace(firsts if cells else spelt_column(sample, field.name))
            if len(values := values.filter(pc.not_equal(values, ""))):
                columns.append(Column(field.name, values, len(sample), any(len(each) > 1 for each in cells)))
    return columns


def _named_label(columns: list[Column]) -> Column | None:
    """By its whole name, or else by a word in it. A `target` is as often text to generate."""
    for known in LABEL_NAMES:
        for column in columns:
            repeats = column.distinct <= (0.5 if known == "target" else 0.9) * len(column.values)
            if fold(column.name) == known and column.length < MAX_LABEL_LENGTH and repeats:
                return column
    named = (column for known in LABEL_NAMES for column in columns if known in column.words)
    return next((column for column in named if column.could_be_label), None)


def _named_target(columns: list[Column], names: tuple[str, ...]) -> Column | None:
    for known in names:
        for column in columns:
            has_input = any(other.is_prose for other in columns if other is not column)
            if known in column.words and has_input and (column.has_lists or not column.could_be_label):
                return column
    return None
