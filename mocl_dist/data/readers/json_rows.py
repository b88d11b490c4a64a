"""JSON Lines and JSON arrays, with every value as the text that the file spells."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mocl_dist.data import limits
from mocl_dist.data.conversations import messages_of
from mocl_dist.data.nested import fold, split_path
from mocl_dist.data.readers.questions import Record, question_rows
from mocl_dist.data.readers.text_files import open_text, read_lines, require_few_columns, to_batches
from mocl_dist.errors import InputError

log = logging.getLogger(__name__)

SLOW_CHARACTERS = 100_000_000
_OBJECTS = 'objects such as {"text": "...", "label": "..."}'


class _Decimal(float):
    """A number that remembers its spelling: the labels 1.1 and 1.10 differ."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _record(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"an object repeats a key; keep one of each in {[key for key, _ in pairs]!s:.200}")
    return record


_DECODER = json.JSONDecoder(
    object_pairs_hook=_record, parse_float=_Decimal, parse_constant=lambda _: None, strict=False
)


def read_json(path: Path, wanted: Sequence[str], encoding: str) -> Iterator[pa.RecordBatch]:
    records = _records(path, wanted, encoding)
    names: Record = {}
    nested: set[str] = set()
    for record in records():  # a pass of its own, since a key may first appear in the last row
        names |= record
        nested.update(name for name, value in record.items() if type(value) in (list, dict))
        require_few_columns(len(names))
    rows = ([_text(record.get(name)) for name in names] for record in records())
    return to_batches(list(names or wanted), rows, nested)


def json_objects(path: Path, wanted: Sequence[str], encoding: str) -> Iterator[Record]:
    """Yields the rows of `read_json`, with their JSON types rather than as text."""
    return iter(_records(path, wanted, encoding)())


def _records(path: Path, wanted: Sequence[str], encoding: str) -> Callable[[], Iterable[Record]]:
    def lines() -> Iterator[Record]:
        for number, line in enumerate(read_lines(path, encoding), 1):
            if line.strip():
                yield from question_rows(_require_object(_decode(line.rstrip(), number), f"line {number}"))

    with open_text(path, encoding) as file:
        start = file.read(4096)
        if ".json" not in map(str.lower, path.suffixes) and not start.lstrip().startswith("["):
            return lines
        start += file.readline(limits.MAX_LINE_CHARACTERS) + file.read(4096)
        if _is_first_of_many(start.lstrip()):
            return lines
    text = _whole_text(path, encoding)
    document = _decode(text, 1) if text.strip() else []
    items = _rows_of(document, wanted) if isinstance(document, dict) else document
    items = items if isinstance(items, list) else [items]
    records = [_require_object(item, f"item {number}") for number, item in enumerate(items, 1)]
    return lambda: (row for record in records for row in question_rows(record))


def _whole_text(path: Path, encoding: str) -> str:
    """Reads the whole file. It is measured first, so that a file that is too large takes no memory."""
    size, limit = 0, limits.MAX_JSON_CHARACTERS
    with open_text(path, encoding) as file:
        while block := file.read(2**20):
            if (size := size + len(block)) > limit:
                raise InputError(f"one JSON value passes the limit of {limit:,} characters; use JSON Lines")
    if size > SLOW_CHARACTERS:
        log.info("%s: reading %s characters at once", path.name, f"{size:,}")
    with open_text(path, encoding) as file:
        return file.read()


def _rows_of(document: Record, wanted: Sequence[str]) -> list[Any]:
    """Finds the rows of a file that is one object: a list under a key such as "data", or the object."""
    if isinstance(document.get("Instances"), list) and "Definition" in document:  # a task of SuperNI
        shared = {"definition": document["Definition"]}
        return [shared | each if isinstance(each, dict) else each for each in document["Instances"]]
    values = [value for name, value in document.items() if fold(name) in map(fold, wanted)]
    if any(not isinstance(value, list | dict) for value in values):
        return [document]
    starts = filter(None, (split_path(document, name) for name in wanted))
    entered = [document[name] for name, path in starts if path]
    if any(isinstance(value, dict) or messages_of(value) for value in entered):
        return [document]
    lists = [
        name
        for name, each in document.items()
        if type(each) is list and each and type(each[0]) in (dict, list)
    ]
    if len(lists) > 1:
        raise InputError(
            f"it holds several lists ({', '.join(lists):.200}); save each as its own file of {_OBJECTS}"
        )
    if (
        not lists
        and document
        and all(isinstance(value, list | dict) for value in values or document.values())
    ):
        raise InputError(
            f'it is not a list of rows; save it as {_OBJECTS}, as pandas does with orient="records"'
        )
    return document[lists[0]] if lists else [document]


def _is_first_of_many(text: str) -> bool:
    """Whether a second JSON value follows the first, as in JSON Lines that were saved as .json."""
    try:
        return text.startswith("{") and bool(text[_DECODER.raw_decode(text)[1] :].strip())
    except (ValueError, RecursionError):
        return False


def _decode(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, character {error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg}); mend or delete it") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"from line {first_line}: {error}") from None


def _require_object(value: Any, place: str) -> Record:
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected an object; save the rows as {_OBJECTS}")
    return value


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return value.spelling if isinstance(value, _Decimal) else json.dumps(value, ensure_ascii=False)
