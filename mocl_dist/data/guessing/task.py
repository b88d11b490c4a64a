"""The fields of one task, guessed from its files, with what was left out and what is in doubt."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

import numpy as np
import pyarrow as pa

from mocl_dist.data.columns import has_column
from mocl_dist.data.guessing import names
from mocl_dist.data.guessing.answer import Answer, guess_answers
from mocl_dist.data.guessing.grouping import Files, TaskFiles, first_file
from mocl_dist.data.guessing.inputs import GuessedInputs, Reason, guess_inputs
from mocl_dist.data.guessing.profiles import MOST, NUMBER, Column, profile, profiles
from mocl_dist.data.guessing.samples import lacks_header, read_sample
from mocl_dist.data.readers.files import has_header_row, holds_text
from mocl_dist.data.readers.tabular import NO_DELIMITER
from mocl_dist.errors import InputError, prefixed

BYTES_PER_TOKEN = 3.5  # `init` loads no tokenizer; the dry run counts the real tokens
# Maps a pattern that shows that worked answers mark their result to the pattern that extracts it.
FINAL_ANSWERS = {
    r"(?m)#### \S*\d\S*$": "#### (.+)",  # as in GSM8K, and unlike a heading of Markdown
    r"\\boxed\{": r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})+)\}",  # as in MATH, with nested braces
}
SMALL_FILE_ROWS = 250
UNLIKE_LENGTHS = 4  # the ratio at which two splits' answers are reported to differ in length
MAX_FILTERED_CLASSES = 10  # with more, the sample may have missed one
_UNSURE_REASONS = (Reason.CATEGORY, Reason.NUMBERS, Reason.LISTS, Reason.UNREADABLE)
_DIGITS_AND_SIGNS = r"^\PL*\d\PL*$"
_SHORT_ANSWER = r"^\S+( \S+){0,4}$"


@dataclass
class Guess:
    splits: dict[str, Files]
    columns: list[str] | None  # names for the columns, if the file has no header
    text: dict[str, str]
    answer: str
    generative: bool
    examples: list[str]  # sample answers
    text_tokens: int  # enough for nearly every row
    answer_tokens: int
    is_small: bool  # the training file has so few rows that a laptop can use them all
    settings: dict[str, Any] = field(default_factory=dict)  # further fields of the task
    left_out: dict[str, Reason] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)


def guess_task(files: TaskFiles, encoding: str) -> Guess:
    train = files.splits["train"]
    file = first_file(train)
    sample, header = read_sample(train, encoding), None
    if has_header_row(file) and lacks_header(sample):
        header = [f"column{n + 1}" for n in range(sample.num_columns)]
        header = _with_options(header, read_sample(train, encoding, header))
        sample = read_sample(train, encoding, header)
    with prefixed(str(file)):
        if not len(sample):
            raise InputError("no rows")
        if has_header_row(file) and holds_text(file) and sample.num_columns == 1:
            raise InputError(NO_DELIMITER)
        answers, inputs = _roles(sample)
    answer = answers[0]
    read = sorted(inputs.read, key=lambda column: _place_in_prompt(column, answer))
    renamed = _names_for(header, inputs, answer) if header else {}

    def name(column: Column) -> str:
        return renamed.get(column.name, column.name)

    text = _fields(read, answer.column)
    guess = Guess(
        splits={"train": train},
        columns=list(renamed.values()) or None,
        text={renamed.get(shown, shown): renamed.get(path, path) for shown, path in text.items()},
        answer=name(answer.column),
        generative=answer.generative,
        examples=list(answer.column.counts),
        text_tokens=_tokens(
            [str(cells) for cells in zip(*(each.cells for each in inputs.read), strict=True)]
        ),
        answer_tokens=_tokens(answer.column.texts),
        is_small=len(sample) <= SMALL_FILE_ROWS,
        left_out={name(column): reason for column, reason in inputs.left_out.items()},
        doubts=files.doubts + _doubts(answers, inputs, name),
    )
    labels = answer.column.counts + _add_splits(guess, files, header, encoding, inputs, answer)
    if answer.generative:
        guess.settings = _scoring(answer.column)
    else:
        _settle_labels(guess, labels)
    return guess


def _add_splits(
    guess: Guess,
    files: TaskFiles,
    header: list[str] | None,
    encoding: str,
    inputs: GuessedInputs,
    answer: Answer,
) -> Counter[str]:
    """Adds the validation and test files that can be scored, and returns the counts of their answers."""
    labels: Counter[str] = Counter()
    for split, source in files.splits.items():
        if split == "train":
            continue
        rows = read_sample(source, encoding)
        if header and rows.num_columns == len(header):
            rows = read_sample(source, encoding, header)
        if problem := _unusable(rows, inputs, answer):
            guess.doubts.append(f"left out {first_file(source).name}: {problem}")
        else:
            guess.splits[split] = source
            scored = profile(rows, answer.column.name)
            labels += scored.counts
            shorter, longer = sorted([scored.length, answer.column.length])
            if answer.generative and longer > UNLIKE_LENGTHS * shorter:
                guess.doubts.append(
                    f"the answers in {first_file(source).name} differ in length from those of training; "
                    "if one kind holds reasoning, set `answer_pattern`"
                )
    if "test" in files.splits and "test" not in guess.splits and "validation" in guess.splits:
        guess.doubts.append(
            "to score on the validation file, as most papers do, rename `validation` to `test`"
        )
    return labels


def _roles(sample: pa.Table) -> tuple[list[Answer], GuessedInputs]:
    columns = profiles(sample)
    answers = guess_answers(columns)
    inputs = guess_inputs(columns, answers[0]) if answers else None
    if inputs is None or not inputs.read:
        raise InputError(
            f"found no {'text' if answers else 'label'} among {[each.name for each in columns]!s:.200}; "
            'call the columns "text" and "label", or "target" for text to generate, or write the task by hand'
        )
    return answers, inputs


def _with_options(header: list[str], sample: pa.Table) -> list[str]:
    """Names the options of a multiple-choice file whose last column holds letters, as in MMLU."""
    letters = sorted(profile(sample, header[-1]).counts)
    if letters != list(ascii_uppercase[: len(letters)]) or not 2 <= len(letters) <= len(header) - 2:
        return header
    return [*header[: -len(letters) - 1], *letters, "label"]


def _names_for(header: list[str], inputs: GuessedInputs, answer: Answer) -> dict[str, str]:
    """Names for the columns of a file without a header."""
    unnamed = [each for each in inputs.read if each.head == "column"]
    renamed = {each.name: f"text{n + 1}" if n else "text" for n, each in enumerate(unnamed)}
    renamed[answer.column.name] = "target" if answer.generative else "label"
    return {name: renamed.get(name, name) for name in header}


def _place_in_prompt(column: Column, answer: Answer) -> int:
    """A sort key for the prompt's fields, because the order of JSON's keys is often just alphabetical."""
    if "system" in column.words:
        return 0
    if column.head in ("instruction", "instructions", "definition"):
        return 1
    return 3 if column.head in names.CHOICES or column.root == answer.column.root else 2


def _fields(read: list[Column], answer: Column) -> dict[str, str]:
    """Maps the name that the model is shown to each column.

    A path is shown by its last step, and an option by the label that picks it.
    """
    fields = []
    for column in read:
        steps = [column.root, *filter(None, column.name.removeprefix(column.root).split("."))]
        shown = next((step for step in reversed(steps) if step not in names.FILLERS), steps[-1]).strip()
        if column.most_items <= 1:
            fields.append((shown, column.name))
            continue
        for place in range(column.most_items):
            item = _option(place, answer) if column.head in names.CHOICES else f"{shown} {place + 1}"
            fields.append((item, f"{column.name}.{place}"))
    uses = Counter(shown for shown, _ in fields)
    return {shown if uses[shown] == 1 else path: path for shown, path in fields}


def _option(place: int, answer: Column) -> str:
    if answer.share(r"^\d$") > MOST:
        return str(place if "0" in answer.counts else place + 1)
    return ascii_uppercase[place].lower() if answer.share("^[a-z]$") > MOST else ascii_uppercase[place]


def _doubts(answers: list[Answer], inputs: GuessedInputs, name: Callable[[Column], str]) -> list[str]:
    answer, doubts = answers[0], []
    role = "target" if answer.generative else "label"
    if answer.doubt:
        doubts.append(f"{role} {name(answer.column)}: {answer.doubt}")
    rivals = [name(each.column) for each in answers[1:] if _is_rival(each, inputs)]
    if rivals and not answer.is_settled:
        doubts.append(
            f"the {'answer' if answer.generative else role} could also be one of [{', '.join(rivals)}]"
        )
    if inputs.unsure:
        doubts.append(
            f"the model reads [{', '.join(map(name, inputs.unsure))}]; delete from `text` what it should not"
        )
    maybe = [name(each) for each, why in inputs.left_out.items() if why in _UNSURE_REASONS]
    if maybe:
        doubts.append(
            f"the model does not read [{', '.join(maybe)}]; add to `text` what the answer depends on"
        )
    if answer.is_conversation and any(each.name.endswith(".history") for each in inputs.read):
        doubts.append("a conversation of several turns is one row: the model learns only its last answer")
    return doubts


def _is_rival(other: Answer, inputs: GuessedInputs) -> bool:
    if other.column in inputs.read:
        return other.doubt is None and other.column.head not in names.INPUTS
    return inputs.left_out[other.column] not in (Reason.METADATA, Reason.CONSTANT)


def _unusable(rows: pa.Table, inputs: GuessedInputs, answer: Answer) -> str | None:
    """Why a validation or test file cannot be scored. Benchmarks withhold answers in several ways."""
    if not len(rows):
        return "it has no rows"
    found = profile(rows, answer.column.name).counts if has_column(rows, answer.column.name) else Counter()
    if not found:
        return "it has no answers"
    if len(found) == 1 < len(answer.column.counts) and (
        found.total() >= 10 or not found & answer.column.counts
    ):
        return f"every answer in it is {next(iter(found))!r:.40}, so the real ones seem to be withheld"
    if missing := [each.name for each in inputs.read if not has_column(rows, each.name)]:
        return f"it has no column {missing[0]}"
    return None


def _scoring(target: Column) -> dict[str, Any]:
    for mark, pattern in FINAL_ANSWERS.items():
        if target.share(mark) > MOST:
            return {"metric": "exact_match", "answer_pattern": pattern}
    is_short_answer = (
        target.head in ("answer", "answers") and target.share(_SHORT_ANSWER) > 0.7 and target.length < 30
    )
    is_number = target.share(f"{NUMBER}|{_DIGITS_AND_SIGNS}") > MOST
    return {"metric": "exact_match" if is_short_answer or is_number else "rouge_l"}


def _settle_labels(guess: Guess, labels: Counter[str]) -> None:
    """Filters out a label that marks annotators' disagreement, and merges option keys such as 1 and A."""
    real = sorted(set(labels) - {"-", "-1"})
    # With fewer than three other classes, -1 and - may well mean "negative".
    if 3 <= len(real) <= MAX_FILTERED_CLASSES and len(real) == len(labels) - 1:
        (mark,) = set(labels) - set(real)
        if labels[mark] < min(labels[each] for each in real) and (mark == "-" or real == ["0", "1", "2"]):
            guess.settings["where"] = {guess.answer: real}
            guess.doubts.append(
                f'the label "{mark}" is taken to mean no label, so `where` leaves its rows out'
            )
    letters = [shown for shown in guess.text if shown in set(ascii_uppercase)]
    keys = {letter: letter for letter in letters} | {str(n): each for n, each in enumerate(letters, 1)}
    if letters and set(labels) <= set(keys) and {label.isdigit() for label in labels} == {True, False}:
        guess.settings["labels"] = keys


def _tokens(texts: list[str]) -> int:
    return int(np.quantile([len(text.encode()) for text in texts], 0.95) / BYTES_PER_TOKEN)
