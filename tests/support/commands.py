"""The product's commands, run as a user runs them."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psutil
import pytest

from mocl_dist import cli, load_results
from mocl_dist.store import Folder, Store

ROOT = Path(__file__).parents[2]
SWEEP = [sys.executable, "-m", "mocl_dist.sweep"]
RUN_COLUMNS = ["method", "config", "order", "seed", "task", "router"]


def environment(**more):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MOCL_DIST_"))}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    fixed = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PATH": path, "PYTHONPATH": str(ROOT)}
    return kept | fixed | {"CUDA_VISIBLE_DEVICES": "", "AWS_EC2_METADATA_DISABLED": "true"} | more


def run(command, expect=0, env=None, **options):
    done = subprocess.run(
        list(map(str, command)),
        env=env or environment(),
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    output = done.stdout + done.stderr
    assert done.returncode == expect, output
    assert "Traceback" not in output, output
    return output


def sweep(file, out, *arguments, **options):
    return run([*SWEEP, file, "--out", out, "--workers", 1, *arguments], **options)


def mocl(capsys, *arguments, expect=0):
    """`mocl-dist ...` in this process, which saves importing PyTorch again. Returns all that it printed."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr(sys, "argv", ["mocl-dist", *map(str, arguments)])
        patch.setattr(cli.signal, "signal", lambda *_: None)
        logger = cli.logging.getLogger("mocl_dist")
        for name in ("handlers", "propagate", "level"):
            patch.setattr(logger, name, [] if name == "handlers" else getattr(logger, name))
        cli.main()
    output = "".join(capsys.readouterr())
    assert (stopped.value.code or 0) == expect, output
    return output


def summary(folder):
    return json.loads(Folder.at(folder).read("summary.json"))


def rows(folder, table, **wanted):
    return [row for row in load_results(folder)[table].to_pylist() if row | wanted == row]


def predictions(folder):
    """Confidences too: equal ones mean equal weights, bit for bit."""
    table = load_results(folder)["predictions"]
    assert len(table)
    return table.sort_by([(name, "ascending") for name in [*RUN_COLUMNS, "row"]]).to_pylist()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "driver.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


@contextmanager
def files_of_at_most(size):
    """A longer write fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def ctrl_c_at_stage(number):
    """For a sweep in this process: when it is about to store its stage of this number."""
    put, stages = Store.put, count(1)

    def interrupted(store, key, *rest):
        if "/" not in key and next(stages) == number:
            raise KeyboardInterrupt
        return put(store, key, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "put", interrupted)
        yield
