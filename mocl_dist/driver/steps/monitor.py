"""Watches a sweep while it runs: shows its progress, and saves the tables of what has finished."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mocl_dist.driver.background import repeating
from mocl_dist.driver.output.writer import SweepWriter
from mocl_dist.driver.steps.display import displaying
from mocl_dist.driver.steps.schedule import Schedule
from mocl_dist.errors import WorkError
from mocl_dist.pool.executor import Executor

TABLE_SECONDS = 60


@contextmanager
def monitoring(
    schedule: Schedule, executor: Executor, writers: Sequence[SweepWriter], label: Callable[[], str]
) -> Iterator[None]:
    """`writers` holds the writer of each of the schedule's variants, and `label` begins the first line."""
    lease = writers[0].lease

    def update() -> None:
        progress = executor.progress()
        lease.progress = display.show(label(), progress, schedule.stages_unasked)
        for curve in progress.curves:
            if curve.owner in schedule.under_way:
                writers[curve.owner.number].follow(curve)

    def watch() -> None:
        update()
        try:
            lease.require_held()
        except WorkError as error:
            executor.halt(error)

    def save() -> None:
        for owner, runner in list(schedule.under_way.items()):
            writers[owner.number].save(runner.results(executor))

    with (
        displaying(writers[0].resources, [each.manifest.variant for each in writers]) as display,
        repeating(watch, 1),
        repeating(save, TABLE_SECONDS),
    ):
        yield
        update()
