"""The sweep's steps, top to bottom."""

import gc
import logging
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mocl_dist.driver.output.earlier import settle_move
from mocl_dist.driver.output.lease import LEASE, Heartbeat, Lease, State, holding
from mocl_dist.driver.output.paths import out_folder, store_in
from mocl_dist.driver.output.store_users import record_user
from mocl_dist.driver.output.variants import VariantsWriter
from mocl_dist.driver.output.writer import SweepWriter
from mocl_dist.driver.steps.monitor import monitoring
from mocl_dist.driver.steps.preparing import Prepared, prepare_variants
from mocl_dist.driver.steps.runner import SweepRunner
from mocl_dist.errors import InputError, StorageError, WorkError
from mocl_dist.pool.connection import Connection, has_cluster
from mocl_dist.pool.context import SharedFile
from mocl_dist.pool.executor import Executor
from mocl_dist.pool.hardware import Cluster, WorkerResources
from mocl_dist.spec import load_variants
from mocl_dist.spec.overrides import Overrides
from mocl_dist.store import Folder, Store

if TYPE_CHECKING:
    from mocl_dist.pool.handle import CoordinatorHandle
    from mocl_dist.pool.in_process import InProcess

log = logging.getLogger(__name__)

TablesAndFailures = tuple[dict[str, pa.Table], list[str]]  # the tables, and the causes of failures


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
            tables, causes = _Driver(lease, store_in(root), workers, connection, started).run(prepared)
            lease.state = _ending(causes)
    if causes:
        raise WorkError("\n".join(["some work failed; the same command tries it again", *causes[:10]]))
    return tables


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

    def run(self, variants: Sequence[Prepared]) -> TablesAndFailures:
        placed, self.in_process = self._place(variants)
        writers = [
            SweepWriter(prepared, resources, self.lease, self.store, self.started)
            for prepared, resources in placed
        ]
        if not variants[0].axes:
            return self._run_one(writers[0], "", self.started)
        whole, causes, started = VariantsWriter(writers, self.lease), [], self.started
        whole.begin()
        try:
            for number, writer in enumerate(writers, 1):
                name = writer.manifest.variant
                _, own = self._run_one(writer, f"variant {number} of {len(writers)} ({name}): ", started)
                causes += [f"{name}: {cause}" for cause in own]
                whole.save()
                gc.collect()  # this process may hold that variant's backbone
                started = time.time()
        except BaseException as error:
            whole.cut_short("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            raise
        return whole.finish(_ending(causes)), causes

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
        with tempfile.TemporaryDirectory() as scratch:
            runner = SweepRunner(prepared.plan, prepared.folder_in(self.lease.folder), Path(scratch), 1)
            return runner.is_done(cache(self.store.find))

    def _run_one(self, writer: SweepWriter, label: str, started: float) -> TablesAndFailures:
        prepared, resources = writer.prepared, writer.resources
        log.info("%s", prepared.describe(resources))
        with tempfile.TemporaryDirectory() as scratch, self._executor(prepared, resources) as executor:
            runner = SweepRunner(prepared.plan, writer.folder, Path(scratch), resources.workers)
            writer.begin(runner.results(), started)
            try:
                with monitoring(runner, executor, writer, label):
                    runner.run(executor)
                results = runner.results(executor)
            except BaseException as error:
                _cut_short(runner, executor, writer, isinstance(error, KeyboardInterrupt))
                raise
        return writer.finish(results, _ending(results.causes()), runner.winners), results.causes()

    def _executor(
        self, prepared: Prepared, resources: WorkerResources
    ) -> AbstractContextManager["InProcess | CoordinatorHandle"]:
        if self.in_process or (prepared.axes and self._is_done(prepared)):
            return nullcontext(prepared.executor(resources, self.store))
        from mocl_dist.pool.handle import coordinating

        context = prepared.context(
            resources, self.store, SharedFile(self.lease.folder, LEASE, self.lease.token)
        )
        return coordinating(context, resources, prepared.spec.workers)


def _cut_short(runner: SweepRunner, executor: Executor, writer: SweepWriter, interrupted: bool) -> None:
    if interrupted:  # logged first, because `ray job stop` kills the process after three seconds
        log.warning(
            "stopping; the stages that have finished are stored. To resume, run the same command again"
        )
    with suppress(WorkError):  # a scheduler's signal ends Ray too
        runner.results(executor, timeout=1)
    try:
        writer.cut_short(runner.results(), "interrupted" if interrupted else "failed")
    except WorkError as error:  # the first error is the one to raise
        log.warning("the tables and the summary were not brought up to date: %s", error)
