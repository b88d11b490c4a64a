"""Follows docs/own-data.md, with a tiny backbone."""

import csv
import re
import shlex
from functools import partial

import pyarrow.parquet as pq
import yaml

import mocl_dist
from mocl_dist import Learner, run_sweep
from tests.support.commands import ROOT, mocl
from tests.support.tasks import write_task

FILES = {
    "tickets": ("animals", ["subject", "body", "department"]),
    "reviews": ("moods", ["review", "sentiment"]),
    "headlines": ("colours", ["headline", "section"]),
    "urgency": ("moods", ["message", "level"]),
    "new_tickets": ("animals", ["subject", "body", "department"]),
}


def test_the_page_leads_from_three_files_to_a_model_with_a_fourth_task(
    bert_folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MOCL_DIST_OUT", raising=False)
    for seed, (name, (task, header)) in enumerate(FILES.items()):
        path = write_task(tmp_path / f"{name}.csv", task, 25, seed)
        rows = list(csv.reader(path.read_text().splitlines()))[1:]
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(
                [header, *([text] * (len(header) - 1) + [label] for text, label in rows)]
            )
    page = (ROOT / "docs/own-data.md").read_text()
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "mocl-dist"
        if arguments[0] == "sweep":
            arguments += [
                f"backbone.model={bert_folder}",
                "search.trials=2",
                "params.epochs=3",
                "--workers=0",
            ]
        mocl(capsys, *arguments)
    shown = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert shown["tasks"].items() <= yaml.safe_load((tmp_path / "mine.yaml").read_text())["tasks"].items()
    tiny = {"backbone.model": str(bert_folder), "params.epochs": 1}
    monkeypatch.setattr(mocl_dist, "run_sweep", partial(run_sweep, overrides=tiny, workers=0))
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert set(names["tables"]["scores"]["task"].to_pylist()) == {"reviews"}
    labelled = pq.read_table("labelled.parquet").to_pylist()
    assert sum(row["task"] == "tickets" and row["prediction"] == row["department"] for row in labelled) >= 60
    assert Learner.load("model3").tasks == ["tickets", "reviews", "headlines", "urgency"]
    assert (tmp_path / "model3/model.json").read_text() == (tmp_path / "model2/model.json").read_text()
