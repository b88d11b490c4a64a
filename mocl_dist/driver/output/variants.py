"""Writes OUT/NAME of a sweep with variants, from what each variant has written into its own folder."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from pydantic_core import to_jsonable_python

from mocl_dist.driver.output.lease import Lease, State
from mocl_dist.driver.output.publishing import claim, publish_report, write_summary
from mocl_dist.driver.output.writer import SweepWriter
from mocl_dist.errors import InputError, WorkError
from mocl_dist.results.building import SweepResults
from mocl_dist.results.files import SUMMARY, TABLES, read_manifest, read_tables, write_manifest, write_tables
from mocl_dist.results.manifest import Cost, Manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.spending import Spending
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.results.variants import joined_table, read_variants, write_joined_tables
from mocl_dist.store import Folder, digest

log = logging.getLogger(__name__)


class VariantsWriter:
    """Writes the variants' joint results.

    Call `begin`, and at the end `finish` or `cut_short`. In between, readers join the variants themselves.
    """

    def __init__(self, writers: Sequence[SweepWriter], lease: Lease) -> None:
        self.writers, self.lease, self.folder = writers, lease, lease.folder
        manifests = [writer.manifest for writer in writers]
        self.started = manifests[0].started
        update = {
            "axes": {},
            "variants": [each.variant for each in manifests],
            "plan": digest([[to_jsonable_python(each.asked()), each.plan] for each in manifests]),
        }
        self.manifest = manifests[0].model_copy(update=update)

    def begin(self) -> None:
        # The plan's digest also changes when a release adds a field, so the variants' manifests decide.
        with suppress(InputError):
            if all(read_manifest(each.folder).is_same_sweep(each.manifest) for each in self.writers):
                self.manifest.plan = read_manifest(self.folder).plan
        resumed = claim(self.folder, self.manifest)
        self.repeats_finished = resumed is not None and resumed.state == "finished"
        for writer in self.writers:  # so that `report` and `gc` know of those that are yet to start
            if not _is_readable(writer.folder):
                write_manifest(writer.folder, writer.manifest)
                write_tables(writer.folder, SweepResults().tables())
        if not self.repeats_finished:
            self._write_manifest([read_manifest(each.folder) for each in self.writers], "running")
            self.folder.remove(SUMMARY)
            self.folder.remove(TABLES)

    def cut_short(self, state: State) -> None:
        try:
            if not self.repeats_finished:
                self._summarise(self._join(state), state)
        except WorkError as error:  # the first error is the one to raise
            log.warning("the tables and the summary were not brought up to date: %s", error)

    def finish(self, state: State) -> None:
        # A variant that had finished before has kept those results.
        variants = self._join("finished" if self.repeats_finished else state)
        publish_report(self.folder, variants)
        self._summarise(variants, state)

    def _join(self, state: State) -> list[NamedSweep]:
        self.lease.require_held()
        variants = read_variants(self.folder)
        write_joined_tables(self.folder, variants)
        self._write_manifest([each.manifest for each in variants], state)
        return variants

    def _write_manifest(self, manifests: Sequence[Manifest], state: State) -> None:
        self.lease.require_held()
        # Of a variant that this invocation has not reached, only the totals are known.
        costs = [
            each.cost for each, writer in zip(manifests, self.writers, strict=True) if not writer.spending
        ]
        costs.append(Spending.joined(each.spending for each in self.writers if each.spending).cost())
        update = {
            "state": state,
            "command": manifests[-1].command,
            "seconds": sum(each.seconds or 0 for each in manifests),
            "cost": Cost(**{name: sum(getattr(each, name) for each in costs) for name, _ in Cost()}),
            "entries": sorted({key for each in manifests for key in each.entries}),
        }
        write_manifest(self.folder, self.manifest.model_copy(update=update))

    def _summarise(self, variants: list[NamedSweep], state: State) -> None:
        trained = {key for writer in self.writers for key in writer.trained}
        reused = {key for writer in self.writers for key in writer.reused} - trained
        failures, seconds = joined_table(variants, "failures"), time.time() - self.started
        write_summary(self.folder, variants, failures, state, len(trained), len(reused), seconds)


def _is_readable(variant: Folder) -> bool:
    """Whether a variant's files open. If not, they are reset, and its run refills them from the store."""
    try:
        read_manifest(variant)
        read_tables(variant, SCHEMAS.keys() - {"comparisons"})
    except InputError:
        return False
    return True
