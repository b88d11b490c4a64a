"""Writes what the first release (2f2ede7) stores, for later ones to open. Run it from a checkout of it:

    python -m tests.support.isolation python write_first_release.py FOLDER ARCHIVE.tar.xz

FOLDER's path is stored in the files, so choose a neutral one. The models have no dropout, which makes the
stored loss curves a reference for any later code.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

from mocl_dist import Learner, run_sweep
from tests.support.commands import run
from tests.support.models import tiny_bert, tiny_t5
from tests.support.tasks import KEYWORDS, write_sweep

METHODS = ["mocl", "per_task", "sequential", "progprompt", "epi"]
SEARCH = {"trials": 3, "space": {"lr": {"low": 1e-3, "high": 0.1, "log": True}, "prefix_length": [2, 3]}}
TEXTS = ["the cat a cat", "blue rain blue sun", "very sad film sad", "dog green happy"]


def write(folder):
    tiny_t5(folder / "t5", d_model=16, d_kv=4, num_heads=4, d_ff=16, dropout_rate=0.0)
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    tiny_bert(folder / "bert", hidden_size=16, intermediate_size=16, max_position_embeddings=32, **no_dropout)
    expected = {}
    for model, module in [("t5", "prefix"), ("t5", "lora"), ("bert", "prefix"), ("bert", "lora")]:
        name = f"{model}_{module}"
        methods = [method for method in METHODS if (method, module) != ("progprompt", "lora")]
        params = {"module": module, "lr": 0.01, "prefix_length": 3, "rank": 2, "epochs": 3, "patience": 3}
        fields = {"name": name, "methods": methods, "params": params}
        fields |= {"search": SEARCH} if name == "t5_prefix" else {}
        fields |= {"params": params | {"prune_threshold": 0.4}} if name == "bert_prefix" else {}
        file = write_sweep(folder, model, **fields).rename(folder / f"{name}.yaml")
        run_sweep(file, out=folder / "out", workers=1)
        for method in methods:
            export = folder / "exports" / f"{name}_{method}"
            run(["mocl-dist", "export", folder / "out" / name, export, "--method", method])
            learner = Learner.load(export)
            expected[export.name] = {
                task or "": learner.predict(TEXTS, task).to_pylist() for task in [None, *KEYWORDS]
            }
        (folder / "out" / name / "report.html").unlink()  # large, and rebuilt from the tables
    (folder / "predictions.json").write_text(json.dumps({"texts": TEXTS, "exports": expected}))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    write(folder)
    with tarfile.open(sys.argv[2], "w:xz") as archive:
        archive.add(folder, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))
    shutil.rmtree(folder)
