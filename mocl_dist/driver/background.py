"""Chores that go on beside the main thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def repeating(chore: Callable[[], object], seconds: float) -> Iterator[None]:
    """A chore that fails is tried again next time. A lasting cause reaches the main thread by itself."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(seconds):
            try:
                chore()
            except Exception:
                log.debug("a background chore failed", exc_info=True)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(timeout=0.3)  # storage may hold it up for long, and stopping must be quick
