"""What a sweep writes into its folder when it starts and when it ends, with or without variants."""

import json
import logging
from collections.abc import Sequence

import pyarrow as pa

from mocl_dist.driver.console import duration, results_console
from mocl_dist.driver.output.earlier import make_room
from mocl_dist.driver.output.lease import State
from mocl_dist.errors import InputError
from mocl_dist.report.html import render_page
from mocl_dist.report.terminal import print_results
from mocl_dist.results.files import REPORT, SUMMARY, read_manifest, write_manifest
from mocl_dist.results.manifest import FORMAT, Manifest
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.results.summary import headline
from mocl_dist.store import Folder

log = logging.getLogger(__name__)


def claim(folder: Folder, manifest: Manifest) -> Manifest | None:
    """Claims a folder for a sweep, and sets aside any other sweep's results.

    If the same sweep ran there before, its manifest is returned.
    """
    try:
        last = read_manifest(folder)
    except InputError:
        last = None
    is_same = last is not None and last.is_same_sweep(manifest)
    # Until this one finishes, `gc` must keep whatever an unfinished one may have trained.
    if last and (is_same or last.state != "finished"):
        manifest.started = last.started
    if is_same:
        return last
    for plugin, code in manifest.code.items():
        if last and last.code.get(plugin, code) != code:
            log.info("%s was edited, so what rests on its code is trained and scored again", plugin)
    make_room(folder)
    write_manifest(folder, manifest)  # written first, because tables without a manifest could be any sweep's
    return None


def publish_report(folder: Folder, sweeps: Sequence[NamedSweep]) -> None:
    folder.write(REPORT, render_page(sweeps).encode())
    print_results(sweeps, results_console())
    log.info("report: %s/%s", folder, REPORT)


def log_scores(variant: NamedSweep) -> None:
    """Shows each method's main score as a variant ends, long before the report compares them."""
    lines = (variant.first_line(each, variant.configs_of(each)[-1]) for each in variant.spec.methods)
    scores = [f"{line.method} {100 * score.mean:.1f}" for line in lines if (score := variant.average(line))]
    if scores:
        log.info("%s: test scores: %s", variant.manifest.variant, ", ".join(scores))


def write_summary(
    folder: Folder,
    sweeps: Sequence[NamedSweep],
    failures: pa.Table,
    state: State,
    trained: int,
    reused: int,
    seconds: float,
) -> None:
    summary = {
        "format": FORMAT,
        "name": sweeps[0].spec.name,
        "state": state,
        "stages_trained": trained,
        "stages_reused": reused,
        "seconds": seconds,
        "failures": failures.to_pylist(),
        "scores": [row | {"variant": each.manifest.variant} for each in sweeps for row in headline(each)],
    }
    folder.write(SUMMARY, json.dumps(summary, indent=1).encode())
    variant = sweeps[0].manifest.variant if len(sweeps) == 1 else None
    ending = f"{variant}: {state}" if variant else state
    log.info("%s after %s: %d stages trained, %d reused", ending, duration(seconds), trained, reused)
