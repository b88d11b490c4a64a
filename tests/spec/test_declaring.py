"""A new parameter of the trainer takes one declaration, which a copy of the package is given here."""

import shutil
import sys

from mocl_dist import run_sweep
from tests.support.commands import ROOT, environment, rows, run
from tests.support.tasks import write_sweep

DECLARATION = '    jitter: float = parameter(0.0, "Unused.", label="Amount of jitter", search=[0.5], ge=0)\n'


def test_one_declaration_gives_the_key_the_space_the_column_and_the_label(bert_folder, tmp_path):
    shutil.copytree(ROOT / "mocl_dist", tmp_path / "mocl_dist", ignore=shutil.ignore_patterns("__pycache__"))
    source = tmp_path / "mocl_dist" / "spec" / "params.py"
    source.write_text(source.read_text().replace("    batch_size: int", f"{DECLARATION}    batch_size: int"))
    search = {"trials": 2, "sampler": "grid", "space": {"lr": None, "prefix_length": None}}
    file = write_sweep(tmp_path, bert_folder, orders=["moods"], params={"epochs": 1}, search=search)
    run_sweep(file, ["search=null"], out=tmp_path / "before", workers=0)
    command = [sys.executable, "-m", "mocl_dist.sweep", file, "--out", "after", "--workers", 0]
    run(command, env=environment(PYTHONPATH=str(tmp_path)), cwd=tmp_path)

    before, after = tmp_path / "before" / "tiny", tmp_path / "after" / "tiny"
    assert [row["jitter"] for row in rows(after, "trials")] == [0, 0.5]
    assert len({row["stage"] for row in rows(after, "stages", seed=1000)}) == 2
    assert rows(after, "runs", config="given") == rows(before, "runs")
    assert "Amount of jitter" in (after / "report.html").read_text()
