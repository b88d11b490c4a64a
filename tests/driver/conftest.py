import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.commands import sweep
from tests.support.tasks import write_sweep

ORDERS = [["animals", "colours", "moods"], ["animals", "moods", "colours"]]
METHODS = ["mocl", "per_task", "sequential", "progprompt", "epi"]
SEARCH = {"trials": 5, "space": {"lr": {"low": 1e-4, "high": 0.3, "log": True}, "prefix_length": [2, 4]}}


@dataclass
class Finished:
    file: Path
    out: Path
    output: str

    @property
    def folder(self):
        return self.out / "tiny"


@pytest.fixture(scope="session")
def finished(t5_folder, tmp_path_factory):
    """A whole sweep on the embedded Ray. It tunes one method, to be quick. Tests that write take a copy."""
    folder = tmp_path_factory.mktemp("finished")
    params = {"lr": 0.01, "prefix_length": 4, "epochs": 6, "patience": 6}
    file = write_sweep(
        folder, t5_folder, orders=ORDERS, methods=METHODS, search=SEARCH | {"method": "mocl"}, params=params
    )
    return Finished(file, folder / "out", sweep(file, folder / "out"))


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """As the commands that tests start have, so that work in this process gives the same bits."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished.out, tmp_path / "out")
