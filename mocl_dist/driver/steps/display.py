"""Shows a sweep's progress: redrawn in place on a terminal, and as occasional lines in a log."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from rich.console import Group
from rich.live import Live
from rich.text import Text

from mocl_dist.driver.console import console, duration
from mocl_dist.pool.executor import Position, Progress, RunningJob
from mocl_dist.pool.hardware import WorkerResources

log = logging.getLogger(__name__)

NEW_LINE_SECONDS, SAME_LINE_SECONDS = 10, 60  # how long a log waits before a changed and an unchanged line
# A log lists the running stages after the first of these times, or after the second for each of them.
LISTING_SECONDS, SECONDS_PER_STAGE = 20, 4
PLACEMENT_SECONDS = 10  # a worker that takes longer to find a node is waiting for one
MOST_STAGES_IN_STATUS = 16
_redrawing: list[Live] = []  # the displays that a debugger would have to share the terminal with


def progress_line(progress: Progress, unasked: int, workers: int) -> str:
    left = progress.waiting + unasked
    parts = [f"stages: {progress.trained} done", f"{progress.training} running", f"{progress.reused} reused"]
    parts += [f"{progress.stopped} pruned"] if progress.stopped else []
    parts.append(f"up to {left} left" if unasked else f"{left} left")
    parts += [f"{progress.scores_left} scores left"] if progress.scores_left else []
    if progress.trained and (jobs := left + progress.scores_left):
        seconds = left * progress.training_seconds / (progress.trained + progress.stopped)
        seconds += progress.scores_left * progress.seconds_per_score
        parts.append(f"about {duration(seconds / min(jobs, progress.workers or workers))} to go")
    return ", ".join(parts)


def position_text(position: Position | None) -> str:
    if position is None:
        return ""
    steps = ", step {}/{}".format(*position.steps) if position.steps else " done"
    text = f": epoch {position.epoch}{steps}, loss {position.loss:.3f}"
    if position.validation is None:
        return text
    epoch, score = position.validation
    # An epoch that could not be the best has no score of its own.
    latest = position.epoch - 1 if position.steps else position.epoch
    return f"{text}, validation {score:.3f}" + ("" if epoch == latest else f" at epoch {epoch}")


class Display:
    def __init__(self, resources: WorkerResources, variants: Sequence[str | None], live: Live | None) -> None:
        self.resources, self.variants, self.live = resources, variants, live
        self.logged, self.logged_at = "", 0.0
        self.placed_at = self.listed_at = time.monotonic()

    def show(self, label: str, progress: Progress, unasked: int) -> str:
        """Shows the progress, and returns it as the text that `mocl-dist status` prints."""
        now = time.monotonic()
        for level, text in progress.notes:
            log.log(level, "%s", text)
        line = label + progress_line(progress, unasked, self.resources.workers)
        if not progress.unplaced:
            self.placed_at = now
        elif now - self.placed_at > PLACEMENT_SECONDS:
            line += f"; waiting for nodes with {self.resources} for each of {progress.unplaced} workers"
        stages = [self._name(job) + position_text(job.position) for job in progress.running if job.position]
        if self.live and self.live.is_started:
            self.live.update(self._screen(line, progress.running), refresh=True)
        else:
            self._log(line, stages, now)
        return "\n".join([line, *stages[:MOST_STAGES_IN_STATUS]])

    def _name(self, job: RunningJob) -> str:
        variant = self.variants[job.owner.number]
        return f"  {job.name} in {variant}" if variant else f"  {job.name}"

    def _screen(self, line: str, running: Sequence[RunningJob]) -> Group:
        """Lists as many jobs as fit, stages first. A narrow terminal shortens names, and not figures."""
        room = max(console.height - 4, 1)
        lines = [Text(line, no_wrap=False, overflow="fold")]
        for job in sorted(running, key=lambda job: not job.trains)[:room]:
            name, figures = Text(self._name(job)), position_text(job.position)
            name.truncate(max(console.width - len(figures), 12), overflow="ellipsis")
            lines.append(name + figures)
        if len(running) > room:
            lines.append(Text(f"  and {len(running) - room} more"))
        return Group(*lines)

    def _log(self, line: str, stages: Sequence[str], now: float) -> None:
        lists = stages and now - self.listed_at >= max(LISTING_SECONDS, SECONDS_PER_STAGE * len(stages))
        if lists or now - self.logged_at >= (SAME_LINE_SECONDS if line == self.logged else NEW_LINE_SECONDS):
            log.info("%s", line)
            self.logged, self.logged_at = line, now
        if lists:
            for stage in stages:
                log.info("%s", stage)
            self.listed_at = now


@contextmanager
def displaying(resources: WorkerResources, variants: Sequence[str | None]) -> Iterator[Display]:
    works_here = not resources.request
    is_debugged = works_here and sys.gettrace() is not None
    if not console.is_interactive or is_debugged:
        yield Display(resources, variants, None)
        return
    # What the work prints to the terminal appears above the progress.
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as live:
        if works_here:
            _stop_redrawing_at_breakpoints()
        _redrawing.append(live)
        try:
            yield Display(resources, variants, live)
        finally:
            _redrawing.remove(live)


@cache
def _stop_redrawing_at_breakpoints() -> None:
    """Leaves the terminal to a debugger. A `sys.breakpointhook` would make it stop in the wrong frame."""

    def notice(event: str, _: object) -> None:
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            for live in _redrawing:
                live.stop()

    sys.addaudithook(notice)
