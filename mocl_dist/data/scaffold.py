"""A first sweep file, guessed from the user's data files."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import wrap
from typing import Any

from mocl_dist.data.guessing.grouping import Files, first_file, group_files
from mocl_dist.data.guessing.task import Guess, guess_task
from mocl_dist.data.readers.files import holds_text
from mocl_dist.errors import InputError
from mocl_dist.spec.tasks import SPLITS, TaskSpec

log = logging.getLogger(__name__)

LENGTHS = (128, 256, 512)  # T5 was trained on 512 tokens
ANSWER_LENGTHS = (TaskSpec().max_new_tokens, *LENGTHS)
COMMENT_WIDTH = 100
_CAPS = "data:  # caps that suit a laptop; delete one to use every row\n  {}\n  test_rows: 300"
_PER_CLASS = _CAPS.format("train_per_class: 16\n  validation_per_class: 8")
_IN_ALL = _CAPS.format(
    "train_rows: 200\n  validation_per_class: 16  # a task with a `target` counts as one class"
)
# Under a cap, training would take nearly all of a small file, and leave the search one row of each class.
_EVERY_ROW = "data:  # these files are small, so every row is used\n  validation_share: 0.2"

_FILE = """\
# Check it:  mocl-dist sweep {file} --dry-run
# Run it:    mocl-dist sweep {file}
name: {name}
backbone:
  model: google-t5/t5-small  # a Transformers model, by its hub id or folder
  max_length: {max_length}            # tokens; a longer text is truncated

# Paths are relative to this file. The columns are guesses: check them.
tasks:
{tasks}
{data}

orders: [{order}]  # the tasks are learnt one after another; add lists to compare orders
seeds: [0]       # three or more give useful intervals
methods: [mocl]  # to compare, add per_task, sequential, progprompt or epi
params: {{epochs: 12, patience: 4, batch_size: 8}}

search:      # tunes each task on its validation rows; --no-search skips it
  trials: 4  # for each task
"""


def scaffold(files: Sequence[Path], sweep_file: Path, encoding: str = "utf-8") -> str:
    """The text of `sweep_file`, with a task for each file or for each set of train, dev and test files."""
    if not files:
        raise InputError("name at least one data file")
    guesses = {name: guess_task(each, encoding) for name, each in group_files(files).items()}
    folder, lines = sweep_file.resolve().parent, []
    for name, guess in guesses.items():
        _announce(name, guess)
        lines += [f"  {_scalar(name)}:", *(f"    {line}" for line in _task_lines(guess, folder, encoding))]
    return _FILE.format(
        file=_scalar(sweep_file.name),
        name=_scalar(re.sub(r"[^\w .+-]+", "_", sweep_file.stem).lstrip(" .+-")[:120] or "sweep"),
        max_length=_enough(max(guess.text_tokens for guess in guesses.values()), LENGTHS),
        tasks="".join(f"{line}\n" for line in lines),
        data=_data_section(list(guesses.values())),
        order=_flow(list(guesses)),
    )


def _data_section(guesses: Sequence[Guess]) -> str:
    if all(guess.is_small for guess in guesses):
        return _EVERY_ROW
    return _IN_ALL if any(guess.generative for guess in guesses) else _PER_CLASS


def _announce(name: str, guess: Guess) -> None:
    log.info("%s: text %s, %s %s", _scalar(name), _text(guess), _role(guess), _scalar(guess.answer))
    for line in _left_out(guess):
        log.info("  %s", line)
    for doubt in guess.doubts:
        log.info("  check: %s", _printable(doubt))


def _task_lines(guess: Guess, folder: Path, encoding: str) -> Iterator[str]:
    for split in SPLITS:
        if split in guess.splits:
            line = f"{split}: {_flow(_relative(guess.splits[split], folder))}"
            if split == "train" and "test" not in guess.splits:
                line += "  # a fifth is held out for testing, unless you add `test: FILE`"
            yield line
    sources = guess.splits.values()
    if encoding != "utf-8" and any(isinstance(each, dict) or holds_text(each) for each in sources):
        train = first_file(guess.splits["train"])
        yield f"encoding: {_scalar(encoding)}  # delete this if {_scalar(train.name)} is UTF-8"
    if guess.columns is not None:
        yield f"columns: {_flow(guess.columns)}  # the file has no header"
    yield f"text: {_text(guess)}"
    examples = [each[:40] for each in guess.examples[: 1 if guess.generative else 4]]
    yield f"{_role(guess)}: {_scalar(guess.answer)}  # such as {_flow(examples)}"
    for name, value in guess.settings.items():
        yield f"{name}: {_flow(value)}"
    if guess.generative:
        yield f"max_new_tokens: {_enough(guess.answer_tokens, ANSWER_LENGTHS)}"
    elif all(re.fullmatch(r"-?[\d.]+", each) and each not in guess.text for each in guess.examples):
        yield f"# label_words: {{{guess.examples[0]}: a word, ...}}  # T5 learns words faster than numbers"
    for note in (*_left_out(guess), *(f"check: {_printable(doubt)}" for doubt in guess.doubts)):
        yield from wrap(
            note, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False
        )


def _left_out(guess: Guess) -> Iterator[str]:
    for reason in dict.fromkeys(guess.left_out.values()):
        yield f"left out {_flow([name for name, why in guess.left_out.items() if why is reason])}: {reason}"


def _role(guess: Guess) -> str:
    return "target" if guess.generative else "label"


def _text(guess: Guess) -> str:
    is_renamed = any(shown != column for shown, column in guess.text.items())
    return _flow(guess.text if is_renamed else list(guess.text))


def _relative(files: Files, folder: Path) -> Any:
    if isinstance(files, dict):
        return {column: _relative(file, folder) for column, file in files.items()}
    # A link keeps its name: in the hub's cache, what it points to has no ending.
    return os.path.relpath(files.parent.resolve() / files.name, folder)


def _enough(tokens: int, lengths: Sequence[int]) -> int:
    return next((length for length in lengths if length > tokens), lengths[-1])


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[\w.][\w./-]*", text) and text != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _flow(value: str | Sequence[Any] | Mapping[str, Any]) -> str:
    """Formats a value as YAML on one line."""
    if isinstance(value, str):
        return _scalar(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_scalar(key)}: {_flow(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_flow, value))}]"
