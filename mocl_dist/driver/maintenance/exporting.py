"""Exports one final run of a sweep, as a folder that `Learner` or PEFT loads."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mocl_dist.backbones.sources.identity import ModelId
from mocl_dist.driver.output.paths import STORE, store_in
from mocl_dist.errors import InputError, nearest
from mocl_dist.inference.earlier_prompts import rendering_as_trained
from mocl_dist.inference.exports import Export, ExportedTask, write_export
from mocl_dist.results.files import read_manifest, read_tables
from mocl_dist.runs.facts import StageFacts
from mocl_dist.runs.stored import whole_weights
from mocl_dist.store import Folder, Record


def export_run(
    sweep: Folder,
    target: Path,
    method: str | None,
    config: str | None,
    order: int | None,
    seed: int | None,
    outs: Sequence[Folder] = (),
    write: Callable[[Path, Export, Sequence[bytes]], None] = write_export,
) -> str:
    """Exports one run, and returns its description.

    The defaults are the first method, order and seed, with tuned parameters if there was a search. Test
    scores never choose the run. The stages come from the stores in `outs`, which by default are the folders
    above the sweep.
    """
    manifest = read_manifest(sweep)
    spec, methods = manifest.spec, manifest.trained_methods
    if not methods or (method in spec.methods and method not in methods):
        raise InputError(f"{method or spec.methods[0]} trains nothing, so there is nothing to export")
    choices: dict[str, tuple[Any, Sequence[Any]]] = {
        "method": (method, methods),
        "config": (config, spec.configs[::-1]),
        "order": (order, range(1, len(spec.orders) + 1)),
        "seed": (seed, spec.seeds),
    }
    run = {}
    for name, (chosen, offered) in choices.items():
        if chosen is not None and chosen not in offered:
            raise InputError(
                f'--{name}: the sweep has no "{chosen}"; {nearest(str(chosen), map(str, offered))}'
            )
        run[name] = offered[0] if chosen is None else chosen
    described = ", ".join(filter(None, [manifest.variant, *(f"{name} {each}" for name, each in run.items())]))
    rows, fits = (
        [row for row in table.to_pylist() if row | run == row]
        for table in read_tables(sweep, ["runs", "fits"]).values()
    )
    fitted_routers = {row["router"]: row["code"] for row in fits}
    learnt = len(spec.orders[run["order"] - 1])
    if len(rows) < learnt or len(fits) < learnt * len(fitted_routers):
        way_out = "repeat the sweep's command"
        if run["config"] == "tuned" and "given" in spec.configs:
            way_out += ", or add --config given"
        raise InputError(f"{sweep}: the run with {described} has not finished; {way_out}")
    outs = outs or list(sweep.parents)
    stages = [_stage_used(sweep, outs, row, fits) for row in sorted(rows, key=lambda row: row["after"])]
    tasks = []
    for record, _ in stages:
        facts = StageFacts.of(record)
        tasks.append(
            ExportedTask(
                config=facts.config,
                rendering=rendering_as_trained(
                    spec.tasks[facts.config.task.name],
                    spec.data,
                    manifest.prompt_rule,
                    manifest.backbone["family"],
                ),
                validation=facts.validation,
            )
        )
    export = Export(
        origin=f"the sweep {spec.name} ({described})",
        backbone=ModelId(**manifest.backbone),
        device=manifest.device,
        method=run["method"],
        compose=spec.compose,
        params=spec.params.for_all_tasks(),
        scoring=spec.scoring,
        plugins=list(manifest.code),
        fitted_routers=fitted_routers,
        tasks=tasks,
    )
    write(target, export, [weights for _, weights in stages])
    return described


def _stage_used(
    sweep: Folder, outs: Sequence[Folder], row: dict[str, Any], fits: Sequence[dict[str, Any]]
) -> tuple[Record, bytes]:
    """Loads the exact copy of a stage that a row of `runs` names, from the first store that has it."""
    entries = {each["router"]: each["entry"] for each in fits if each["task"] == row["task"]}
    for folder in outs:
        store = store_in(folder)
        if found := store.load(row["stage"], with_checksum=row["checksum"]):
            return found[0], whole_weights(store, *found, entries)
    raise InputError(
        f'{sweep}: no {STORE}/ beside or above it holds the stage of "{row["task"]}" that this run used; '
        "put that folder back, or repeat the sweep's command. If OUT/NAME is a link to it, give the link"
    )
