"""Shows progress while a sweep runs, and saves the tables of what has finished."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.live import Live
from rich.text import Text

from mocl_dist.driver.background import repeating
from mocl_dist.driver.console import console, duration
from mocl_dist.driver.output.writer import SweepWriter
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.errors import WorkError
from mocl_dist.pool.executor import Executor, Progress

log = logging.getLogger(__name__)

NEW_LINE_SECONDS, SAME_LINE_SECONDS = 10, 60  # how long a log waits before a changed and an unchanged line
TABLE_SECONDS = 60
PLACEMENT_SECONDS = 10  # a worker that takes longer to find a node is waiting for one
MOST_JOBS_SHOWN = 8


def progress_line(progress: Progress, unasked: int, workers: int) -> str:
    left = progress.waiting + unasked
    parts = [f"stages: {progress.trained} done", f"{progress.training} running", f"{progress.reused} reused"]
    parts += [f"{progress.stopped} pruned"] if progress.stopped else []
    parts.append(f"up to {left} left" if unasked else f"{left} left")
    parts += [f"{progress.scores_left} scores left"] if progress.scores_left else []
    if progress.trained and (jobs := left + progress.scores_left):
        seconds = left * progress.training_seconds / (progress.trained + progress.stopped)
        seconds += progress.scores_left * progress.scoring_seconds / max(progress.scores_done, 1)
        parts.append(f"about {duration(seconds / min(jobs, progress.workers or workers))} to go")
    return ", ".join(parts)


class _Display:
    def __init__(self, runner: SweepRunner, writer: SweepWriter, label: str, live: Live | None) -> None:
        self.runner, self.resources, self.lease = runner, writer.resources, writer.lease
        self.label, self.live = label, live
        self.logged, self.logged_at = "", 0.0
        self.placed_at = time.monotonic()

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        for level, text in progress.notes:
            log.log(level, "%s", text)
        line = self.label + progress_line(progress, self.runner.stages_unasked, self.resources.workers)
        if not progress.unplaced:
            self.placed_at = now
        elif now - self.placed_at > PLACEMENT_SECONDS:
            line += f"; waiting for nodes with {self.resources} for each of {progress.unplaced} workers"
        self.lease.progress = line
        if self.live:
            self.live.update(Text("\n  ".join([line, *progress.running[:MOST_JOBS_SHOWN]])), refresh=True)
        elif now - self.logged_at >= (SAME_LINE_SECONDS if line == self.logged else NEW_LINE_SECONDS):
            # When no stage has ended, the epochs show that there is progress all the same.
            epochs = progress.running[:2] if line == self.logged else []
            log.info("%s", "; ".join([line, *epochs]))
            self.logged, self.logged_at = line, now


@contextmanager
def monitoring(runner: SweepRunner, executor: Executor, writer: SweepWriter, label: str) -> Iterator[None]:
    # Work in this process may print or stop at a breakpoint, which a line that redraws itself would garble.
    redraws = console.is_interactive and writer.resources.request
    live = Live(console=console, auto_refresh=False, transient=True) if redraws else None
    display = _Display(runner, writer, label, live)

    def update() -> None:
        progress = executor.progress()
        display.show(progress)
        writer.follow(progress.curves)

    def watch() -> None:
        update()
        try:
            writer.lease.require_held()
        except WorkError as error:
            executor.halt(error)

    with (
        live or nullcontext(),
        repeating(watch, 1),
        repeating(lambda: writer.save(runner.results(executor)), TABLE_SECONDS),
    ):
        yield
        update()
