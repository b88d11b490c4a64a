"""Writes what the second release (874e50b) stores, for later ones to open. Run it from a checkout of it:

    python -m tests.support.isolation python write_second_release.py FOLDER 874e50b.tar.xz

FOLDER's path is stored in the files, so choose a neutral one. The models have no dropout, which makes the
stored loss curves a reference for any later code.
"""

import csv
import json
import shutil
import sys
import tarfile
from pathlib import Path

import yaml

from mocl_dist import Learner, run_sweep
from mocl_dist.driver.maintenance.exporting import export_run
from mocl_dist.results.variants import choose_variant
from mocl_dist.store import Folder
from tests.language.sweeps import write_fruits
from tests.support.commands import ROOT
from tests.support.models import tiny_bert, tiny_model, tiny_t5
from tests.support.tasks import write_task

PREFIX = {"lr": 0.05, "prefix_length": 3, "epochs": 3, "patience": 3}
LORA = {"module": "lora", "lr": 0.01, "rank": 2, "epochs": 3, "patience": 3}
RATES = {"low": 1e-3, "high": 0.1, "log": True}
PASSAGE = "the weather in the world was rain and sun " * 12  # longer than every max_length here
ROWS = [
    {"text": "the cat a cat", "question": "was it the cat"},
    {"text": "very sad film sad apple", "question": "happy"},
    {"text": PASSAGE + "dog", "question": "was it a dog"},
    {"text": "cherry </s> [SEP] cherry", "question": "a bird"},
]


def files(name):
    return {"train": f"{name}.csv", "test": f"{name}_test.csv"}


TASKS = {name: files(name) for name in ("animals", "moods")}
FRUITS = {"train": "fruits.jsonl", "test": "fruits_test.jsonl", "target": "answer", "max_new_tokens": 6}
PAIRS = {"text": ["text", "question"]}
# For each sweep: its backbone, its fields, and the methods to export.
SWEEPS = {
    "search": (
        "t5",
        {"methods": ["mocl", "per_task", "epi"], "tracking": ["tensorboard"]}
        | {"search": {"trials": 3, "space": {"lr": RATES, "prefix_length": [2, 3]}}},
        ["mocl", "epi"],
    ),
    "default_space": ("bert", {"search": {"trials": 2}}, []),
    "variants": (
        "bert",
        {"methods": ["mocl", "sequential"], "variants": {"module": {"prefix": {}, "lora": {"params": LORA}}}},
        ["mocl"],
    ),
    "plugin": (
        "bert",
        {"plugins": ["sparse_mocl.py"], "methods": ["sparse_mocl"]}
        | {"search": {"sampler": "grid", "trials": 3, "space": {"temperature": [0.1, 1], "lr": [0.01, 0.1]}}},
        ["sparse_mocl"],
    ),
    "baselines": (
        "t5",
        {"methods": ["inc_lora", "olora", "inflora", "ewc", "replay", "multitask"]}
        | {"params": LORA | {"alpha": 4, "projections": ["key", "output"]}},
        ["olora", "inflora", "ewc"],
    ),
    "pairs": ("bert", {"tasks": {"pairs": files("pairs") | PAIRS}}, ["mocl"]),
    "long_pairs": ("t5", {"tasks": {"pairs": files("long_pairs") | PAIRS}}, ["mocl"]),
    "overlap": ("bert", {"tasks": {"moods": {"train": "moods.csv", "test": "moods_leaked.csv"}}}, []),
    "generative": ("t5", {"tasks": {"moods": TASKS["moods"], "fruits": FRUITS}, "params": LORA}, ["mocl"]),
    "decoder": (
        "llama",
        {
            "tasks": {"animals": TASKS["animals"], "fruits": FRUITS | {"metric": "exact_match"}},
            "params": LORA,
        },
        ["mocl"],
    ),
    "templates": (
        "llama",
        {
            "tasks": {
                "animals": TASKS["animals"] | {"template": "{text} answer"},
                "moods": TASKS["moods"] | {"template": "film {{text}} and {text}"},
            }
        },
        ["mocl"],
    ),
    "chat": ("llama", {"data": {"chat_template": True}}, ["mocl"]),
}


def write_data(folder):
    def read(name):
        return list(csv.reader((folder / name).read_text().splitlines()))[1:]

    def write(name, header, rows):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])

    for name in TASKS:
        write_task(folder / f"{name}.csv", name, 16)
        write_task(folder / f"{name}_test.csv", name, 6, seed=1)
    for split in ("", "_test"):
        animals, header = read(f"animals{split}.csv"), ["text", "question", "label"]
        write(f"pairs{split}.csv", header, [("rain and sun", *row) for row in animals])
        write(f"long_pairs{split}.csv", header, [(PASSAGE, *row) for row in animals])
    write("moods_leaked.csv", ["text", "label"], read("moods_test.csv") + read("moods.csv")[:10])
    write_fruits(folder / "fruits.jsonl", 45)
    write_fruits(folder / "fruits_test.jsonl", 9, seed=1)


def write(folder):
    tiny_t5(folder / "t5", d_model=16, d_kv=4, num_heads=4, d_ff=16, dropout_rate=0.0)
    narrow = {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 64}
    tiny_bert(folder / "bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **narrow)
    tiny_model(folder / "llama", "llama", **narrow)
    plugin = shutil.copy(ROOT / "examples" / "sparse_mocl.py", folder)
    write_data(folder)
    exports = {}
    for name, (model, own, methods) in SWEEPS.items():
        fields = {"backbone": {"model": model, "max_length": 40}, "tasks": TASKS, "params": PREFIX} | own
        fields["data"] = {"train_per_class": 8, "validation_per_class": 6} | own.get("data", {})
        (file := folder / f"{name}.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
        run_sweep(file, out=folder / "out", workers=0)
        (folder / "out" / name / "report.html").unlink()  # large, and rebuilt from the tables
        for method in methods:
            export = folder / "exports" / f"{name}-{method}"
            variant = "module=lora" if "variants" in own else None
            sweep = choose_variant(Folder.at(folder / "out" / name), variant)
            export_run(sweep, export, method, None, None, None)
            learner = Learner.load(export, plugins=[plugin] if "plugins" in own else [])
            # Without a task, the rows must fit one way of showing them.
            tasks = learner.tasks if name == "templates" else [None, *learner.tasks]
            predictions = {task or "": learner.predict(ROWS, task).to_pylist() for task in tasks}
            exports[export.name] = {"model": model, "variant": variant, "predictions": predictions}
    (folder / "predictions.json").write_text(json.dumps({"rows": ROWS, "exports": exports}))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    write(folder)
    with tarfile.open(sys.argv[2], "w:xz") as archive:
        archive.add(folder, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))
    shutil.rmtree(folder)
