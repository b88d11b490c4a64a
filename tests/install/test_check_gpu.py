"""The logic of `make check-gpu`, with small programs in place of its steps."""

from importlib.metadata import version

import psutil
import pytest

from benchmarks import check_gpu
from benchmarks.check_gpu import Step, check
from tests.support.commands import ROOT, alive, wait_for


def program(name, code, seconds=60):
    return Step(name, ("-c", code), seconds)


FINDS_A_GPU = program("Card", "print('A100')")


def test_it_carries_on_past_a_failure_and_records_results_errors_and_versions(tmp_path):
    steps = [program("Broken", "1 / 0"), program("Crashed", "import os; os.abort()")]
    assert not check(tmp_path / "out.md", FINDS_A_GPU, [*steps, program("Last", "print(6 * 7)")], 600)
    text = (tmp_path / "out.md").read_text()
    for part in ("- Broken: failed with exit code 1", "- Crashed: failed", "- Last: passed"):
        assert part in text
    for part in ("    A100\n", "    ZeroDivisionError", "    42\n", f"torch {version('torch')}"):
        assert part in text
    assert check(tmp_path / "out.md", FINDS_A_GPU, [program("Last", "pass")], 600)


def test_a_step_that_hangs_is_stopped_and_the_next_one_runs(tmp_path):
    steps = [program("Hangs", "import time; time.sleep(600)", seconds=0.3), program("Last", "pass")]
    assert not check(tmp_path / "out.md", FINDS_A_GPU, steps, 600)
    text = (tmp_path / "out.md").read_text()
    assert "- Hangs: stopped after" in text and "- Last: passed" in text


def test_no_process_outlives_its_step():
    leaves_one = program("Leaves", "import subprocess; print(subprocess.Popen(['sleep', '600']).pid)")
    pid = int(check_gpu.run_step(leaves_one, 60).output)
    wait_for(lambda: not alive(each for each in psutil.process_iter() if each.pid == pid), "its end", 30)


def test_no_step_starts_after_the_deadline(tmp_path):
    assert not check(tmp_path / "out.md", program("Late", f"open({str(tmp_path / 'ran')!r}, 'w')"), [], 0)
    assert "not run, for lack of time" in (tmp_path / "out.md").read_text()
    assert not (tmp_path / "ran").exists()


def test_without_a_gpu_it_names_the_cause_and_runs_nothing_that_would_skip(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match="1"):
        check_gpu.main(["--out", str(tmp_path / "out.md")])
    text = (tmp_path / "out.md").read_text()
    assert "cannot use a GPU" in text and "cannot use a GPU" in capsys.readouterr().out
    assert "## Tests" not in text


def test_every_file_of_gpu_tests_is_a_step():
    mark = "pytest.mark." + "gpu"
    files = {str(file.relative_to(ROOT)) for file in ROOT.glob("tests/**/*.py") if mark in file.read_text()}
    assert files == {step.arguments[-1] for step in check_gpu.STEPS if "pytest" in step.arguments}
