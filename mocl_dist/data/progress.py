"""Logs the progress of slow work."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

log = logging.getLogger(__name__)

FIRST_SECONDS = 3.0
Item = TypeVar("Item")


def with_progress(
    items: Iterable[Item], subject: object, done: str, size: Callable[[Item], int] = lambda _: 1
) -> Iterator[Item]:
    """Yields the items, and now and then logs a count such as "subject: 1,000 done".

    The pauses between messages double, since a reader may be feeding hours of prediction.
    """
    count, pause = 0, FIRST_SECONDS
    due = time.monotonic() + pause
    for item in items:
        count += size(item)
        yield item
        if time.monotonic() >= due:
            log.info("%s: %s %s", subject, f"{count:,}", done)
            due, pause = time.monotonic() + pause, 2 * pause
