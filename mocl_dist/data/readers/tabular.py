"""Rows of cells, with a header somewhere near the top: what delimited text and workbooks share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mocl_dist.data.columns import MissingColumnError, find_column
from mocl_dist.data.nested import fold
from mocl_dist.data.readers.text_files import Warn, require_few_columns, to_batches
from mocl_dist.errors import InputError

NumberedCells = tuple[int, list[str]]  # the line where a row starts, and its cells
SAMPLE_ROWS = 200
NO_DELIMITER = "no comma, semicolon, tab or bar separates its columns; save it as .csv or .jsonl"


@dataclass(frozen=True)
class Header:
    names: list[str]  # up to the last column that the sample uses; one may be blank
    width: int  # with the unused columns that spreadsheets save to the right of a table
    start: int  # how many rows lie above the data
    found: int  # how many of the wanted columns it has
    agreement: float  # the share of the sample's rows that are as wide as the header

    @property
    def merit(self) -> tuple[int, bool, float, int]:
        """A sort key for choosing the delimiter. Any delimiter can give one column, so that ranks last."""
        return self.found, len(self.names) > 1 and self.agreement > 0.8, self.agreement, len(self.names)


def find_header(sample: list[list[str]], wanted: Sequence[str], columns: list[str] | None) -> Header:
    if not sample:
        return Header(columns or [], len(columns or []), 0, 0, 0)
    require_few_columns(len(sample[0]))
    folded = set(map(fold, wanted))
    if columns is not None:
        repeats = [
            fold(cell) == fold(name) for cell, name in zip(sample[0], columns, strict=False) if cell.strip()
        ]
        names, start = columns, int(2 * sum(repeats) > len(repeats))  # a header that `columns` restates
    else:
        matches = [
            len(folded.intersection(fold(cell) for cell in cells if len(cell) < 500)) for cells in sample
        ]
        top = matches.index(max(matches)) if any(matches) else _first_full_row(sample)
        if matches[top] == 1 and len(sample[top]) > 1:  # one match may be a value, such as the type "text"
            top = min(top, _first_full_row(sample))
        names, start = sample[top], top + 1
    body = sample[start:]
    agreement = sum(len(cells) == len(names) for cells in body) / len(body) if body else 1
    used = max(map(_filled_width, (names, *body)))
    return Header(names[:used], len(names), start, len(folded.intersection(map(fold, names))), agreement)


def _first_full_row(sample: list[list[str]]) -> int:
    """Finds the header: the first row that fills most columns. A title above it fills one cell or two."""
    width = Counter(len(cells) for cells in reversed(sample)).most_common(1)[0][0]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in sample]
    most = max(count for count, cells in zip(filled, sample, strict=True) if len(cells) == width)
    for number, cells in enumerate(sample):
        unnamed_index = not cells[0].strip() and filled[number] == most - 1  # as pandas writes it
        if unnamed_index or (filled[number] > most / 2 and (len(cells) >= width or filled[number] > 2)):
            return number
    return 0


def tabulate(
    header: Header, body: Callable[[], Iterable[NumberedCells]], wanted: Sequence[str], warn: Warn
) -> Iterator[pa.RecordBatch]:
    if not header.names:
        raise InputError("the file is empty")
    width = _used_width(header, body, warn)
    padded = header.names + [""] * (width - len(header.names))
    names = [name if name.strip() else f"column {n}" for n, name in enumerate(padded, 1)]
    try:
        needed = max((find_column(names, name) + 1 for name in wanted), default=len(header.names))
    except MissingColumnError as error:
        if header.found:  # so the header and the delimiter are right
            raise
        no_header = "if the file has no header, list its `columns`, or give --columns to predict"
        advice = NO_DELIMITER if width == 1 < len(wanted) else no_header
        raise InputError(f"{error} ({advice})") from None

    def fitted() -> Iterator[list[str]]:
        has_warned = False
        for line, cells in body():
            if len(cells) < needed or (len(cells) > width and any(map(str.strip, cells[width:]))):
                fields = "1 field" if len(cells) == 1 else f"{len(cells)} fields"
                raise InputError(f"line {line}: {fields} for {width} columns; {_advice(cells, header)}")
            # If the last column is empty, an extra delimiter shifts values without causing the error above.
            if len(cells) > header.width and header.agreement > 0.5 and not has_warned:
                has_warned = True
                warn(
                    f"line {line} has more fields than most; if a text holds the delimiter, the values after "
                    "it are in the wrong columns, so put quotation marks around it"
                )
            if len(cells) != width:
                cells = cells[:width] + [""] * (width - len(cells))
            if cells == padded and width > 1:
                raise InputError(f"line {line}: the header is repeated; delete the line")
            yield cells

    return to_batches(names, fitted())


def _used_width(header: Header, body: Callable[[], Iterable[NumberedCells]], warn: Warn) -> int:
    """Counts the columns to keep. Unnamed last ones are kept if any row fills them, which takes a pass."""
    named, width = _filled_width(header.names), len(header.names)
    if named == header.width:
        return width
    first, count = 0, 0
    for line, cells in body():
        if (filled := _filled_width(cells[: header.width])) > named:
            first, count, width = first or line, count + 1, max(width, filled)
    if count:
        warn(
            f"{count:,} of its rows spill into unnamed columns (first at line {first}); if that is the "
            "rest of a text, put quotation marks around the whole"
        )
    return width


def _filled_width(cells: list[str]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _advice(cells: list[str], header: Header) -> str:
    if len(cells) == 1 and header.agreement < 0.5:
        return NO_DELIMITER
    if any(cell.startswith("'") for cell in cells) and any(cell.endswith("'") for cell in cells):
        return "single quotes (') do not enclose a field; save the file with double ones (\")"
    return "put quotation marks around a field that holds the delimiter or a line break, or delete the line"
