"""A new parameter of the trainer takes two lines. A copy of the package gets those of CONTRIBUTING.md."""

import re
import shutil
import sys

from mocl_dist import run_sweep
from tests.support.commands import ROOT, environment, rows, run
from tests.support.tasks import write_sweep


def insert(path, text, before):
    source = path.read_text()
    assert source.count(before) == 1
    path.write_text(source.replace(before, text + before))


def test_a_declaration_and_its_use_give_the_key_the_space_the_column_and_the_label(bert_folder, tmp_path):
    package = tmp_path / "mocl_dist"
    shutil.copytree(ROOT / "mocl_dist", package, ignore=shutil.ignore_patterns("__pycache__"))
    declaration, use = re.findall(
        r"```(?:python|text)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL
    )
    declaration = declaration.replace("gt=0", "search=[100], gt=0")
    insert(package / "spec" / "params.py", f"    {declaration}", before="    batch_size: int")
    insert(package / "learning" / "optimizer.py", use, before="fused=True")
    search = {"trials": 2, "sampler": "grid", "space": {"lr": None, "prefix_length": None}}
    file = write_sweep(tmp_path, bert_folder, orders=["moods"], params={"epochs": 1}, search=search)
    run_sweep(file, ["search=null"], out=tmp_path / "before", workers=0)
    command = [sys.executable, "-m", "mocl_dist.sweep", file, "--out", "after", "--workers", 0]
    run(command, env=environment(PYTHONPATH=str(tmp_path)), cwd=tmp_path)

    before, after = tmp_path / "before" / "tiny", tmp_path / "after" / "tiny"
    assert [row["epsilon"] for row in rows(after, "trials")] == [1e-8, 100]
    assert len({rows(after, "epochs", trial=trial)[0]["loss"] for trial in (0, 1)}) == 2
    assert rows(after, "runs", config="given") == rows(before, "runs")
    assert "s epsilon" in (after / "report.html").read_text()
