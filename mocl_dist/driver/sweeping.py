"""The sweep's steps, top to bottom."""

import logging
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from ray.exceptions import RayError

from mocl_dist.driver.lease import LEASE, State, holding
from mocl_dist.driver.monitor import monitoring
from mocl_dist.driver.outputs import Outputs
from mocl_dist.driver.places import out_folder, store_in
from mocl_dist.driver.preparing import prepare
from mocl_dist.driver.work import Work
from mocl_dist.errors import WorkError
from mocl_dist.pool.connection import connected
from mocl_dist.pool.hardware import Cluster
from mocl_dist.pool.session import coordinating
from mocl_dist.spec import load_sweep

log = logging.getLogger(__name__)


def run_sweep(
    sweep: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    data_dir: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    search: bool = True,
    workers: int | None = None,
) -> dict[str, pa.Table]:
    """Runs a preset or sweep file as `mocl-dist sweep` does, and returns the tables as `load_results` would.

    Raises InputError before any work, or WorkError after writing what did finish.
    """
    started = time.time()
    spec = load_sweep(sweep, overrides, data_dir)
    root = out_folder(out)
    prepared = prepare(spec, search)
    with holding(root.child(spec.name)) as lease, connected(), tempfile.TemporaryDirectory() as scratch:
        prepared, staffing = prepared.staffed(Cluster.of_ray(), workers)
        log.info("%s", prepared.describe(staffing))
        outputs = Outputs(prepared, staffing, lease, store_in(root), started)
        briefing = prepared.briefing(staffing, outputs.store, (lease.folder, LEASE, lease.token))
        with coordinating(briefing, staffing, spec.workers) as pool:
            work = Work(prepared.plan, lease.folder, Path(scratch), staffing.workers)
            outputs.begin(work.outcomes())
            try:
                with monitoring(work, pool, staffing, lease, outputs):
                    work.run(pool)
            except BaseException as error:
                interrupted = isinstance(error, KeyboardInterrupt)
                if interrupted:  # said first: `ray job stop` kills after three seconds
                    log.warning("stopping; all finished work is kept. To resume, run the same command again")
                with suppress(WorkError, RayError):  # the first error is the one to tell
                    outputs.cut_short(
                        work.outcomes(pool, timeout=1), "interrupted" if interrupted else "failed"
                    )
                raise
            outcomes = work.outcomes(pool)
        ending: State = "failed" if outcomes.causes() else "finished"
        tables = outputs.finish(outcomes, ending, work.winners)
        lease.state = ending
    if causes := outcomes.causes():
        raise WorkError("\n".join(["some work failed; the same command tries it again", *causes[:10]]))
    return tables
