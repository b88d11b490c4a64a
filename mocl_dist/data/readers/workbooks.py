"""Excel workbooks."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from zipfile import ZipFile

import pyarrow as pa

from mocl_dist.data import limits
from mocl_dist.data.nested import fold
from mocl_dist.data.progress import with_progress
from mocl_dist.data.readers.tabular import SAMPLE_ROWS, NumberedCells, find_header, tabulate
from mocl_dist.data.readers.text_files import Warn
from mocl_dist.errors import InputError


def read_workbook(
    path: Path, wanted: Sequence[str], columns: list[str] | None, warn: Warn
) -> Iterator[pa.RecordBatch]:
    import openpyxl

    def rows(name: str) -> Iterator[NumberedCells]:
        book[name].reset_dimensions()  # some programs record wrong ones
        sheet = with_progress(book[name].iter_rows(values_only=True), path.name, "rows read")
        for line, values in enumerate(sheet, 1):
            cells = [_cell_text(value) for value in values]
            if any(map(str.strip, cells)):
                yield line, cells

    _require_small(path)
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        headers = {}
        for sheet in book.worksheets:
            if sample := list(islice(rows(sheet.title), SAMPLE_ROWS)):
                grid = [cells for _, cells in _padded(sample, max(len(cells) for _, cells in sample))]
                headers[sheet.title] = find_header(grid, wanted, columns)
        most = max((header.found for header in headers.values()), default=0)
        sheets = [name for name, header in headers.items() if header.found == most]
        sheets = [name for name in sheets if len(headers[name].names) > 1] or sheets  # skip a sheet of notes
        if not sheets:
            raise InputError("the workbook is empty")
        if len(sheets) > 1 and most == len(set(map(fold, wanted))):
            raise InputError(f"sheets {', '.join(sheets)} could each be meant; save one as its own file")
        header, whole = headers[sheets[0]], list(rows(sheets[0]))
    if columns is None:  # every column of a sheet exists, named or not
        header = replace(header, width=max(len(cells) for _, cells in whole))
    yield from tabulate(header, lambda: _padded(whole[header.start :], header.width), wanted, warn)


def _require_small(path: Path) -> None:
    """Refuses an oversized workbook before openpyxl, which needs six times a cell's size to read it."""
    longest = limits.MAX_LINE_CHARACTERS
    with ZipFile(path) as archive:  # no part is ever unpacked past the size that it declares
        if sum(part.file_size for part in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            raise InputError(
                f"unpacked, it passes the limit of {limits.MAX_WORKBOOK_BYTES:,} bytes; save it as .csv"
            )
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            with archive.open(name) as part:
                while len(block := part.read(longest)) == longest:
                    if b"<" not in block:
                        raise InputError(
                            f"a cell passes the limit of {limits.MAX_FIELD_CHARACTERS:,} characters"
                        )


def _padded(rows: list[NumberedCells], width: int) -> Iterator[NumberedCells]:
    return ((line, cells + [""] * (width - len(cells))) for line, cells in rows)


def _cell_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)
