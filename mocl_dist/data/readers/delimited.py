"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from mocl_dist.data.limits import MAX_FIELD_CHARACTERS
from mocl_dist.data.readers.tabular import SAMPLE_ROWS, NumberedCells, find_header, tabulate
from mocl_dist.data.readers.text_files import Warn, read_lines
from mocl_dist.errors import InputError

DELIMITERS = ",;\t|"


def read_delimited(
    path: Path, wanted: Sequence[str], encoding: str, columns: list[str] | None, warn: Warn
) -> Iterator[pa.RecordBatch]:
    def rows(delimiter: str, **dialect: object) -> Iterator[NumberedCells]:
        return _parse(read_lines(path, encoding), delimiter=delimiter, **dialect)

    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    headers = {}
    for delimiter in sorted(DELIMITERS, key=lambda each: each != "\t" or ".tsv" not in path.name.lower()):
        sample: list[NumberedCells] = []
        with suppress(_SyntaxError):  # with the right delimiter, the error is raised again below
            sample.extend(islice(rows(delimiter, skipinitialspace=True), SAMPLE_ROWS))
        headers[delimiter] = find_header([cells for _, cells in sample], wanted, columns)
    # If two delimiters fit equally well, the one that is followed by a space is punctuation.
    opening = "".join(islice(read_lines(path, encoding), SAMPLE_ROWS))
    delimiter = max(
        headers, key=lambda each: (headers[each].merit, 2 * opening.count(f"{each} ") <= opening.count(each))
    )
    header = headers[delimiter]
    top = [cells for _, cells in islice(rows(delimiter), max(header.start, 1))]
    # Skip leading spaces only in a file typed as `a, "b, c"`. In any other, they belong to the value.
    spaced = bool(top) and all(cell.startswith(" ") for cell in top[-1][1:])
    dialect: dict[str, object] = {"skipinitialspace": spaced and len(header.names) > 1, "strict": True}
    is_one_column = len(header.names) == 1
    # Many programs write tab-separated text without quoting, and nobody quotes a plain list of lines.
    is_list = is_one_column and columns is not None and ".txt" in path.name.lower()
    if is_list or ((delimiter == "\t" or is_one_column) and not _parses(rows(delimiter, **dialect))):
        dialect["quoting"] = csv.QUOTE_NONE

    joins: dict[int, str] = {}  # by line, since the rows may be read twice

    def body() -> Iterator[NumberedCells]:
        for line, cells in islice(rows(delimiter, empty_texts=is_one_column, **dialect), header.start, None):
            if count := _swallowed_rows(cells, delimiter, header.width):
                joins[line] = f"line {line}: a quotation mark joins {count} lines that each look like a row"
                if delimiter == "\t":  # prose has commas, but hardly ever a tab on every line
                    raise InputError(f"{joins[line]}; delete it, or save the file as .csv")
            # A file of one column need not quote the delimiter, so put the line back together.
            yield line, [delimiter.join(cells)] if is_one_column and header.width == 1 else cells

    yield from tabulate(header, body, wanted, warn)
    if joins:
        warn(f"{joins[min(joins)]} (in {len(joins):,} of its rows); if they are rows, delete the mark")


def _swallowed_rows(cells: list[str], delimiter: str, width: int) -> int:
    """Counts the lines of a record that look like rows of their own, or gives 0 if most do not.

    In a file written without quoting, two stray quotation marks make one field of everything between them.
    """

    def is_value(cell: str) -> bool:  # in prose, a space follows a comma
        return bool((cell if delimiter == "\t" else cell[:1]).strip())

    text = delimiter.join(cells)
    if "\n" not in text and "\r" not in text:
        return 0
    lines = [line.split(delimiter) for line in re.split("[\r\n]+", text)]
    fitting = sum(len(line) == width and sum(map(is_value, line)) > 1 for line in lines)
    return len(lines) if fitting > len(lines) / 2 else 0


class _SyntaxError(InputError):
    pass


def _parse(lines: Iterable[str], empty_texts: object = False, **dialect: object) -> Iterator[NumberedCells]:
    """The rows that are not empty. With `empty_texts`, a line that holds only "" is a row."""
    reader = csv.reader(lines, **dialect)  # type: ignore[arg-type]
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or (empty_texts and cells == [""]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = "a quotation mark is out of place"
        if "field limit" in str(error):
            problem = f"a field passes the limit of {MAX_FIELD_CHARACTERS:,} characters, or is never closed"
        way_out = 'put the whole field in quotation marks, and write those inside it twice ("")'
        raise _SyntaxError(f"line {line}: {problem}; {way_out}") from None


def _parses(rows: Iterable[NumberedCells]) -> bool:
    try:
        return all(True for _ in rows)
    except _SyntaxError:
        return False
