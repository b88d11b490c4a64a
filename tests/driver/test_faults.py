"""Real processes are killed and real disks fill up. The same command must then finish, to the same bits."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.clusters import Nodes, free_port, kill_tree
from tests.support.commands import (
    SWEEP,
    alive,
    environment,
    mocl,
    predictions,
    rows,
    run,
    summary,
    sweep,
    wait_for,
)
from tests.support.isolation import is_isolated
from tests.support.tasks import write_sweep

pytestmark = pytest.mark.slow
needs_namespace = pytest.mark.skipif(not is_isolated(), reason="needs the namespaces of `make test-all`")

SEARCH = {
    "trials": 4,
    "concurrency": 1,
    "method": "mocl",
    "space": {"lr": {"low": 1e-3, "high": 0.3, "log": True}},
}
IN_SEARCH, IN_FINAL_RUNS = ["colours", 1000, 2], ["colours", 0, 2]  # task, seed and epoch
FAULTY = [sys.executable, "-m", "tests.support.faulty_sweep"]


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    settings = {"methods": ["mocl", "per_task"], "search": SEARCH, "workers": {"checkpoint_seconds": 0}}
    return write_sweep(tmp_path_factory.mktemp("faults"), bert_folder, **settings)


@pytest.fixture(scope="module")
def undisturbed(file):
    sweep(file, file.parent / "out", "--workers", 0)
    return file.parent / "out/tiny"


class Scene:
    """A sweep whose workers keep a log of their epochs, and stall or crash on cue."""

    def __init__(self, file, undisturbed, folder):
        self.file, self.undisturbed, self.folder, self.out = file, undisturbed, folder, folder / "out"
        self.env, self.drivers = environment(), []

    def fault(self, **fault):
        return {"FAULT": json.dumps({"folder": str(self.folder)} | fault)}

    def start(self, *arguments, **fault):
        with (self.folder / "log").open("w") as log:
            command = [*FAULTY, self.file, "--out", self.out, *(arguments or ["--workers", "1"])]
            env = self.env | self.fault(**fault)
            self.drivers.append(
                subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
            )
        return self.drivers[-1]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def stalled(self):
        """The worker's process, and the key of its stage."""
        wait_for(
            lambda: self.lines("stalled") or any(d.poll() is not None for d in self.drivers), "the stall"
        )
        assert self.lines("stalled"), self.log
        pid, key = self.lines("stalled")[0].split()
        return psutil.Process(int(pid)), key

    def go(self):
        (self.folder / "go").touch()

    def ends(self, driver, code, seconds=300):
        assert driver.wait(seconds) == code, self.log
        assert "Traceback" not in self.log, self.log

    def assert_undisturbed(self, *configs):
        expected = [row for row in predictions(self.undisturbed) if not configs or row["config"] in configs]
        assert predictions(self.out / "tiny") == expected
        if not configs:
            trials = (
                [row | {"seconds": 0} for row in rows(each, "trials")]
                for each in (self.out / "tiny", self.undisturbed)
            )
            assert next(trials) == next(trials)
        assert max(Counter(self.lines("finished")).values()) == 1

    def assert_resumes(self, *arguments):
        self.ends(self.start(*arguments), 0)
        self.assert_undisturbed(*["given"] * ("--no-search" in arguments))


@pytest.fixture
def scene(file, undisturbed, tmp_path):
    scene = Scene(file, undisturbed, tmp_path)
    yield scene
    for driver in scene.drivers:
        if driver.poll() is None:
            kill_tree(driver.pid)
            driver.wait()


def test_a_killed_worker_is_replaced_and_its_stage_resumes_from_its_last_epoch(scene, capsys):
    driver = scene.start(stall=IN_SEARCH)
    worker, key = scene.stalled()
    assert "tiny: running" in mocl(capsys, "status", scene.out / "tiny")
    assert "is running" in mocl(capsys, "gc", scene.out, "--delete", expect=2)
    assert "already running" in sweep(scene.file, scene.out, expect=2)
    worker.kill()
    scene.ends(driver, 0)
    scene.assert_undisturbed()
    assert [line for line in scene.lines("epochs") if key in line] == [f"{key} {n}" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("stall", "arguments"), [(IN_SEARCH, []), (IN_FINAL_RUNS, ["--no-search", "--workers", "1"])]
)
def test_a_killed_driver_leaves_nothing_running_and_the_same_command_resumes(scene, capsys, stall, arguments):
    driver = scene.start(*arguments, stall=stall)
    scene.stalled()
    started = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    wait_for(lambda: not alive(started), "Ray's processes to end", 30)
    assert "tiny: dead" in mocl(capsys, "status", scene.out / "tiny")
    assert "report.html" in mocl(capsys, "report", scene.out / "tiny")
    assert "0 unused" in mocl(capsys, "gc", scene.out)
    scene.assert_resumes(*arguments)
    assert "waiting up to" not in scene.log and summary(scene.out / "tiny")["stages_reused"] > 0


def test_ctrl_c_stops_cleanly_and_says_how_to_resume(scene):
    driver = scene.start(stall=IN_SEARCH)
    scene.stalled()
    started = psutil.Process(driver.pid).children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    scene.ends(driver, 130, seconds=60)
    assert "run the same command again" in scene.log and not alive(started)
    assert len(rows(scene.out / "tiny", "trials", task="animals")) == 4
    scene.assert_resumes()


def test_ray_job_stop_stops_cleanly_and_says_how_to_resume(scene):
    with Nodes(**scene.fault(stall=IN_SEARCH)) as nodes:
        nodes.head("--num-cpus=1", dashboard=True)
        submit = ["--submission-id=first", "--no-wait", "--", *FAULTY, scene.file, "--out", scene.out]
        run(nodes.job("submit", *submit), env=nodes.env)
        worker, _ = scene.stalled()
        run(nodes.job("stop", "first"), env=nodes.env)
        assert "run the same command again" in run(nodes.job("logs", "first"), env=nodes.env)
        wait_for(lambda: not alive([worker]), "the worker to end", 30)
        run(nodes.job("submit", *submit[2:]), env=nodes.env)
    scene.assert_undisturbed()


def test_a_cluster_grows_from_nothing_loses_a_node_and_gains_another(scene):
    with Nodes() as nodes:
        nodes.head("--num-cpus=0")
        scene.env = nodes.env | {"RAY_ADDRESS": nodes.address}
        assert "no node offers that" in sweep(scene.file, scene.out, env=scene.env, expect=2)
        scene.env |= {"MOCL_DIST_WORKERS": "1", "MOCL_DIST_DEVICE": "cpu"}
        driver = scene.start("name=tiny", stall=IN_SEARCH)
        wait_for(lambda: "waiting for nodes with 1 CPU" in scene.log, "the notice of the wait")
        first = nodes.add("--num-cpus=1")
        scene.stalled()
        kill_tree(first.pid)
        nodes.add("--num-cpus=1")
        scene.ends(driver, 0)
    scene.assert_undisturbed()


def test_an_autoscaled_cluster_waits_for_a_gpu_when_asked_and_tells_why_one_is_unusable(scene):
    with Nodes(RAY_NODE_TYPE_NAME="head") as nodes:  # as KubeRay and the cluster launcher set it
        nodes.head("--num-cpus=1")
        scene.env = nodes.env | {"RAY_ADDRESS": nodes.address}
        assert "no GPU now" in sweep(scene.file, scene.out, env=scene.env, expect=2)
        driver = scene.start("workers.device=cuda", "--workers", "8", "--no-search")
        wait_for(lambda: "waiting for nodes with 1 CPU, 1 GPU" in scene.log, "the notice of the wait")
        assert not scene.lines("epochs") and " in bf16" in scene.log
        nodes.env["CUDA_VISIBLE_DEVICES"] = "99"  # Ray offers it, and PyTorch cannot open it
        nodes.add("--num-cpus=1", "--num-gpus=1")
        wait_for(lambda: "cannot use a GPU on" in scene.log, "the reason")
        assert driver.poll() is None  # other nodes may yet join


def test_a_signal_that_ends_ray_too_still_leaves_a_summary(scene):
    driver = scene.start(stall=IN_SEARCH)
    scene.stalled()
    for process in [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    scene.ends(driver, 130, seconds=120)
    assert summary(scene.out / "tiny")["state"] == "interrupted"
    assert len(rows(scene.out / "tiny", "trials", task="animals")) == 4


def test_a_worker_that_cannot_see_the_store_is_reported_before_it_trains(scene):
    scene.out.mkdir()
    with Nodes() as nodes:
        nodes.head("--num-cpus=0")
        hide = f'mount -t tmpfs none "{scene.out}" && exec "$@"'
        nodes.add("--num-cpus=1", through=["unshare", "--mount", "sh", "-c", hide, "-"])
        scene.env = nodes.env | {"RAY_ADDRESS": nodes.address}
        scene.ends(scene.start(), 1)
    assert f"cannot see {scene.out}" in scene.log and not scene.lines("epochs")


def test_damaged_stages_are_trained_again_and_no_others(scene):
    shutil.copytree(scene.undisturbed.parent, scene.out)
    keys = [row["stage"] for row in rows(scene.undisturbed, "runs", method="mocl", config="given")][:2]
    cut, changed = (next(scene.out.glob(f"stages/{key}/*/weights.safetensors")) for key in keys)
    cut.write_bytes(cut.read_bytes()[:100])
    changed.write_bytes(changed.read_bytes()[:-4] + b"\1\2\3\4")
    scene.assert_resumes()
    assert scene.lines("finished") == keys and "fails its checksum" in scene.log


@needs_namespace
def test_a_disk_that_fails_for_a_while_is_waited_for_and_a_full_one_is_a_clear_error(scene):
    def mount(options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", scene.out], check=True)

    scene.out.mkdir()
    mount("size=260k")
    try:
        driver = scene.start(stall=["animals", 1000, 1])
        scene.stalled()
        wait_for(
            lambda: subprocess.run(["mount", "-o", "remount,ro", scene.out]).returncode == 0, "a remount"
        )
        scene.go()
        time.sleep(3)
        mount("remount,rw")
        scene.ends(driver, 1)
        assert "No space left on device" in scene.log and "Read-only" not in scene.log
        assert scene.lines("finished")
        for record in scene.out.rglob("record.json"):
            assert (record.parent / json.loads(record.read_text())["record"]["file"]).exists()
        mount("remount,ro")
        assert "Read-only file system" in sweep(scene.file, scene.out, expect=2)
        mount("remount,rw,size=50m")
        scene.assert_resumes()
    finally:
        subprocess.run(["umount", "--lazy", scene.out], check=True)


def test_a_stage_that_always_crashes_leaves_a_visible_gap(scene):
    arguments = ["--no-search", "--workers", "1", "workers.retries=1"]
    scene.ends(scene.start(*arguments, crash="colours"), 1)
    folder = scene.out / "tiny"
    assert list(Counter(scene.lines("crashes")).values()) == [2, 2]  # the stages of mocl and per_task
    assert {row["task"] for row in rows(folder, "runs", method="per_task")} == {"animals", "moods"}
    assert {row["task"] for row in rows(folder, "failures")} == {"colours"}
    assert {row["mean"] for row in summary(folder)["scores"]} == {None}
    assert "tried 2 times" in (folder / "report.html").read_text()
    scene.assert_resumes(*arguments)


def test_two_sweeps_at_once_share_one_store(scene):
    other = subprocess.Popen(
        [*SWEEP, scene.file, "--out", scene.out, "--workers", "1", "name=other"], env=scene.env
    )
    scene.drivers.append(other)
    scene.assert_resumes()
    assert other.wait(300) == 0
    assert predictions(scene.out / "other") == predictions(scene.undisturbed)


@needs_namespace
def test_workers_on_ray_share_a_bucket_and_its_secrets_reach_no_output(scene, monkeypatch):
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    try:
        options = (
            f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1&allow_bucket_creation=true"
        )
        bucket, _ = fs.FileSystem.from_uri(f"s3://keyid:hunter2@bucket{options}")
        bucket.create_dir("bucket")
        out, folder = (f"s3://keyid:hunter2@bucket/{path}{options}" for path in ("out", "out/tiny"))
        output = sweep(scene.file, out)
        assert predictions(folder) == predictions(scene.undisturbed)
        assert "hunter2" not in output
        for file in bucket.get_file_info(fs.FileSelector("bucket/out/tiny", recursive=True)):
            assert not file.is_file or b"hunter2" not in bucket.open_input_stream(file.path).read()
    finally:
        server.stop()
