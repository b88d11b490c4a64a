"""Takes points to each tracker from a thread of its own, so that no tracker can fail or hold up a sweep.

NAME.json says how far each series has been sent. It is written before the points go, so a killed driver or a
tracker that hangs may leave a gap, but never a point that is logged twice.
"""

import json
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from mocl_dist.store.folder import without_credentials
from mocl_dist.tracking.points import Point
from mocl_dist.tracking.trackers import TRACKERS, TrackedSweep, Tracker

log = logging.getLogger(__name__)

FORMAT = 1  # the version of NAME.json
SEND_SECONDS, RETRY_SECONDS = 2, 30
BATCH = 250  # points
# How long to wait for the last points to be sent, by how the sweep ended.
PATIENCE_SECONDS = {"finished": 60, "failed": 60, "interrupted": 1}


class Tracking:
    def __init__(self, names: Sequence[str], sweep: TrackedSweep) -> None:
        self.relays = [_Relay(name, sweep) for name in dict.fromkeys(names)]

    def send(self, points: Iterable[Point]) -> None:
        """Queues the points and returns at once. Points that were sent before are skipped."""
        batch = list(points) if self.relays else []
        for relay in self.relays:
            relay.inbox.put(batch)

    def close(self, state: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS[state]
        for relay in self.relays:
            relay.state = state
            relay.closing.set()
        for relay in self.relays:
            relay.join(max(0, deadline - time.monotonic()))
            if relay.is_alive():
                relay.given_up = True
                log.warning("tracking: %s has not answered; the same command sends the rest", relay.name)


class _Relay(threading.Thread):
    def __init__(self, name: str, sweep: TrackedSweep) -> None:
        super().__init__(name=name, daemon=True)
        self.sweep = sweep
        self.inbox: SimpleQueue[list[Point]] = SimpleQueue()
        self.closing, self.state, self.given_up = threading.Event(), "running", False
        self.tracker: Tracker | None = None
        self.pending: dict[tuple[str, int], Point] = {}
        self.sent: dict[str, int] = {}  # the last step of each series
        self.start()

    def run(self) -> None:
        pause, told, last = 0.0, False, False
        while not last:
            last = self.closing.wait(pause)
            while not self.inbox.empty():
                self.pending |= {(point.series, point.step): point for point in self.inbox.get()}
            try:
                self._deliver()
                pause = SEND_SECONDS
            except Exception as error:
                if not told:
                    log.warning("tracking: %s failed, and the sweep goes on: %s", self.name, self._why(error))
                pause, told = RETRY_SECONDS, True
        if self.tracker:
            with suppress(Exception):
                self.tracker.close(self.state)

    def _deliver(self) -> None:
        if self.tracker is None:
            ledger = json.loads(self.sweep.folder.read(f"{self.name}.json") or b'{"run": null, "sent": {}}')
            self.tracker = TRACKERS[self.name](self.sweep, ledger["run"])
            self.sent = ledger["sent"] if self.tracker.run == ledger["run"] else {}  # a new run has nothing
            self._remember(self.tracker, self.sent)
        self.pending = {at: point for at, point in self.pending.items() if at[1] > self.sent.get(at[0], -1)}
        points = [self.pending[at] for at in sorted(self.pending)]
        while points and not self.given_up:
            batch, points, before = points[:BATCH], points[BATCH:], self.sent
            self._remember(self.tracker, before | {point.series: point.step for point in batch})
            try:
                self.tracker.send(batch)
            except Exception:
                self._remember(self.tracker, before)
                raise

    def _remember(self, tracker: Tracker, sent: dict[str, int]) -> None:
        if self.given_up:  # a later invocation may own the file by now
            return
        ledger = {"format": FORMAT, "run": tracker.run, "sent": sent}
        self.sweep.folder.write(f"{self.name}.json", json.dumps(ledger).encode())
        self.sent = sent

    def _why(self, error: Exception) -> str:
        if isinstance(error, ImportError):
            return f"{error}; install it with `pip install 'mocl-dist[{self.name}]'`"
        return without_credentials(f"{type(error).__name__}: {error}")[:500]
