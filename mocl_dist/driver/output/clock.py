"""Divides a sweep's wall time among its variants, so that their times add up to the sweep's."""

import threading
import time
from dataclasses import dataclass


class SharedClock:
    """Gives each moment in equal shares to the variants under way, or if there is none, to the next."""

    def __init__(self, started: float) -> None:
        self._read_at, self._share, self._under_way = started, 0.0, 0
        self._lock = threading.Lock()

    def join(self) -> "Stint":
        share = self.read(joining=1)
        return Stint(self, self._read_at, share)

    def read(self, joining: int = 0) -> float:
        """Returns the seconds that a variant would have been given, had it been under way from the start."""
        with self._lock:
            if self._under_way:
                now = time.time()
                self._share += (now - self._read_at) / self._under_way
                self._read_at = now
            self._under_way += joining
            return self._share


@dataclass(frozen=True)
class Stint:
    """The time from a variant's beginning."""

    clock: SharedClock
    started: float
    earlier_share: float

    def share(self) -> float:
        return self.clock.read() - self.earlier_share

    def leave(self) -> None:
        self.clock.read(joining=-1)
