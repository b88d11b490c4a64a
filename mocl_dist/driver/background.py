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


@contextmanager
def looping(chore: Callable[[], object], on_error: Callable[[Exception], None]) -> Iterator[None]:
    """Runs a chore again and again in a background thread, until it fails.

    Its error goes to `on_error` at once, and is raised at the end of the block.
    """
    stopped, errors = threading.Event(), list[Exception]()

    def loop() -> None:
        try:
            while not stopped.is_set():
                chore()
        except Exception as error:
            errors.append(error)
            if not stopped.is_set():
                on_error(error)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(timeout=1)  # after an error or Ctrl-C, stopping must be quick
    thread.join()
    if errors:
        raise errors[0]
