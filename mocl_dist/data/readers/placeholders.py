"""What a clone or a failed download leaves in place of a data file."""

from pathlib import Path

from mocl_dist.errors import InputError

_POINTERS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull` in its repository",
    b"/annex/objects/": "a git-annex pointer, not the data; run `git annex get` in its repository",
}
_WEB_PAGE = (b"<!doctype html", b"<html")
_TABLE_ENDINGS = (".arrow", ".parquet", ".jsonl", ".json", ".gz")


def refuse_placeholders(source: Path) -> None:
    """Raises if the file, or a table in the folder of a data set, only stands in for the data."""
    if source.is_dir():
        for file in (*source.glob("*"), *source.glob("*/*")):
            if file.suffix in _TABLE_ENDINGS and file.is_file() and (problem := _placeholder_in(file)):
                raise InputError(f"{file.relative_to(source)} is {problem}")
    elif problem := _placeholder_in(source):
        raise InputError(f"it is {problem}")


def _placeholder_in(file: Path) -> str | None:
    """Says what the file is and how to get the data, or returns None if it is not a placeholder."""
    with file.open("rb") as stream:
        start = stream.read(256).lstrip().lower()
    if start.startswith(_WEB_PAGE) and file.suffix.lower() != ".txt":  # a list of lines may hold HTML
        return "a web page, not the data; download the raw file"
    return next((problem for opening, problem in _POINTERS.items() if start.startswith(opening)), None)
