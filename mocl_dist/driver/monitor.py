"""While a sweep works: progress for the user, the lease's heartbeat, and tables of what has finished."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import ray
from ray.exceptions import RayError
from rich.live import Live
from rich.text import Text

from mocl_dist.driver.console import console, duration
from mocl_dist.driver.lease import BEAT_SECONDS, Lease
from mocl_dist.driver.outputs import Outputs
from mocl_dist.driver.work import Work
from mocl_dist.errors import StorageError, WorkError
from mocl_dist.pool.coordinator import Progress
from mocl_dist.pool.hardware import Staffing
from mocl_dist.pool.session import Pool

log = logging.getLogger(__name__)

LINE_SECONDS = (10, 60)  # in a log: at most this often, and at least this often
TABLE_SECONDS = 60
PLACEMENT_SECONDS = 10  # a worker that takes longer to find a node is waiting for one
MOST_JOBS_SHOWN = 8


def progress_line(progress: Progress, unasked: int, workers: int) -> str:
    left = progress.waiting + unasked
    parts = [f"stages: {progress.trained} done", f"{progress.training} running", f"{progress.reused} reused"]
    parts += [f"{progress.stopped} pruned"] if progress.stopped else []
    parts.append(f"up to {left} left" if unasked else f"{left} left")
    if left and progress.trained:
        pace = progress.busy_seconds / (progress.trained + progress.stopped)  # scoring included
        parts.append(f"about {duration(left * pace / min(left, progress.workers or workers))} to go")
    return ", ".join(parts)


class _Display:
    def __init__(self, work: Work, pool: Pool, staffing: Staffing, lease: Lease, live: Live | None) -> None:
        self.work, self.pool, self.staffing, self.lease, self.live = work, pool, staffing, lease, live
        self.logged, self.logged_at = "", 0.0
        self.placed_at = time.monotonic()

    def update(self) -> None:
        progress, now = ray.get(self.pool.coordinator.progress.remote()), time.monotonic()
        for level, text in progress.notes:
            log.log(level, "%s", text)
        line = progress_line(progress, self.work.stages_unasked, self.staffing.workers)
        if not progress.unplaced:
            self.placed_at = now
        elif now - self.placed_at > PLACEMENT_SECONDS:
            line += f"; waiting for nodes with {self.staffing} for each of {progress.unplaced} workers"
        self.lease.progress = line
        if self.live:
            self.live.update(Text("\n  ".join([line, *progress.running[:MOST_JOBS_SHOWN]])), refresh=True)
        elif now - self.logged_at >= LINE_SECONDS[line == self.logged]:
            log.info("%s", line)
            self.logged, self.logged_at = line, now


@contextmanager
def monitoring(work: Work, pool: Pool, staffing: Staffing, lease: Lease, outputs: Outputs) -> Iterator[None]:
    stopped = threading.Event()
    live = Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None
    display = _Display(work, pool, staffing, lease, live)

    def beat() -> None:
        try:
            lease.renew()
        except StorageError:
            pass  # the work reports storage that stays down
        except WorkError as error:
            pool.coordinator.halt.remote(error)

    def save() -> None:
        with suppress(StorageError):
            outputs.write(work.outcomes(pool), "running", whole=False)

    def repeat(action: Callable[[], None], seconds: float) -> None:
        with suppress(RayError):  # the main thread hears of that too
            while not stopped.wait(seconds):
                action()

    # One thread each, so that slow storage delays neither the display nor the heartbeat.
    chores = ((display.update, 1), (beat, BEAT_SECONDS), (save, TABLE_SECONDS))
    threads = [threading.Thread(target=repeat, args=chore, daemon=True) for chore in chores]
    with live or nullcontext():
        for thread in threads:
            thread.start()
        try:
            yield
            display.update()
        finally:
            stopped.set()
            for thread in threads:
                thread.join(timeout=0.3)
