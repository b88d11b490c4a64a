"""Which column is the answer, and whether it holds labels or text to generate."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mocl_dist.data.guessing import names
from mocl_dist.data.guessing.profiles import DATE, LETTER, MAX_LABEL_LENGTH, MOST, NUMBER, Column
from mocl_dist.errors import InputError

MAX_CLOSED_ANSWERS = 30  # a column with more distinct answers is generative, unless it is named as a label
MAX_CLOSED_NUMBERS = 5
_FEW_WORDS = r"^\S+( \S+){0,2}$"
_LANGUAGE_CODE = re.compile(r"[a-z]{2}([_-][A-Za-z]{2,4})?")


@dataclass(frozen=True)
class Answer:
    column: Column
    generative: bool
    doubt: str | None = None
    is_settled: bool = False  # its name leaves no doubt that it is the answer
    unread: Sequence[Column] = field(default=())  # the languages that are neither source nor target

    @property
    def is_conversation(self) -> bool:
        return self.column.name != self.column.root and self.column.name.endswith(".assistant")

    @property
    def is_reply(self) -> bool:
        """Whether it is a reply to the text, rather than a class that describes the text."""
        return self.generative or self.column.head in names.TARGETS or self.column.key in names.ANSWER_KEYS


def guess_answers(columns: Sequence[Column]) -> list[Answer]:
    """Every column that could be the answer, the likeliest first."""
    usable = [
        each
        for each in columns
        if each.counts
        and (not each.is_identifier or each.key in names.CLASS_NUMBERS)
        and set(each.words).isdisjoint(names.WRONG_ANSWERS)
    ]
    answers: dict[Column, Answer] = {}
    for answer in _candidates(usable, len(columns)):
        answers.setdefault(answer.column, answer)
    # A column that holds one value is an answer only when nothing else is.
    ranked = sorted(answers.values(), key=lambda each: len(each.column.counts) == 1)
    if ranked and not ranked[0].generative and (column := ranked[0].column).most_items > 1:
        raise InputError(
            f'"{column.name}" holds several labels for a row, and a task takes one; '
            "keep one, or make a task for each label"
        )
    return ranked


def _candidates(columns: list[Column], width: int) -> Iterator[Answer]:
    heads = {each.head for each in columns}
    for name in names.LABELS:
        yield from (_called_label(each) for each in columns if each.key == name)
    for each in columns:
        if (answer := Answer(each, generative=True, is_settled=True)).is_conversation:
            yield answer

    targets = [_called_target(each) for each in _named(columns, names.TARGETS)]
    summaries = [Answer(each, generative=True) for each in _named(columns, names.SUMMARIES) if each.is_varied]
    # Beside a question or a document, a category only describes the row.
    if not heads.isdisjoint(names.QUESTIONS):
        yield from (each for each in targets if each.generative or each.column.head != "target")
    if not heads.isdisjoint(names.DOCUMENTS):
        yield from summaries
    yield from (Answer(each, generative=False) for each in _classes(columns))
    yield from (each for each in targets if each.column.head != "code")
    yield from _translation(columns)
    yield from (_scores(each) for each in _named(columns, names.SCORES) if _has_fractions(each))

    categorical = [each for each in reversed(columns) if each.is_categorical]
    unnamed = "no column has a usual name for an answer, so it was chosen by its values"
    likely = [each for each in categorical if each.head not in (*names.METADATA, *names.INPUTS)]
    yield from (Answer(each, generative=False, doubt=unnamed) for each in likely)
    yield from summaries
    yield from targets
    yield from (Answer(each, generative=False, doubt=unnamed) for each in categorical if not likely)
    for each in _named(columns, names.TITLES):
        if not categorical and any(other.length > each.length for other in columns):
            yield Answer(each, generative=True, doubt=unnamed)
    if width == len(columns) == 2 and all(each.share(DATE) < MOST for each in columns):
        doubt = "no column has a usual name for an answer, so the second is taken as the text to generate"
        yield Answer(columns[1], generative=True, doubt=doubt)


def _named(columns: list[Column], heads: Sequence[str]) -> list[Column]:
    """The columns whose head word is in `heads`, in that order, with `answer` before `long_answer`.

    Numbered columns such as `answer1` and `answer2` are left out if any column is categorical.
    """
    found = [each for each in columns if each.head in heads]
    numbered = [each for each in found if each.key[-1].isdigit()]
    if any(each.is_categorical for each in columns):
        found = [each for each in found if each not in numbered]
    return sorted(found, key=lambda each: (heads.index(each.head), len(each.words)))


def _classes(columns: list[Column]) -> list[Column]:
    """The columns that are named like a class. One with few repeats counts only if its whole name fits."""
    found = [each for name in names.CLASSES for each in columns if name in each.words]
    found.sort(key=lambda each: each.key not in names.CLASSES)
    found += [each for each in columns if each.key.endswith("value_choices")]  # Label Studio's label
    return [
        each
        for each in found
        if (each.is_categorical and not _has_fractions(each))
        or (each.key in names.CLASSES and _repeats(each))
    ]


def _called_label(column: Column) -> Answer:
    if _has_fractions(column):
        return _scores(column)
    if _repeats(column) or column.most_items > 1 or (len(column.cells) < 10 and not column.is_prose):
        return Answer(column, generative=False, is_settled=True)
    return Answer(
        column, generative=True, doubt="its values hardly repeat, so they are taken as text to generate"
    )


def _called_target(column: Column) -> Answer:
    """Reads a column named like a target. A few short, recurring answers such as yes and no are classes."""
    limit = MAX_CLOSED_NUMBERS if column.share(NUMBER) > MOST else MAX_CLOSED_ANSWERS
    seen_once = sum(count == 1 for count in column.counts.values())
    is_closed = len(column.counts) <= limit and column.share(_FEW_WORDS) > MOST
    if column.key == "target":  # scikit-learn's name for labels
        is_closed = is_closed or column.share(r"^\d+$") > MOST or column.share(r"^\S+$") > MOST
    # The share of answers seen once estimates how often a new row's answer is none of the classes.
    is_closed = is_closed and column.is_categorical and seen_once <= max(1, len(column.cells) / 50)
    return Answer(column, generative=not is_closed or column.key == "answers_text")


def _translation(columns: list[Column]) -> Iterator[Answer]:
    def is_language(column: Column) -> bool:
        name = column.name.rpartition(".")[2]
        is_named = _LANGUAGE_CODE.fullmatch(name) or not set(column.words).isdisjoint(names.LANGUAGES)
        return bool(is_named or column.root == "translation") and column.share(LETTER) > MOST

    languages = [each for each in columns if is_language(each)]
    if len(languages) > 1:
        source, target, *others = languages
        doubt = f"the direction is a guess: to translate into {source.name}, swap `text` and `target`"
        yield Answer(target, generative=True, doubt=doubt, is_settled=True, unread=others)


def _scores(column: Column) -> Answer:
    doubt = (
        "it holds scores, and there is no regression: they are generated as text, so consider rounding them"
    )
    return Answer(column, generative=True, doubt=doubt)


def _repeats(column: Column) -> bool:
    return column.length < MAX_LABEL_LENGTH and len(column.counts) <= MOST * column.counts.total()


def _has_fractions(column: Column) -> bool:
    """Whether it holds measurements. A few values such as 1.1 and 1.2 are codes of classes."""
    return len(column.counts) > 10 and column.share(NUMBER) > MOST and column.share(r"\.\d*[1-9]") > 0.3
