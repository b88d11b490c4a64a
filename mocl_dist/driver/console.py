"""What the user reads while a command runs. Results go to standard output, and all else to standard error."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

# None if run from Python.
typed_command: ContextVar[list[str] | None] = ContextVar("typed_command", default=None)
# All control characters except tabs and line ends, and the marks that reorder text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


def printable(text: str, encoding: str) -> str:
    """Escapes the characters that a terminal would obey or cannot show, since names come from files."""
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


class PrintableConsole(Console):
    """A console that escapes control characters in its text, so that only its own styles apply."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield (
                segment if segment.control else segment._replace(text=printable(segment.text, self.encoding))
            )


class Stream:
    """A standard stream that never raises: a command still ends well when its terminal or pipe is gone."""

    def __init__(self, file: Any) -> None:
        self.file = file or open(os.devnull, "w")  # noqa: SIM115, PTH123
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)

    def write(self, text: str) -> int:
        self._attempt(self.file.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self.file.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.error = error
            with open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.file.fileno())  # or Python's own last flush would complain


class PrintableStream(Stream):
    """Standard output, where commands `print`."""

    def write(self, text: str) -> int:
        super().write(printable(text, self.file.encoding))
        return len(text)


console = PrintableConsole(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def results_console() -> Console:
    """Returns a console on standard output that can use styles."""
    return PrintableConsole(file=sys.stdout.file if isinstance(sys.stdout, PrintableStream) else sys.stdout)


class ConsoleHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()  # each warning is shown once, since every variant would repeat it

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            console.print(message)
        elif message not in self._warned:
            self._warned.add(message)
            console.print(f"warning: {message}", style="yellow")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
