"""Which columns the model reads. A column is read unless there is a reason to leave it out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from mocl_dist.data.conversations import PARTS
from mocl_dist.data.guessing import names
from mocl_dist.data.guessing.answer import Answer
from mocl_dist.data.guessing.profiles import DATE, LETTER, MOST, NUMBER, Column

MAX_ITEMS = 10  # the longest list whose items each become a field
MIN_AMBIGUOUS_SHARE = 0.1  # a smaller share of rows that contradict each other is taken for noise
_PARSE_TREE = r"^\((ROOT|TOP|S)? ?\(.*\)$|^\( .* \)$"
_CODE = r"^[\w.:#/-]*\d[\w.:#/-]*$|^https?://\S+$"
_END_MARKS = re.compile(r"(\s|</?[\w|]+>)+$")


class Reason(StrEnum):
    UNREADABLE = "not readable as text"
    EMPTY = "empty"
    CONSTANT = "the same in every row"
    IDENTIFIER = "an identifier"
    METADATA = "metadata"
    NUMBERS = "no words"
    PARSE = "a parse tree"
    COPY = "repeats another column"
    LANGUAGE = "another language"
    OUTSIDE = "outside the conversation"
    LISTS = "lists of values"
    GIVES_ANSWER = "may give the answer away"
    LABEL = "another label"
    CATEGORY = "a few values that repeat"


# These reasons are guesses from a name or a type, so the rows can overrule them.
_WEAK_REASONS = (Reason.CATEGORY, Reason.NUMBERS, Reason.LABEL, Reason.METADATA)


@dataclass(frozen=True)
class GuessedInputs:
    read: list[Column]
    left_out: dict[Column, Reason]
    unsure: list[Column]  # read, although neither its name nor its values show that it is needed


def guess_inputs(columns: Sequence[Column], answer: Answer) -> GuessedInputs:
    others = [each for each in columns if each is not answer.column]
    reasons = {each: _reason(each, others, answer) for each in others}
    read = [each for each in others if reasons[each] is None]
    for column in read:
        if any(_is_copy(column, other, read) for other in read if reasons[other] is None):
            reasons[column] = Reason.COPY
    read = [each for each in others if reasons[each] is None]
    spare = [each for each in others if reasons[each] in _WEAK_REASONS]
    if not any(each.counts for each in read):
        lettered = [each for each in others if each.most_items == 1 and each.share(LETTER) > 0.5]
        lettered = [each for each in lettered if reasons[each] is not Reason.GIVES_ANSWER]
        read = sorted((each for each in lettered if not each.is_identifier), key=lambda each: each.length)[
            -1:
        ]
    needed = _needed(read, [each for each in spare if each not in read], answer.column) if read else []
    unsure = [each for each in read if reasons[each] or not _is_plainly_input(each, others, answer)]
    left_out = {each: reason for each, reason in reasons.items() if reason and each not in read + needed}
    return GuessedInputs(
        [each for each in others if each not in left_out], left_out, unsure if len(others) > 1 else []
    )


def _reason(column: Column, others: list[Column], answer: Answer) -> Reason | None:
    if not column.cells:
        return Reason.UNREADABLE
    if not column.counts:  # an optional part of a prompt may be filled in rows that were not sampled
        return None if column.key in ("input", "context") and not answer.is_conversation else Reason.EMPTY
    if answer.is_conversation and any(each.root == answer.column.root and each.counts for each in others):
        is_prompt = column.root == answer.column.root or column.head in names.SETTINGS
        return None if is_prompt and column.most_items == 1 else Reason.OUTSIDE
    if column in answer.unread:
        return Reason.LANGUAGE
    if column.is_identifier:
        return Reason.IDENTIFIER
    if _gives_answer(column, others, answer):
        return Reason.GIVES_ANSWER
    if column.head in names.PARSES or column.share(_PARSE_TREE) > MOST:
        return Reason.PARSE
    if _is_metadata(column, others, answer):
        return Reason.METADATA
    if column.head in names.CLASSES and not column.is_prose:
        return Reason.LABEL
    if column.most_items > 1:
        return None if column.head in names.INPUTS and column.most_items <= MAX_ITEMS else Reason.LISTS
    return None if _is_named_input(column, others, answer) else _reason_in_values(column, others, answer)


def _reason_in_values(column: Column, others: list[Column], answer: Answer) -> Reason | None:
    if column.share(DATE) > MOST:
        return Reason.METADATA
    if column.share(NUMBER) > MOST:
        return Reason.IDENTIFIER if _counts_rows(column) else Reason.NUMBERS
    if column.share(_CODE) > MOST and not column.is_categorical:
        return Reason.IDENTIFIER
    if len(column.counts) == 1 < len(column.cells):
        return Reason.CONSTANT if all(column.texts) else Reason.CATEGORY
    # Beside a label, a category may be another label, which new rows will lack.
    if answer.generative or column.is_prose or column.is_varied or _points_into_text(column, others):
        return None
    return Reason.CATEGORY


def _is_plainly_input(column: Column, others: list[Column], answer: Answer) -> bool:
    # A text that the label judges as right or wrong is an input.
    is_judged = column.key in ("answer", "response") and answer.is_settled
    if is_judged or _is_named_input(column, others, answer) or _points_into_text(column, others):
        return True
    # If a text column with a usual name exists, another long text may well be a note or a test.
    is_long = column.is_prose or column.length >= max(each.length for each in others)
    return is_long and not any(each.is_prose and each.head in names.INPUTS for each in others)


def _is_named_input(column: Column, others: list[Column], answer: Answer) -> bool:
    is_named = column.head in names.INPUTS or _is_turn(column)
    return is_named or _is_source(column, answer) or _is_in_series(column, others)


def _is_turn(column: Column) -> bool:
    return column.name != column.root and column.name.rpartition(".")[2] in PARTS


def _is_source(column: Column, answer: Answer) -> bool:
    """Whether a `source` column holds the input text, rather than the place that the row came from."""
    is_text = column.is_prose or (answer.generative and answer.column.head == "target")
    return column.head == "source" and is_text


def _is_in_series(column: Column, others: list[Column]) -> bool:
    """Whether the column is one of a series, such as `sol1` and `sol2`, `opa` and `opb`, or `A` and `B`."""
    stem = column.name[:-1]
    ends = {each.name[-1:].lower() for each in others if each.name[:-1] == stem}
    is_series = column.name[-1:].lower() in "0123456789abcdefghij" and (
        ends >= {"1", "2"} or ends >= {"a", "b"}
    )
    return is_series and column.head != "column"  # unnamed columns are called column1, column2, ...


def _is_metadata(column: Column, others: list[Column], answer: Answer) -> bool:
    if column.key in names.TITLES:  # The title of an article that is asked about or summarised is metadata.
        is_asked = any(each.head == "question" for each in others)
        has_passage = any(each.head in (*names.DOCUMENTS, *names.CHOICES) for each in others)
        return (is_asked and has_passage) or answer.column.head in names.SUMMARIES
    is_message = _is_turn(column) or (column.is_prose and column.head in ("user", "info"))
    return column.head in names.METADATA and not is_message and not _is_source(column, answer)


def _gives_answer(column: Column, others: list[Column], answer: Answer) -> bool:
    if not set(column.words).isdisjoint(names.WRONG_ANSWERS):
        return True
    if column.root == answer.column.root and answer.column.words[0] in ("answer", "answers"):
        return True
    if column.head in names.CHOICES or (column.head != "explanation" and _is_in_series(column, others)):
        return False
    if column.head in names.EXPLANATIONS:
        return True
    has_choices = any(each.head in names.CHOICES for each in others)
    if (
        (answer.is_reply or has_choices)
        and column.head in names.TARGETS
        and column.head not in ("code", "target")
    ):
        return True
    if _in_most_rows(column, answer.column, str.__eq__):
        return True
    # Some data sets add a column that holds the whole prompt with its answer.
    has_answer = _in_most_rows(
        column, answer.column, lambda text, end: _END_MARKS.sub("", text[-len(end) - 50 :]).endswith(end)
    )
    return has_answer and any(
        each is not column and each.head in names.QUESTIONS and _in_most_rows(column, each, str.__contains__)
        for each in others
    )


def _is_copy(column: Column, other: Column, read: list[Column]) -> bool:
    """Whether it equals an earlier column, or is a piece of one, as `ctx_a` is of `ctx`."""
    if column.key.startswith(f"{other.key}_") and column.root == column.name:
        return _in_most_rows(other, column, lambda whole, piece: _letters(piece) in _letters(whole))
    is_unnamed = column.head not in names.INPUTS
    return is_unnamed and read.index(other) < read.index(column) and column.cells == other.cells


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.lower())


def _points_into_text(column: Column, others: list[Column]) -> bool:
    """Whether its value occurs inside a longer column, such as a word that the row asks about."""
    longer = [each for each in others if each.length > 2 * column.length > 4]
    return any(_in_most_rows(each, column, str.__contains__) for each in longer)


def _in_most_rows(first: Column, second: Column, holds: Callable[[str, str], bool]) -> bool:
    found = [holds(one, other) for one, other in zip(first.texts, second.texts, strict=False) if other]
    return sum(found) > MOST * len(found)


def _counts_rows(column: Column) -> bool:
    if not all(text.isdecimal() for text in column.texts):
        return False
    order = [(len(text), text) for text in column.texts]
    return order == sorted(set(order))


def _needed(read: list[Column], spare: list[Column], answer: Column) -> list[Column]:
    """The spare columns that tell apart rows with the same text and different answers."""
    ambiguous = _ambiguous_rows(read, answer)
    if ambiguous < MIN_AMBIGUOUS_SHARE * len(answer.cells):
        return []
    # Skip second labels and values that never repeat, which would tell the rows apart trivially.
    spare = [
        each
        for each in spare
        if each.head != "label"
        and (each.is_categorical or (each.head not in names.METADATA and each.share(DATE) < MOST))
        and not (each.is_categorical and _ambiguous_rows([each], answer) < ambiguous / 2)
    ]
    for added in (*([each] for each in spare), spare):
        if _ambiguous_rows(read + added, answer) <= (1 - MOST) * ambiguous:
            return added
    return []


def _ambiguous_rows(columns: list[Column], answer: Column) -> int:
    """How many rows a model must get wrong if it reads only these columns."""
    answers: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for *cells, text in zip(*(each.cells for each in columns), answer.texts, strict=True):
        answers[str(cells)][text] += 1
    return sum(counts.total() - max(counts.values()) for counts in answers.values())
