"""Made-up results with the shape of real ones."""

import math
import random
from itertools import product

import pyarrow as pa

from mocl_dist.registry import Registry
from mocl_dist.report.document import sections
from mocl_dist.report.model import Chart, Table
from mocl_dist.results.files import write_manifest, write_tables
from mocl_dist.results.manifest import Cost, Manifest, TaskFacts
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.runs.configs import traits_of
from mocl_dist.spec.checks import validate
from mocl_dist.spec.traits import MethodTraits
from mocl_dist.store import Folder

ALL_METHODS = ["mocl", "per_task", "sequential", "progprompt", "epi"]
TRAITS = {method: traits_of(Registry(), method) for method in ALL_METHODS}
AXES = {
    "data.train_per_class": ["4", "16", "64"],
    "module": ["prefix", "lora"],
    "backbone.model": ["google-t5/t5-small", "google/flan-t5-small"],
}


def manifest_of(tasks=("a", "b"), classes=None, facts=None, **fields):
    """`fields` are those of the sweep file, and `facts` those of the manifest."""
    sources = tasks if isinstance(tasks, dict) else {task: {} for task in tasks}
    spec = validate(
        {"name": "demo", "tasks": {task: {"train": "rows.csv"} | sources[task] for task in tasks}} | fields
    )
    searched = spec.search.method if spec.search else []
    sizes = {"train_rows": 32, "validation_rows": 40, "test_rows": 400, "labelled_rows": 210}
    known = {
        "state": "finished",
        "started": 1_800_000_000,
        "versions": {"mocl-dist": "0.1.0", "torch": "2.13.0"},
        "backbone": {"model": spec.backbone.model, "revision": "df1b051c" * 5, "pooling": None},
        "device": "cpu",
        "inputs_reveal_task": False,
        "methods": TRAITS,
        "tuned_by": {each: each if each in searched else searched[0] for each in spec.methods if searched},
        "cost": Cost(training=7200, pruned=1800, scoring=360, saved_by_sharing=9000, saved_by_pruning=2700),
        "tasks": {
            task: TaskFacts(
                classes=classes[task] if classes else [f"{task} yes", f"{task} no"],
                metric=source.metric,
                digest="0123456789abcdef",
                **sizes,
            )
            for task, source in spec.tasks.items()
        },
    }
    return Manifest(spec=spec, **known | (facts or {}))


def tables_of(**rows):
    rows["scores"] = [{"evaluation": "learnt"} | row for row in rows.get("scores", [])]
    return {name: pa.Table.from_pylist(rows.get(name, []), schema) for name, schema in SCHEMAS.items()}


def answered(manifest, right, name=None):
    """A sweep with predictions. `right[method][seed]` marks the rows of each task that a run got right."""
    scores, predictions = [], []
    for method, by_seed in right.items():
        for seed, marks in zip(manifest.spec.seeds, by_seed, strict=True):
            tasks = manifest.spec.orders[0]
            matrix = [[sum(marks) / len(marks)] * after for after in range(1, len(tasks) + 1)]
            scores += score_rows(manifest, matrix, method, seed=seed)
            run = {"method": method, "config": "given", "order": 1, "seed": seed, "router": "known"}
            predictions += [
                run | {"task": task, "row": row, "label": "yes", "prediction": "yes" if mark else "no"}
                for task in tasks
                for row, mark in enumerate(marks)
            ]
    return NamedSweep(tables_of(scores=scores, predictions=predictions), manifest, name)


def first(count, rows=400):
    """Marks for `answered`: the first rows are right."""
    return [row < count for row in range(rows)]


def with_facts(manifest, **facts):
    tasks = {name: task.model_copy(update=facts) for name, task in manifest.tasks.items()}
    return manifest.model_copy(update={"tasks": tasks})


def blocks(*sweeps):
    """Tables and charts by title; of views, the first."""
    return {
        block.title: block
        for section in sections(sweeps)
        for block in section.views[0].blocks
        if isinstance(block, Table | Chart)
    }


def cells(table):
    return [[str(cell) for cell in row] for row in table.rows]


def drawn(chart, *fields):
    return [tuple(row.get(field) for field in fields) for row in chart.figure["data"]["values"]]


def save(sweep, folder):
    write_manifest(Folder.at(folder), sweep.manifest)
    write_tables(Folder.at(folder), sweep.tables)
    return folder


def score_rows(manifest, matrix, method="mocl", config="given", order=1, seed=0, **columns):
    """`matrix[n]` holds the scores of the tasks learnt so far, after task n + 1."""
    run = {"method": method, "config": config, "order": order, "seed": seed, "router": "known"}
    return [
        run | {"after": len(values), "task": task, "metric": "accuracy", "value": value} | columns
        for values in matrix
        for task, value in zip(manifest.spec.orders[order - 1], values, strict=False)
    ]


def _curve(final, epochs, chance, **columns):
    return [
        columns | {"epoch": epoch, "validation": final * (1 - 0.6**epoch) + chance.gauss(0, 0.01)}
        for epoch in range(1, epochs + 1)
    ]


def _add_study(rows, spec, method, task, chance, epochs):
    joint, trials = spec.search.strategy == "joint", []
    study = {"study": method if joint else f"{method} {task}", "method": method, "task": task}
    for number in range(spec.search.trials):
        lr = 10 ** chance.uniform(-3, -0.53) if number else 0.05
        value = 0.85 - 0.08 * (math.log10(lr) + 1.7) ** 2 + chance.gauss(0, 0.015)
        state = "failed" if number == 5 else "pruned" if value < 0.76 and number else "complete"
        settings = {
            "lr": lr,
            "prefix_length": chance.choice([10, 20, 50]),
            "prune_threshold": chance.random(),
        }
        outcome = (
            {"cause": "the loss is not finite"} if number == 5 else {"value": value, "task_value": value}
        )
        trials.append(study | settings | outcome | {"trial": number, "state": state, "winner": False})
        length = {"failed": 0, "pruned": 3, "complete": epochs}[state]
        rows["epochs"] += _curve(value, length, chance, **study, trial=number, seed=1000)
    max((each for each in trials if each["state"] == "complete"), key=lambda each: each["value"])[
        "winner"
    ] = True
    rows["trials"] += trials
    rows["importances"] += [
        study | {"parameter": name, "importance": share}
        for name, share in (("lr", 0.8), ("prefix_length", 0.2))
    ]


def _add_run(rows, manifest, run, chance, epochs, level):
    spec, traits = manifest.spec, manifest.methods[run["method"]]
    method, tasks = run["method"], spec.orders[run["order"] - 1]
    level += 0.03 * (run["config"] == "tuned") + 0.02 * (method == "mocl") + 0.05 * traits.keeps_old_data
    learnt = {task: level + chance.gauss(0, 0.012) + 0.04 * math.sin(len(task)) for task in tasks}
    for after, task in enumerate(tasks, 1):
        stage, params = f"{list(run.values())} {task} {level}", spec.params.of(task, method)
        weight = chance.uniform(0.1, 0.9) if after > 1 and method == "mocl" else 1.0
        kept = weight >= params.prune_threshold
        rows["runs"].append(run | {"after": after, "task": task, "stage": stage})
        rows["stages"].append(
            {"stage": stage, "task": task, "prune_threshold": params.prune_threshold, "module_weight": weight}
            | {"kept": kept, "parameters": kept * (122_880 if run["config"] == "given" else 184_320)}
        )
        rows["epochs"] += _curve(learnt[task], epochs, chance, stage=stage, task=task, seed=run["seed"])
        for place, earlier in enumerate(tasks[:after], 1):
            value = learnt[earlier] * (
                0.7 ** (after - place) if traits.forgets and not traits.keeps_old_data else 1
            )
            if method != "epi":
                score = {"after": after, "task": earlier, "router": "known", "metric": "accuracy"}
                rows["scores"].append(run | score | {"value": value})
            if method == "mocl":
                share = weight if earlier == task else (1 - weight) / (after - 1)
                rows["weights"].append(run | {"task": task, "module": earlier, "weight": share})
        for router in {"mocl": spec.routers, "epi": ["gaussian"]}.get(method, []):
            right = {"blend": 0.8, "key": 0.88, "gaussian": 0.96}[router]
            place = run | {"after": len(tasks), "task": task, "router": router}
            values = {
                "accuracy": learnt[task] * right + 0.01,
                "strict": learnt[task] * right,
                "routing": right,
            }
            rows["scores"] += [place | {"metric": name, "value": value} for name, value in values.items()]
            sent = {tasks[after - 2]: round(400 * (1 - right)), task: round(400 * right)}
            rows["routes"] += [place | {"routed_task": name, "rows": size} for name, size in sent.items()]


def simulate(manifest, epochs=12, level=0.76, chance=0):
    """The tables of the whole sweep."""
    spec, chance, rows = manifest.spec, random.Random(chance), {name: [] for name in SCHEMAS}
    for method in spec.search.method if spec.search else []:
        for task in spec.orders[0]:
            _add_study(rows, spec, method, task, chance, epochs)
    for method in spec.methods:
        for config in ["given", "tuned"] if spec.search else ["given"]:
            for order in range(1, len(spec.orders) + 1):
                for seed in spec.seeds:
                    run = {"method": method, "config": config, "order": order, "seed": seed}
                    _add_run(rows, manifest, run, chance, epochs, level)
    return tables_of(**rows)


def full_sweep(tasks, trials=16, strategy="stream", tuned=(), **fields):
    """By default it tunes every method."""
    tasks = list(tasks)
    defaults = {"orders": [tasks, tasks[::-1]], "seeds": [0, 1, 2], "methods": ALL_METHODS}
    manifest = manifest_of(
        tasks, search={"trials": trials, "strategy": strategy, "method": list(tuned)}, **defaults | fields
    )
    return NamedSweep(simulate(manifest), manifest)


def variants_of(axes):
    """Each one's name and axes."""
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [(", ".join(f"{axis}={value}" for axis, value in point.items()), point) for point in points]


def ablation(**fields):
    """Twelve variants of two methods. The later value of an axis is the better one."""
    manifest = manifest_of(**{"seeds": [0, 1, 2], "methods": ["mocl", "sequential"]} | fields)
    sweeps = []
    for name, axes in variants_of(AXES):
        size, module, model = (AXES[axis].index(value) for axis, value in axes.items())
        level = 0.55 + 0.1 * size + 0.04 * module + 0.005 * model
        sweeps.append(NamedSweep(simulate(manifest, 3, level, name), manifest, name, axes))
    return sweeps


def crowd():
    """Sixteen methods with three seeds, of which a third forget and one also keeps old data."""
    names = ["ewc", "olora", "replay", "multitask", "lwf", "nlora", "migu", "gainlora", "l2p", "inclora"]
    names.append("my_own_method_v2")
    traits = TRAITS | {
        name: MethodTraits(forgets=place % 2 == 0, keeps_old_data=name == "replay")
        for place, name in enumerate(names)
    }
    tasks = ["agnews", "yahoo_answers", "新闻分类", "dbpedia"]
    manifest = manifest_of(tasks, seeds=[0, 1, 2], search={"trials": 6}, facts={"methods": traits})
    search = manifest.spec.search.model_copy(update={"method": ["mocl"]})
    spec = manifest.spec.model_copy(update={"methods": list(traits), "search": search})
    manifest = manifest.model_copy(update={"spec": spec, "tuned_by": dict.fromkeys(traits, "mocl")})
    return NamedSweep(simulate(manifest, 3), with_facts(manifest, commonest_score=0.55))
