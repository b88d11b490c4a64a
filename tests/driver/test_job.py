"""The main job, on a real head node."""

import csv
import gzip
import random
from itertools import product

import pytest

from tests.support.clusters import Nodes
from tests.support.commands import rows, run
from tests.support.engines import skip_without
from tests.support.models import WORDS

LAYOUT = {"dbpedia": (14, 2), "amazon": (5, 2), "yahoo": (10, 3), "agnews": (4, 2)}  # classes, text fields


def write_mtl5(folder):
    draws = random.Random(0)
    for split, (task, (classes, fields)) in product(("train", "test"), LAYOUT.items()):
        path = folder / "mtl5" / split / f"{task}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(path, "wt", newline="") as file:
            for label in list(range(1, classes + 1)) * 4:
                csv.writer(file).writerow([label, *(" ".join(draws.sample(WORDS, 3)) for _ in range(fields))])


@pytest.mark.slow
def test_ray_job_submit_runs_mtl5_t5_with_deepspeed_and_shows_a_refused_sweep_as_failed(t5_folder, tmp_path):
    skip_without("deepspeed")
    write_mtl5(tmp_path)
    with Nodes(MOCL_DIST_OUT=str(tmp_path / "out")) as nodes:
        nodes.head("--num-cpus=1", dashboard=True)
        submit = nodes.job(
            "submit", "--", "python", "-m", "mocl_dist.sweep", "mtl5_t5", "--data-dir", tmp_path
        )
        small = [f"backbone.model={t5_folder}", "backbone.max_length=16", "methods=[mocl,epi]", "seeds=[0]"]
        small += [
            "data={train_per_class: 2, validation_per_class: 1, test_rows: 8}",
            "params.epochs=1",
            "search.trials=2",
        ]
        assert "succeeded" in run([*submit, *small], env=nodes.env)
        refused = run([*submit, "params.lrr=1"], env=nodes.env, expect=1)
        assert "exit code 2" in refused and 'did you mean "lr"' in refused
    folder = tmp_path / "out/mtl5_t5"
    scores = rows(folder, "scores", method="mocl", router="known", after=4)
    assert sorted((row["config"], row["order"], row["task"]) for row in scores) == sorted(
        product(("given", "tuned"), (1, 2, 3), LAYOUT)
    )
    assert {(row["engine"], row["device"], row["memory_setting"]) for row in rows(folder, "stages")} == {
        ("deepspeed", "cpu", "resident")
    }
    assert "not comparable" in (folder / "report.html").read_text().lower()
