"""The errors that users see. Each message is complete, so none needs a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(Exception):
    """Something that you gave is wrong, and the message says what. A command then exits with 2."""


class WorkError(Exception):
    """The input was fine, but some of the work failed. A command then exits with 1."""


class StorageError(WorkError):
    """The output location stayed unusable through every retry."""


class InfeasibleError(WorkError):
    """These parameters cannot be trained, so another attempt would fail too."""


class DivergedError(InfeasibleError):
    """The loss is not finite."""


class TooLargeError(InfeasibleError):
    """Memory ran out, even with the setting that uses the least."""


class CrashedError(WorkError):
    """A job raised an unforeseen error on every attempt."""


class AbandonedError(Exception):
    """Nobody waits for this work any more."""


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Puts the place before the message of an `InputError`, which keeps its class."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise


def brief(error: BaseException) -> str:
    """Describes another library's error on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


def counted(count: int, noun: str, plural: str = "s") -> str:
    """A number with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{plural if count != 1 else ''}"


def nearest(name: str, valid: Iterable[str]) -> str:
    """Suggests the closest valid name, or lists the choices, to end a message about an unknown name."""
    names = list(valid)
    if close := get_close_matches(name, names, n=1):
        return f'did you mean "{close[0]}"?'
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
