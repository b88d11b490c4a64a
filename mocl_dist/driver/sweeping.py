"""The sweep's steps, top to bottom."""

import gc
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mocl_dist.driver.output.clock import SharedClock
from mocl_dist.driver.output.earlier import settle_move
from mocl_dist.driver.output.lease import LEASE, Heartbeat, Lease, State, holding
from mocl_dist.driver.output.paths import out_folder, store_in
from mocl_dist.driver.output.store_users import record_user
from mocl_dist.driver.output.variants import VariantsWriter
from mocl_dist.driver.output.writer import SweepWriter
from mocl_dist.driver.steps.monitor import monitoring
from mocl_dist.driver.steps.preparing import (
    Prepared,
    in_process_executor,
    prepare_variants,
    sharing_workers,
    worker_context,
)
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.driver.steps.schedule import Schedule
from mocl_dist.errors import InputError, StorageError, WorkError
from mocl_dist.pool.connection import Connection, has_cluster
from mocl_dist.pool.context import SharedFile
from mocl_dist.pool.executor import Executor, Owner
from mocl_dist.pool.hardware import Cluster, WorkerResources
from mocl_dist.results.building import SweepResults
from mocl_dist.results.variants import read_results
from mocl_dist.spec import load_variants
from mocl_dist.spec.overrides import Overrides
from mocl_dist.store import Folder, Store

if TYPE_CHECKING:
    from mocl_dist.pool.handle import CoordinatorHandle
    from mocl_dist.pool.in_process import InProcess

log = logging.getLogger(__name__)


def run_sweep(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides = (),
    *,
    data_dir: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    search: bool = True,
    workers: int | None = None,
) -> dict[str, pa.Table]:
    """Runs a sweep, as `mocl-dist sweep` does. Whatever the store already holds is not trained again.

    Args:
        sweep: A preset's name, the path of a sweep file, or a dict of its fields.
        overrides: Changes to it, as `["params.lr=0.01"]` or `{"params.lr": 0.01}`.
        data_dir: A folder in which to look for the tasks' files first.
        out: The folder or URI for the store and the results. By default, `$MOCL_DIST_OUT` or `./results`.
        search: False skips the sweep's search, and runs only the given parameters.
        workers: The most workers to use. With 0, it works in the calling thread, without Ray.

    Returns:
        The sweep's Arrow tables by name, as `load_results` gives them.

    Raises:
        InputError: Something in the sweep or its data is wrong.
        WorkError: Some work failed. The results of what did finish have been written.
    """
    return read_results(write_sweep(sweep, overrides, data_dir, out, search, workers))


def write_sweep(
    sweep: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides,
    data_dir: str | os.PathLike[str] | None,
    out: str | os.PathLike[str] | None,
    search: bool,
    workers: int | None,
) -> Folder:
    """Does what `run_sweep` does, but returns only the folder, since all its tables may not fit in memory."""
    started = time.time()
    if workers is not None and workers < 0:
        raise InputError(f"--workers: {workers} is below 0")
    variants = load_variants(sweep, overrides, data_dir)
    root = out_folder(out)
    folder = root.child(variants[0].spec.name)
    with Connection() as connection:
        if workers != 0 and not _has_finished_before(folder):
            connection.begin()
        prepared = prepare_variants(variants, search)
        with holding(folder) as lease:
            settle_move(folder)  # first, because it may free the space that the rest needs
            record_user(root)
            causes = _Driver(lease, store_in(root), workers, connection, started).run(prepared)
            lease.state = _ending(causes)
    if causes:
        raise WorkError("\n".join(["some work failed; the same command tries it again", *causes[:10]]))
    return folder


def _has_finished_before(folder: Folder) -> bool:
    """Whether the sweep has finished before. If so, this is most likely a repeat, which needs no Ray."""
    with suppress(StorageError):  # taking the lease will report the error
        return (beat := Heartbeat.read(folder)) is not None and beat.state == "finished"
    return False


def _ending(causes: Sequence[str]) -> State:
    return "failed" if causes else "finished"


@dataclass
class _Driver:
    lease: Lease
    store: Store
    workers: int | None
    connection: Connection
    started: float
    unwritten: dict[SweepWriter, SweepRunner] = field(default_factory=dict)  # begun, and not yet finished
    causes: dict[SweepWriter, list[str]] = field(default_factory=dict)  # of each ended variant's failures

    def run(self, variants: Sequence[Prepared]) -> list[str]:
        """Runs the sweep and writes its results. Returns the causes of its failures."""
        placed, self.in_process = self._place(variants)
        self.clock = SharedClock(self.started)
        self.writers = [
            SweepWriter(prepared, resources, self.lease, self.store, self.started)
            for prepared, resources in placed
        ]
        if not variants[0].axes:
            ended: dict[SweepWriter, SweepResults] = {}
            self._run_together(self.writers, ended.__setitem__)
            self._finish(*ended.popitem())  # only now, when the workers and the terminal are free
            return self.causes[self.writers[0]]
        whole = VariantsWriter(self.writers, self.lease)
        whole.begin()
        try:
            for group in sharing_workers(placed):
                self._run_together([self.writers[index] for index in group], self._finish)
                if self.in_process:
                    gc.collect()  # this process holds that group's backbone
        except BaseException as error:
            whole.cut_short(_stopped_by(error))
            raise
        causes = [f"{each.manifest.variant}: {cause}" for each in self.writers for cause in self.causes[each]]
        whole.finish(_ending(causes))
        return causes

    def _place(self, variants: Sequence[Prepared]) -> tuple[list[tuple[Prepared, WorkerResources]], bool]:
        """Chooses between this process and Ray, which settles the precision."""
        if self.workers == 0 or not has_cluster():
            here = [each.in_this_process() for each in variants]
            if self.workers == 0 or all(self._is_done(prepared) for prepared, _ in here):
                return here, True
        self.connection.open()
        cluster = Cluster.of_ray()
        return [each.with_resources(cluster, self.workers) for each in variants], False

    def _is_done(self, prepared: Prepared) -> bool:
        runner = SweepRunner(prepared.plan, prepared.folder_in(self.lease.folder), workers=1)
        return runner.is_done(cache(self.store.find))

    def _run_together(
        self, group: Sequence[SweepWriter], on_end: Callable[[SweepWriter, SweepResults], None]
    ) -> None:
        """Runs the variants that share their workers."""
        resources = group[0].resources
        log.info("%s", group[0].prepared.describe(resources))

        def begin(owner: Owner) -> SweepRunner:
            writer = group[owner.number]
            plan, variant = writer.prepared.plan, writer.manifest.variant
            if variant:
                log.info("%s: begins", variant)
            runner = SweepRunner(plan, writer.folder, resources.workers, owner, variant)
            writer.begin(runner.results(), self.clock.join())
            self.unwritten[writer] = runner
            return runner

        def end(runner: SweepRunner, results: SweepResults) -> None:
            on_end(group[runner.owner.number], results)

        schedule = Schedule([each.prepared.plan for each in group], resources.workers, begin, end)
        with self._executor([each.prepared for each in group], resources) as executor:
            try:
                with monitoring(schedule, executor, group, self._label):
                    schedule.run(executor)
            except BaseException as error:
                self._cut_short(executor, _stopped_by(error))
                raise

    def _executor(
        self, variants: Sequence[Prepared], resources: WorkerResources
    ) -> AbstractContextManager["InProcess | CoordinatorHandle"]:
        if self.in_process:
            return nullcontext(in_process_executor(variants, resources, self.store))
        from mocl_dist.pool.handle import coordinating

        shared_file = SharedFile(self.lease.folder, LEASE, self.lease.token)
        context = worker_context(variants, resources, self.store, shared_file)
        return coordinating(context, resources, variants[0].spec.workers)

    def _label(self) -> str:
        if not self.writers[0].prepared.axes:
            return ""
        return f"variants: {len(self.causes)} of {len(self.writers)} ended, {len(self.unwritten)} running; "

    def _finish(self, writer: SweepWriter, results: SweepResults) -> None:
        runner = self.unwritten.pop(writer)
        runner.close()
        writer.finish(results, _ending(results.causes()), runner.winners)
        self.causes[writer] = results.causes()

    def _cut_short(self, executor: Executor, state: State) -> None:
        if state == "interrupted":  # logged first, because `ray job stop` kills the process after 3 seconds
            log.warning(
                "stopping; the stages that have finished are stored. To resume, run the same command again"
            )
        unwritten = list(self.unwritten.items())
        with suppress(WorkError):  # a scheduler's signal ends Ray too
            for _, runner in unwritten:
                runner.results(executor, timeout=1)
        try:
            for writer, runner in unwritten:
                writer.cut_short(runner.results(), state)
        except WorkError as error:  # the first error is the one to raise
            log.warning("the tables and the summary were not brought up to date: %s", error)


def _stopped_by(error: BaseException) -> State:
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
