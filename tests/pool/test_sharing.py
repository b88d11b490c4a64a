import pickle
import random
from dataclasses import replace

import ray

from mocl_dist.driver.steps import preparing
from mocl_dist.pool.connection import connected
from mocl_dist.pool.context import SharedFile
from mocl_dist.pool.hardware import Cluster
from mocl_dist.pool.worker import Worker
from mocl_dist.spec.checks import validate
from mocl_dist.store import Folder, Store
from tests.support.models import WORDS


def test_115_000_rows_are_tokenized_once_and_reach_a_worker_without_copies(
    bert_folder, tmp_path, monkeypatch
):
    draws, tokenized = random.Random(0), []
    lines = (f"{' '.join(draws.choices(WORDS, k=4))} {row},{row % 4}" for row in range(125_000))
    (tmp_path / "big.csv").write_text("\n".join(["text,label", *lines]))
    data = {"train_rows": 115_000, "validation_per_class": 200, "test_rows": 7600, "test_share": 0.07}
    fields = {"name": "big", "tasks": {"big": {"train": str(tmp_path / "big.csv")}}, "seeds": [0, 1, 2]}
    spec = validate(fields | {"data": data, "backbone": {"model": str(bert_folder)}})
    kind = type(preparing.load_tokenizer(preparing.identify(spec.backbone, False)))
    call = kind.__call__
    monkeypatch.setattr(
        kind, "__call__", lambda self, text, **kw: tokenized.extend(text) or call(self, text, **kw)
    )
    prepared = preparing.prepare(spec, search=False)
    of_rows = [text for text in tokenized if text.startswith("text: ")]
    assert 115_000 <= len(of_rows) == len(set(of_rows)) and len(tokenized) <= 125_000
    specs = [run.chain.specs[0] for run in prepared.plan.given_runs()]
    assert len(pickle.dumps(specs[0])) < 1000  # all that travels for a stage

    def look(worker):
        found = [worker.runner((spec.config.task.name, spec.train)) for spec in specs * 2]
        return {(len(rows), rows.tokens.ids.ctypes.data, rows.tokens.ids.flags.writeable) for rows in found}

    (out := Folder.at(tmp_path)).write("shared", b"shared")
    with connected():
        prepared, resources = prepared.with_resources(Cluster.of_ray(), 1)
        context = preparing.worker_context(
            [prepared], resources, Store(out), SharedFile(out, "shared", "shared")
        )
        worker = Worker.remote(replace(context, open_runner=lambda setup, store, find_rows: find_rows), None)
        ray.get(worker.prepare.remote())
        # One address for every seed and stage, and read-only: the node's shared memory itself.
        ((rows, _, writeable),) = ray.get(worker.__ray_call__.remote(look))
    assert (rows, writeable) == (115_000, False)
