"""Small sweeps in this process, over keyword tasks and one task that has answers to write."""

import json
import random

import pyarrow.csv
import yaml

from mocl_dist import Learner, run_sweep
from mocl_dist.driver.maintenance.exporting import export_run
from mocl_dist.store import Folder
from tests.support.commands import rows
from tests.support.tasks import write_sweep

LORA = {"module": "lora", "rank": 8, "lr": 0.01, "epochs": 6, "batch_size": 6}
PREFIX = {"prefix_length": 4, "lr": 0.2, "epochs": 4, "batch_size": 6}
FRUITS = {"apple": "red apple", "banana": "very good banana", "cherry": "cherry"}


def write_fruits(path, count, seed=0):
    """Each row's first reference follows from its fruit. Half of the rows have a second."""
    draws, lines = random.Random(seed), []
    for number in range(count):
        fruit = list(FRUITS)[number % 3]
        words = draws.choices(["market", "price", "food", "card", "goal"], k=draws.randint(3, 6))
        references = [FRUITS[fruit], f"great {fruit}"][: 1 + number % 2]
        lines.append(json.dumps({"text": " ".join([*words, fruit, fruit]), "answer": references}))
    path.write_text("\n".join(lines))
    return path


def write(folder, model, order, template=None, **fields):
    file = write_sweep(folder, model, orders=[order], **{"params": LORA} | fields)
    sweep = yaml.safe_load(file.read_text())
    sweep["backbone"]["max_length"] = 64
    sweep["tasks"]["fruits"] = {
        "train": write_fruits(folder / "fruits.jsonl", 60).name,
        "test": write_fruits(folder / "fruits_test.jsonl", 12, seed=1).name,
        "target": "answer",
        "max_new_tokens": 6,
    }
    for task in sweep["tasks"].values():
        task["template"] = template
    file.write_text(yaml.safe_dump(sweep))
    return file


def sweep(folder, model, order, overrides=(), **fields):
    """The folder of its results."""
    run_sweep(write(folder, model, order, **fields), overrides, out=folder / "out", workers=0)
    return folder / "out" / "tiny"


def exported(results, method=None):
    target = results.parents[1] / f"{method or 'first'}-export"
    if not target.exists():
        export_run(Folder.at(results), target, method, None, None, None)
    return target


def texts(results, task):
    """Its test rows'."""
    folder = results.parents[1]
    if task == "fruits":
        return [json.loads(line)["text"] for line in (folder / "fruits_test.jsonl").read_text().splitlines()]
    return pyarrow.csv.read_csv(folder / f"{task}_test.csv")["text"].to_pylist()


def predicted(results, task, router="known", **wanted):
    return sorted(
        rows(results, "predictions", task=task, router=router, **wanted), key=lambda row: row["row"]
    )


def assert_same_predictions(ours, expected):
    assert [row["prediction"] for row in ours] == [row["prediction"] for row in expected] != []
    for one, other in zip(ours, expected, strict=True):
        assert abs(one["confidence"] - other["confidence"]) < 1e-3


def assert_the_export_predicts_as_the_sweep(results, method, task, routers, **wanted):
    learner = Learner.load(exported(results, method))
    for router in routers:
        choice = {"task": task} if router == "known" else {"router": router}
        ours = learner.predict(texts(results, task), **choice).to_pylist()
        expected = predicted(results, task, router, method=method, **wanted)
        assert_same_predictions(ours, expected)
        assert [row["task"] for row in ours] == [row["routed_task"] for row in expected]
