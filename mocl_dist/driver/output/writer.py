"""Writes a sweep's or a variant's manifest, tables, summary and best parameters, and informs trackers."""

import logging
import threading
import time
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from mocl_dist.driver.output.clock import Stint
from mocl_dist.driver.output.lease import Lease, State
from mocl_dist.driver.output.paths import TRACKING
from mocl_dist.driver.output.provenance import best_file, first_manifest
from mocl_dist.driver.output.publishing import claim, log_scores, publish_report, write_summary
from mocl_dist.driver.steps.preparing import Prepared
from mocl_dist.pool.executor import Curve
from mocl_dist.pool.hardware import WorkerResources
from mocl_dist.results.building import SweepResults, prediction_tables
from mocl_dist.results.comparisons import comparisons_table
from mocl_dist.results.files import BEST, SUMMARY, write_manifest, write_tables
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.spending import Spending
from mocl_dist.results.statistics import NamedSweep, Tables
from mocl_dist.results.summary import headline
from mocl_dist.spec import Params, yaml_text
from mocl_dist.store import Store
from mocl_dist.tracking.points import epoch_points, score_points, table_points
from mocl_dist.tracking.relay import Tracking
from mocl_dist.tracking.trackers import TrackedSweep

log = logging.getLogger(__name__)


class SweepWriter:
    """Writes the results of one sweep or variant.

    Call `begin`, then `save` and `follow` from any thread, and at the end `finish` or `cut_short`.
    """

    def __init__(
        self, prepared: Prepared, resources: WorkerResources, lease: Lease, store: Store, started: float
    ) -> None:
        self.prepared, self.resources, self.lease, self.store = prepared, resources, lease, store
        self.folder = prepared.folder_in(lease.folder)
        self.manifest = first_manifest(prepared, resources.device, started)
        self.trained: set[str] = set()  # the keys of the stages, filled in when the sweep ends
        self.reused: set[str] = set()
        self.spending: Spending | None = None  # as of the last write
        self.resumed: Manifest | None = None  # the manifest that an earlier invocation of the same sweep left
        self._writing = threading.Lock()

    @property
    def repeats_finished(self) -> bool:
        """Whether the same sweep has finished before. Only complete results may then replace its own."""
        return self.resumed is not None and self.resumed.state == "finished"

    def begin(self, results: SweepResults, stint: Stint) -> None:
        self.stint, self.resumed = stint, claim(self.folder, self.manifest)
        if not self.resumed:
            self._write(results.tables(), results, "running")
        elif not self.repeats_finished:
            self.folder.remove(SUMMARY)
        sweep = TrackedSweep(self.prepared.title, self.folder.child(TRACKING), self.manifest.sweep_file())
        self.tracking = Tracking(self.prepared.spec.tracking, sweep)

    def follow(self, curve: Curve) -> None:
        """Sends the trackers the epochs so far of a stage that is training."""
        config, epochs = curve.config, map(asdict, curve.epochs)
        self.tracking.send(epoch_points(curve.key, config.task.name, config.seed, config.lr, epochs))

    def save(self, results: SweepResults, state: State = "running") -> dict[str, pa.Table]:
        """Saves what has finished so far, except the predictions, which are many and slow to gather."""
        tables = results.tables()
        if not self.repeats_finished:
            self._write(tables, results, state)
        self.tracking.send(table_points(tables))
        return tables

    def cut_short(self, results: SweepResults, state: State) -> None:
        try:
            tables = self.save(results, state)
            if not self.repeats_finished:
                self._summarise(NamedSweep(tables, self.manifest), results, state)
        finally:
            self.tracking.close(state)

    def finish(
        self, results: SweepResults, state: State, winners: dict[str, dict[str, Params]] | None
    ) -> None:
        truth = {
            name: {"row": task.test_source_rows, "label": pa.array(task.test.label_names(), pa.string())}
            for name, task in self.prepared.tasks.items()
        }
        tables = results.tables() | prediction_tables(results.runs, self.store, truth)
        sweep = NamedSweep(tables, self.manifest)
        tables["comparisons"] = comparisons_table([sweep])
        if self.repeats_finished and state != "finished":
            log.warning("%s keeps the results of the last time that this sweep finished", self.folder)
        else:
            self._publish(sweep, results, state, winners)
        self.tracking.send(table_points(tables))
        self.tracking.send(score_points(headline(sweep)))
        self.tracking.close(state)
        self.stint.leave()

    def _publish(
        self,
        sweep: NamedSweep,
        results: SweepResults,
        state: State,
        winners: dict[str, dict[str, Params]] | None,
    ) -> None:
        self._write(sweep.tables, results, state)
        sweep.manifest = self.manifest  # now with its last state, cost and time
        if winners:
            self.folder.write(BEST, yaml_text.dump(best_file(self.manifest, winners)).encode())
        if self.prepared.axes:  # variants share one report
            log_scores(sweep)
        else:
            publish_report(self.folder, [sweep])
        self._summarise(sweep, results, state)

    def _write(self, tables: Tables, results: SweepResults, state: State) -> None:
        self.lease.require_held()
        entries, seconds = results.entries(), self.stint.share()
        spending = results.spending()
        if self.resumed:
            entries |= set(() if state == "finished" else self.resumed.entries)
            seconds += self.resumed.seconds or 0
        update: dict[str, Any] = {
            "state": state,
            "cost": spending.cost(),
            "entries": sorted(entries),
            "seconds": seconds,
        }
        if self.resumed and self.repeats_finished:  # they describe the invocations that did the work
            update |= {"command": self.resumed.command, "seconds": self.resumed.seconds}
        with self._writing:
            if self.manifest.state == "running":  # a slow write of progress must not undo the last one
                self.manifest, self.spending = self.manifest.model_copy(update=update), spending
                write_tables(self.folder, tables)
                write_manifest(self.folder, self.manifest)

    def _summarise(self, sweep: NamedSweep, results: SweepResults, state: State) -> None:
        self.lease.require_held()
        untrained = {key for key, _ in results.stage_uses()}.difference(results.trained)
        found = untrained & {stage.record.key for run in results.runs for stage in run.stages.values()}
        # Trials that the journal already held were not asked for again, so their stages may be gone.
        self.trained, self.reused = set(results.trained), found | self.store.stored(untrained - found)
        counts, seconds = (len(self.trained), len(self.reused)), time.time() - self.stint.started
        write_summary(self.folder, [sweep], sweep.tables["failures"], state, *counts, seconds)
