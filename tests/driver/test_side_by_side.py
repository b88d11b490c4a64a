"""An ablation with searches on Ray, against the same one run in turn."""

import subprocess

import psutil
import pytest

from mocl_dist import load_results, run_sweep
from tests.support.clusters import kill_tree
from tests.support.commands import SWEEP, alive, environment, summary, wait_for
from tests.support.tasks import write_sweep

pytestmark = pytest.mark.slow

SEARCH = {"trials": 3, "concurrency": 1, "space": {"lr": {"low": 1e-3, "high": 0.3, "log": True}}}
# The variants of the first axis share stages and trials, and those of the second have other rows.
VARIANTS = {"params.tasks.moods.prefix_length": [2, 3, 4], "data.train_per_class": [4, 8]}


def without_times(folder):
    return {
        name: table.drop([each for each in ("seconds", "peak_memory_bytes") if each in table.column_names])
        for name, table in load_results(folder).items()
    }


def test_the_tables_equal_those_of_a_run_in_turn_after_kills_in_a_search_and_between_variants(
    bert_folder, tmp_path
):
    fields = {"orders": [["animals", "moods"]], "search": SEARCH, "variants": VARIANTS}
    file, out, log = write_sweep(tmp_path, bert_folder, **fields), tmp_path / "out", tmp_path / "log"
    run_sweep(file, out=tmp_path / "in_turn", workers=0)

    def sweep_until(moment):
        with log.open("a") as output:
            command = [*SWEEP, file, "--out", out, "--workers", "2"]
            driver = subprocess.Popen(command, env=environment(), stdout=output, stderr=output)
        try:
            wait_for(lambda: moment() or driver.poll() is not None, "the moment of the kill", 900)
        finally:
            if driver.poll() is None:
                started = psutil.Process(driver.pid).children(recursive=True)
                kill_tree(driver.pid)
                wait_for(lambda: not alive(started), "Ray's processes to end", 30)
        return driver.wait()

    def ended():
        return len(list(out.glob("tiny/variants/*/summary.json")))

    assert sweep_until(lambda: len(list(out.glob("tiny/variants/*/optuna.log"))) > 1), log.read_text()
    assert not ended()  # so two searches were under way at once
    assert sweep_until(ended) and 0 < ended() < 6, log.read_text()
    assert len(load_results(out / "tiny")["predictions"])
    assert sweep_until(lambda: False) == 0, log.read_text()
    assert "Traceback" not in log.read_text()
    in_turn = without_times(tmp_path / "in_turn/tiny")
    for name, table in without_times(out / "tiny").items():
        assert table.to_pylist() == in_turn[name].to_pylist(), name
    assert summary(out / "tiny")["scores"] == summary(tmp_path / "in_turn/tiny")["scores"]
    assert len(list(out.rglob("best.yaml"))) == 6
