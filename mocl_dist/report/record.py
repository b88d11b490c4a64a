"""What the sweep cost, what failed, and what it takes to repeat it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from mocl_dist.report.model import Cell, Listing, Number, ReportBlock, Table, View, count
from mocl_dist.report.parameters import settings_text
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.results.variants import sweep_file_of
from mocl_dist.spec import yaml_text

SCORING = {
    "rank": "greedy decoding within the labels. Each token is the likeliest that continues some label, "
    "so the answer need not be the likeliest label",
    "likelihood": "the label whose tokens together are the likeliest",
    "generate": "free greedy decoding. Text that is no label is wrong",
}
COSTS = {
    "training": "Spent training stored stages",
    "pruned": "Spent on pruned and failed trials",
    "scoring": "Spent scoring",
    "spent": "Spent in all",
    "saved_by_sharing": "Saved by sharing stages",
    "saved_by_pruning": "Saved by pruning trials (estimate)",
}
MOST_FAILURES = 50


def cost(manifest: Manifest) -> Table:
    seconds = manifest.cost.model_dump()
    seconds["spent"] = seconds["training"] + seconds["pruned"] + seconds["scoring"]
    rows: list[list[Cell]] = [
        [label, Number(seconds[name] / 3600, ",.2f"), count(seconds[name])] for name, label in COSTS.items()
    ]
    notes = [f"On {manifest.device}, for the runs and trials in these tables, whichever invocation did them."]
    return Table("Device time", ["Work", "Hours", "Seconds"], rows, notes=notes)


def _failed_work(sweep: NamedSweep) -> Iterator[Table]:
    names = ["method", "config", "order", "seed", "task", "cause"]
    rows: list[list[Cell]] = [
        ["" if row[name] is None else str(row[name]) for name in names]
        for row in sweep.tables["failures"].to_pylist()
    ]
    if rows:
        yield Table("Work that failed", [name.capitalize() for name in names], rows, keys=5)


def _failed_trials(sweep: NamedSweep) -> Iterator[Table]:
    rows: list[list[Cell]] = [
        [
            trial["method"],
            trial["task"],
            str(trial["trial"]),
            settings_text(sweep, trial),
            trial["cause"] or "",
        ]
        for trial in sweep.tables["trials"].to_pylist()
        if trial["state"] == "failed"
    ]
    notes = []
    if len(rows) > MOST_FAILURES:
        notes.append(f"The first {MOST_FAILURES} of {len(rows):,}; the trials table has all.")
    if rows:
        columns = ["Method", "Task", "Trial", "Settings", "Cause"]
        yield Table("Trials that failed", columns, rows[:MOST_FAILURES], 3, notes)


def failures(sweep: NamedSweep) -> list[ReportBlock]:
    return [*_failed_work(sweep), *_failed_trials(sweep)] or ["No failure was recorded."]


def _data(manifests: Sequence[Manifest]) -> Table:
    """Tabulate the tasks' sizes. A task gets several rows if the variants drew different data for it."""
    tasks = {(name, facts.digest): facts for each in manifests for name, facts in each.all_tasks.items()}
    names = list(dict.fromkeys(name for name, _ in tasks))
    rows: list[list[Cell]] = [
        [
            name,
            count(len(facts.classes)) if facts.classes else "generative",
            *map(count, (facts.train_rows, facts.validation_rows, facts.test_rows, facts.labelled_rows)),
            facts.digest,
        ]
        for (name, _), facts in sorted(tasks.items(), key=lambda each: names.index(each[0][0]))
    ]
    labelled = max(sum(facts.labelled_rows for facts in each.tasks.values()) for each in manifests)
    where = "In all," if len(manifests) == 1 else "In a variant, up to"
    notes = [
        f"Training and validation rows are for each seed. {where} {labelled:,} distinct labelled rows were "
        "used, counting validation and the search.",
        *dict.fromkeys(
            f"{name} has the classes {', '.join(facts.classes)}."
            for each in manifests
            for name, facts in each.tasks.items()
            if each.spec.tasks[name].part
        ),
        *dict.fromkeys(f"In {name}: {each}" for (name, _), facts in tasks.items() for each in facts.findings),
    ]
    return Table(
        "Data", ["Task", "Classes", "Training", "Validation", "Test", "Labelled", "Digest"], rows, notes=notes
    )


def _settings(manifest: Manifest) -> dict[str, Any]:
    spec, classifies = manifest.spec, any(facts.classes for facts in manifest.tasks.values())
    says_labels = classifies and manifest.backbone.get("family") != "encoder"
    return {
        "device": manifest.device,
        "engine": spec.engine,
        "scoring": f"{spec.scoring}: {SCORING[spec.scoring]}" if says_labels else None,
        "seeds": ", ".join(map(str, spec.seeds)),
        **{f"order {number}": " → ".join(order) for number, order in enumerate(spec.orders, 1)},
        **{f"backbone {name}": value for name, value in manifest.backbone.items()},
    }


def _distinct(mappings: Iterable[Mapping[str, Any]]) -> list[list[Cell]]:
    """Make a row for each key, which lists every distinct value that the mappings give it."""
    values: dict[str, list[str]] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            if value is not None:
                values.setdefault(name, []).append(str(value))
    return [[name, "; ".join(dict.fromkeys(each))] for name, each in values.items()]


def provenance(manifests: Sequence[Manifest]) -> list[ReportBlock]:
    """Describe how to repeat one sweep, given its own manifest or those of its variants."""
    started = datetime.fromtimestamp(min(each.started for each in manifests), UTC)
    seconds = [each.seconds for each in manifests if each.seconds is not None]
    times = {
        "started": started.strftime("%Y-%m-%d %H:%M UTC"),
        "wall time": timedelta(seconds=round(sum(seconds))) if seconds else None,
    }
    command = manifests[-1].command
    return [
        *([Listing("The command that ran it", command)] if command else []),
        "To repeat it, save the sweep file below as sweep.yaml, and run: mocl-dist sweep sweep.yaml",
        Listing("The sweep file, resolved", yaml_text.dump(sweep_file_of(manifests))),
        _data(manifests),
        Table("Setup", ["Item", "Value"], _distinct([times, *map(_settings, manifests)])),
        Table("Versions", ["Package", "Version"], _distinct(each.versions for each in manifests)),
    ]


def provenance_views(sweeps: Sequence[NamedSweep]) -> list[View]:
    """Make one view for each sweep, which covers all its variants."""
    groups: dict[str, list[Manifest]] = {}
    for sweep in sweeps:
        # In a report of several folders, a variant is called "FOLDER: VARIANT".
        name = sweep.name.removesuffix(sweep.manifest.variant or "").removesuffix(": ")
        groups.setdefault(name, []).append(sweep.manifest)
    return [View(name if len(groups) > 1 else "", provenance(each)) for name, each in groups.items()]
