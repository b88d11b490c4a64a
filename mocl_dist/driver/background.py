"""Chores that go on beside the main thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def repeating(chore: Callable[[], object], seconds: float) -> Iterator[None]:
    """Runs a chore at intervals in a background thread.

    A chore that fails is tried again next time. If the cause lasts, the main thread will meet it too.
    """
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
        thread.join(timeout=0.3)  # slow storage may block the thread, and stopping must be quick
