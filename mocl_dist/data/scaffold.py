"""A first sweep file, guessed from the user's data files."""

import json
import logging
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mocl_dist.data.guessing import guess_columns, lacks_header
from mocl_dist.data.readers.files import has_header_row, holds_text, read_batches
from mocl_dist.data.readers.tabular import NO_DELIMITER
from mocl_dist.errors import InputError
from mocl_dist.spec.tasks import SPLITS

log = logging.getLogger(__name__)

_SPLIT_OF = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("dev", "val", "valid", "validation"), "validation"
)
_SPLIT_WORD = re.compile(
    rf"(?:^|[\W_]+)({'|'.join(_SPLIT_OF)})$|^({'|'.join(_SPLIT_OF)})[\W_]+", re.IGNORECASE
)
_ENDING = re.compile(r"\.\w+(\.gz)?$", re.IGNORECASE)
SAMPLE_BATCHES, SAMPLE_ROWS = 100, 1000  # of each batch
_PER_CLASS = "train_per_class: 16\n  validation_per_class: 8"
_IN_ALL = "train_rows: 200\n  validation_per_class: 16  # a task with a `target` counts as one class"

_FILE = """\
# Check it:  mocl-dist sweep {file} --dry-run
# Run it:    mocl-dist sweep {file}
name: {name}
backbone:
  model: google-t5/t5-small  # a Transformers model, by its hub id or folder
  max_length: 128            # tokens; a longer text is cut

# Paths are relative to this file. The columns are guesses: check them.
tasks:
{tasks}
data:  # caps that suit a laptop; delete one to use every row
  {caps}
  test_rows: 300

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
    tasks = _group(files)
    folder = sweep_file.resolve().parent
    lines, generative = zip(
        *(_task(name, each, folder, encoding) for name, each in tasks.items()), strict=True
    )
    return _FILE.format(
        file=_scalar(sweep_file.name),
        name=_scalar(re.sub(r"[^\w .+-]+", "_", sweep_file.stem).lstrip(" .+-")[:120] or "sweep"),
        tasks="".join(lines),
        caps=_IN_ALL if any(generative) else _PER_CLASS,
        order=_list(list(tasks)),
    )


def _group(files: Sequence[Path]) -> dict[str, dict[str, Path]]:
    tasks: dict[str, dict[str, Path]] = {}
    for file in dict.fromkeys(Path(os.path.abspath(each)) for each in files):  # noqa: PTH100 (keeps links' names)
        name, split = _name_and_split(file)
        if other := tasks.setdefault(name, {}).get(split):
            raise InputError(f'{other} and {file} would both be the {split} file of "{name}"; rename one')
        tasks[name][split] = file
    for name, splits in tasks.items():
        if "train" not in splits:
            if len(splits) > 1 or len(tasks) > 1:
                file = next(iter(splits.values()))
                raise InputError(f"{file}: no training file goes with it; add one, as in {name}_train.csv")
            splits["train"] = splits.popitem()[1]
    return tasks


def _name_and_split(file: Path) -> tuple[str, str]:
    """From X_train.csv, train_X.csv, X/train.csv, train/X.csv or X.csv."""
    stem = file.name if file.is_dir() else _ENDING.sub("", file.name)
    if match := _SPLIT_WORD.search(stem):
        name = stem[: match.start()] + stem[match.end() :]
        return name or file.parent.name or "task", _SPLIT_OF[(match[1] or match[2]).lower()]
    # Any project may lie in a folder called test or dev, so only one beside train counts.
    is_split_folder = (file.parent.parent / "train" / file.name).exists()
    return stem, _SPLIT_OF.get(file.parent.name.lower(), "train") if is_split_folder else "train"


def _task(name: str, splits: dict[str, Path], folder: Path, encoding: str) -> tuple[str, bool]:
    """The task's lines, and whether it is generative."""
    train = splits["train"]
    sample, columns = _sample(train, encoding, None), None
    if has_header_row(train) and lacks_header(sample):
        columns = [f"column{n + 1}" for n in range(sample.num_columns)]
        sample = _sample(train, encoding, columns)
    try:
        if not len(sample):
            raise InputError("no rows")
        if has_header_row(train) and holds_text(train) and sample.num_columns == 1:
            raise InputError(NO_DELIMITER)
        guess = guess_columns(sample)
    except InputError as error:
        raise InputError(f"{train}: {error}") from None
    text, answer = guess.text, guess.answer.name
    field = "target" if guess.generative else "label"
    lines = [
        f"{split}: {_scalar(os.path.relpath(splits[split].resolve(), folder))}"
        for split in SPLITS
        if split in splits
    ]
    if "test" not in splits and not (train / "test").is_dir():
        lines[0] += "  # a fifth is held out for testing, unless you add `test: FILE`"
    if encoding != "utf-8" and any(map(holds_text, splits.values())):
        lines.append(f"encoding: {_scalar(encoding)}  # delete this if {_scalar(train.name)} is UTF-8")
    renamed = {column: column for column in sample.schema.names}
    if columns is not None:
        renamed |= {column: f"text{n + 1}" if n else "text" for n, column in enumerate(text)} | {
            answer: field
        }
        lines.append(f"columns: {_list(list(renamed.values()))}  # the file has no header")
    unused = [renamed[column] for column in renamed if column not in (answer, *text)]
    shown, answer = _list([renamed[column] for column in text]), _scalar(renamed[answer])
    lines.append(f"text: {shown}" + (f"  # not used: {_list(unused[:8])}" if unused else ""))
    examples = pc.unique(guess.answer.values).to_pylist()
    lines.append(f"{field}: {answer}  # such as {_list([each[:30] for each in examples[:4]])}")
    if guess.generative:
        lines.append("metric: rouge_l  # or exact_match")
    elif all(re.fullmatch(r"-?[\d.]+", each) for each in examples):
        lines.append(f"# label_words: {{{examples[0]}: a word, ...}}  # T5 learns words faster than numbers")
    rivals = _list([renamed[column] for column in guess.other_labels[:8]])
    others = f"; the label could also be one of {rivals}" if guess.other_labels else ""
    log.info("%s: text %s, %s %s%s", _scalar(name), shown, field, answer, others)
    return f"  {_scalar(name)}:\n" + "".join(f"    {line}\n" for line in lines), guess.generative


def _sample(file: Path, encoding: str, columns: list[str] | None) -> pa.Table:
    """Some rows of every batch, since a file may be sorted by its label."""
    source = file / "train" if (file / "train").is_dir() else file
    batches = islice(read_batches(source, (), encoding, columns, limited=True), SAMPLE_BATCHES)
    return pa.Table.from_batches(batch[:: 1 + len(batch) // SAMPLE_ROWS] for batch in batches)


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[\w.][\w./-]*", text) and text != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _list(items: Sequence[str]) -> str:
    return f"[{', '.join(map(_scalar, items))}]"
