"""What the sweep cost, what failed, and what it takes to repeat it."""

from datetime import UTC, datetime

from mocl_dist.report.model import Block, Cell, Listing, Number, Table, count, grouped
from mocl_dist.results.manifest import Manifest
from mocl_dist.results.statistics import Tables
from mocl_dist.spec import yaml_text

COSTS = {
    "training": "Spent training stored stages",
    "pruned": "Spent on pruned and failed trials",
    "scoring": "Spent scoring",
    "spent": "Spent in all",
    "saved_by_sharing": "Saved by sharing stages",
    "saved_by_pruning": "Saved by pruning trials (estimate)",
}


def cost(manifest: Manifest) -> Table:
    seconds = manifest.cost.model_dump()
    seconds["spent"] = seconds["training"] + seconds["pruned"] + seconds["scoring"]
    rows: list[list[Cell]] = [
        [label, Number(seconds[name] / 3600, ",.2f"), count(seconds[name])] for name, label in COSTS.items()
    ]
    notes = [f"On {manifest.device}, for the runs and trials in these tables, whichever invocation did them."]
    return Table("Device time", ["Work", "Hours", "Seconds"], rows, notes=notes)


def failures(tables: Tables) -> list[Block]:
    blocks: list[Block] = []
    names = ["method", "config", "order", "seed", "task", "cause"]
    work: list[list[Cell]] = [
        ["" if row[name] is None else str(row[name]) for name in names]
        for row in tables["failures"].to_pylist()
    ]
    if work:
        blocks.append(Table("Work that failed", [name.capitalize() for name in names], work, keys=5))
    failed = [trial for trial in tables["trials"].to_pylist() if trial["state"] == "failed"]
    trials: list[list[Cell]] = [
        [method, task, ", ".join(str(trial["trial"]) for trial in each), cause or ""]
        for (method, task, cause), each in grouped(failed, "method", "task", "cause").items()
    ]
    if trials:
        blocks.append(Table("Trials that failed", ["Method", "Task", "Trials", "Cause"], trials, keys=3))
    return blocks or ["No failure was recorded."]


def provenance(manifest: Manifest) -> list[Block]:
    spec, tasks = manifest.spec, manifest.tasks
    data: list[list[Cell]] = [
        [
            name,
            *map(count, (len(facts.classes), facts.train_rows, facts.validation_rows, facts.test_rows)),
            count(facts.labelled_rows),
            facts.digest,
        ]
        for name, facts in tasks.items()
    ]
    labelled = sum(facts.labelled_rows for facts in tasks.values())
    notes = [
        f"Training and validation rows are for each seed. In all, {labelled:,} distinct labelled rows were "
        "used, counting validation and the search.",
        *(f"In {name}: {finding}" for name, facts in tasks.items() for finding in facts.findings),
    ]
    setup = {
        "started": datetime.fromtimestamp(manifest.started, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "device": manifest.device,
        "engine": spec.engine,
        "seeds": ", ".join(map(str, spec.seeds)),
        **{f"order {number}": " → ".join(order) for number, order in enumerate(spec.orders, 1)},
        **{f"backbone {name}": value for name, value in manifest.backbone.items() if value is not None},
    }
    columns = ["Task", "Classes", "Training", "Validation", "Test", "Labelled", "Digest"]
    return [
        Table("Data", columns, data, notes=notes),
        Table("Setup", ["Item", "Value"], [[name, str(value)] for name, value in setup.items()]),
        Table("Versions", ["Package", "Version"], [[*pair] for pair in manifest.versions.items()]),
        Listing("The resolved sweep file", yaml_text.dump(spec.model_dump(mode="json", exclude_none=True))),
    ]
