"""With the real clients, on local files and offline."""

import json
import logging
import socket
import sys
import threading
from collections import Counter

import pyarrow as pa
import pytest

from mocl_dist import run_sweep
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.store import Folder, Store
from mocl_dist.tracking import relay
from mocl_dist.tracking.points import Point, table_points
from mocl_dist.tracking.trackers import TRACKERS, TrackedSweep
from tests.support import commands
from tests.support.commands import ctrl_c_at_stage, environment, rows, summary, wait_for
from tests.support.isolation import is_isolated
from tests.support.mock_wandb import mock_wandb
from tests.support.tasks import write_sweep

SEARCH = {"trials": 2, "sampler": "grid", "space": {"lr": [0.001, 0.05]}}


@pytest.fixture
def file(bert_folder, tmp_path):
    params = {"lr": 0.001, "prefix_length": 4, "epochs": 2}
    return write_sweep(tmp_path, bert_folder, orders=[["moods"]], routers=[], search=SEARCH, params=params)


@pytest.fixture
def offline(tmp_path, monkeypatch):
    if not is_isolated():
        pytest.skip("the trackers' clients run only in the network namespace of `make test`")
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_MODE": "offline"}
    settings["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/mlflow.db"
    settings |= {f"WANDB_{kind}DIR": str(tmp_path) for kind in ("", "CACHE_", "CONFIG_", "DATA_")}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(relay, "PATIENCE_SECONDS", dict.fromkeys(relay.PATIENCE_SECONDS, 600))
    yield
    import wandb

    wandb.teardown()


def tensorboard_log(folder):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    root = folder / "out/tiny/tracking/tensorboard"
    return [
        (f"{path.parent.relative_to(root)}/{value.tag.partition('/')[2]}", event.step, value.simple_value)
        for path in root.rglob("*tfevents*")
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
    ]


def mlflow_log(folder):
    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("mocl_dist").experiment_id])
    assert (run.info.run_name, run.info.status) == ("tiny", "FINISHED")
    histories = (client.get_metric_history(run.info.run_id, name) for name in run.data.metrics)
    return [(each.key, each.step, each.value) for history in histories for each in history]


def wandb_log(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    files, logged = list(folder.glob("wandb/offline-run-*/*.wandb")), []
    assert len({path.name for path in files}) == 1  # one run's id
    assert not any(b"--unrelated-secret" in path.read_bytes() for path in files)
    for data in (record for path in files for record in leveldb_records(path.read_bytes())):
        items = Record.FromString(data).history.item
        row = {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}
        step = row.get("epoch", row.get("trial", 0))
        logged += [(name, step, value) for name, value in row.items() if "/" in name]
    return logged


def leveldb_records(data):
    """After a header, each is a checksum, a length, a kind and the bytes. These files fit one block."""
    assert len(data) < 32768
    place = 7
    while place < len(data):
        end = place + 7 + int.from_bytes(data[place + 4 : place + 6], "little")
        yield data[place + 7 : end]
        place = end


def test_each_tracker_gets_every_epoch_trial_and_score_once_over_a_stop_and_a_repeat(
    file, tmp_path, offline, monkeypatch
):
    def sweep():
        run_sweep(file, ["tracking=[tensorboard, mlflow, wandb]"], out=tmp_path / "out", workers=0)

    monkeypatch.setattr("sys.argv", ["program", "--unrelated-secret"])
    with ctrl_c_at_stage(3), pytest.raises(KeyboardInterrupt):
        sweep()
    assert tensorboard_log(tmp_path)
    sweep()
    sweep()
    folder = tmp_path / "out/tiny"
    for read in (tensorboard_log, mlflow_log, wandb_log):
        logged = read(tmp_path)
        assert set(Counter((name, step) for name, step, _ in logged).values()) == {1}

        def values(start, end, logged=logged):
            found = sorted(each for each in logged if each[0].startswith(start) and each[0].endswith(end))
            return {step: pytest.approx(value) for _, step, value in found}

        for stage in rows(folder, "stages"):
            losses = {row["epoch"]: row["loss"] for row in rows(folder, "epochs", stage=stage["stage"])}
            assert values("stages/moods/", f"-{stage['stage'][:8]}/loss") == losses != {}
        assert values("trials/", "/value") == {row["trial"]: row["value"] for row in rows(folder, "trials")}
        assert values("trials/", "/moods/lr") == {0: 0.001, 1: 0.05}
        for score in summary(folder)["scores"]:
            assert values(f"scores/mocl/{score['config']}/known", "/mean") == {0: score["mean"]}


def test_epochs_arrive_while_their_stage_is_still_unfinished(file, tmp_path, monkeypatch):
    put, waited = Store.put, []

    def put_late(store, key, *rest):
        if not waited:
            waited.append(wait_for(lambda: tensorboard_log(tmp_path), "a live curve", 20))
        return put(store, key, *rest)

    monkeypatch.setattr(relay, "SEND_SECONDS", 0.05)
    monkeypatch.setattr(Store, "put", put_late)
    run_sweep(file, ["tracking=[tensorboard]"], out=tmp_path / "out", workers=0, search=False)
    assert any(name.endswith("/loss") and step == 1 for name, step, _ in waited[0])


def test_a_tracker_that_fails_or_hangs_costs_a_warning_and_one_added_later_catches_up(
    file, tmp_path, monkeypatch, caplog
):
    def refuse(sweep, run):
        raise ConnectionError("no answer from https://name:hunter2@tracker/api")

    released = threading.Event()
    monkeypatch.setitem(TRACKERS, "mlflow", refuse)
    monkeypatch.setitem(TRACKERS, "wandb", lambda *_: released.wait() and refuse(*_))
    monkeypatch.setitem(relay.PATIENCE_SECONDS, "finished", 0.2)
    with caplog.at_level(logging.WARNING):
        run_sweep(file, ["tracking=[mlflow, wandb]"], out=tmp_path / "out", workers=0, search=False)
    released.set()
    assert summary(tmp_path / "out/tiny")["state"] == "finished"
    assert caplog.text.count("mlflow failed") == caplog.text.count("wandb has not answered") == 1
    assert "hunter2" not in caplog.text

    monkeypatch.undo()
    run_sweep(file, ["tracking=[tensorboard]"], out=tmp_path / "out", workers=0, search=False)
    assert [step for name, step, _ in tensorboard_log(tmp_path) if name.endswith("/loss")] == [1, 2]
    assert not (tmp_path / "out/tiny/earlier").exists()


def test_wandb_without_a_key_says_so_and_asks_nothing(tmp_path, offline, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.delenv("WANDB_API_KEY", raising=False)
        with pytest.raises(PermissionError, match="wandb login"):
            TRACKERS["wandb"](TrackedSweep("tiny", Folder.at(tmp_path), {}), None)


def test_a_wandb_run_is_resumed_and_a_deleted_one_is_replaced(tmp_path, offline, monkeypatch, caplog):
    def track(epochs):
        tracking = relay.Tracking(["wandb"], TrackedSweep("tiny", Folder.at(tmp_path), {}))
        tracking.send(Point("stages/a", epoch, {"loss": 1.0}) for epoch in epochs)
        tracking.close("finished")
        assert "failed" not in caplog.text
        return {name: [row["epoch"] for row in logged] for name, logged in server.history.items()}

    with mock_wandb() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_API_KEY", 40 * "0")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        (first,) = track([1])
        assert track([1, 2]) == {first: [1, 2]}
        server.deleted.add(first)
        assert list(track([1, 2, 3]).values()) == [[1, 2], [1, 2, 3]]


def test_neither_client_reports_to_its_makers(tmp_path, offline):
    program = """
from mocl_dist.store import Folder
from mocl_dist.tracking.trackers import TRACKERS, TrackedSweep

for name in ("mlflow", "wandb"):
    TRACKERS[name](TrackedSweep("tiny", Folder.at("."), {}), None).close("finished")

import mlflow.telemetry, wandb.env
print("reports:", mlflow.telemetry.get_telemetry_client() is not None, wandb.env.error_reporting_enabled())
"""
    # MLflow also looks for signs of a test or of CI, so the process gets only what it needs.
    needed = ("PATH", "PYTHONPATH", "MLFLOW_TRACKING_URI", "WANDB_MODE")
    env = {name: value for name, value in environment().items() if name in needed} | {"HOME": str(tmp_path)}
    assert "reports: False False" in commands.run([sys.executable, "-c", program], env=env)


def test_points_that_a_tracker_refused_are_sent_again(tmp_path, monkeypatch):
    class Flaky:
        run, calls = None, []

        def send(self, points):
            self.calls.append(points)
            if len(self.calls) == 1:
                raise OSError

        def close(self, state):
            pass

    monkeypatch.setitem(TRACKERS, "mlflow", lambda *_: Flaky())
    monkeypatch.setattr(relay, "SEND_SECONDS", 0.01)
    first, second = (Point("stages/a", step, {"loss": 1.0}) for step in (1, 2))
    tracking = relay.Tracking(["mlflow"], TrackedSweep("tiny", Folder.at(tmp_path), {}))
    tracking.send([first])
    wait_for(lambda: Flaky.calls, "the first attempt", 20)
    tracking.send([second])
    tracking.close("finished")
    assert Flaky.calls == [[first], [first, second]]


def test_a_tracker_that_answers_after_it_was_given_up_undoes_nothing(tmp_path, monkeypatch):
    sweep, released = TrackedSweep("tiny", Folder.at(tmp_path), {}), threading.Event()
    real = TRACKERS["tensorboard"]
    with monkeypatch.context() as patch:
        asked = threading.Event()
        patch.setitem(TRACKERS, "tensorboard", lambda *both: (asked.set(), released.wait(), real(*both))[-1])
        patch.setitem(relay.PATIENCE_SECONDS, "interrupted", 0)
        late = relay.Tracking(["tensorboard"], sweep)
        asked.wait()
        late.close("interrupted")
    resumed = relay.Tracking(["tensorboard"], sweep)
    resumed.send([Point("stages/a", 1, {"loss": 1.0})])
    resumed.close("finished")
    released.set()
    late.relays[0].join()
    assert json.loads((tmp_path / "tensorboard.json").read_text())["sent"] == {"stages/a": 1}


def test_a_trial_waits_for_those_before_it_and_names_become_no_paths():
    row = {"study": "mocl ../../x (0123456789)", "task": "../../x", "state": "complete", "lr": 0.1}
    tables = {name: schema.empty_table() for name, schema in SCHEMAS.items()}
    tables["trials"] = pa.Table.from_pylist([row | {"trial": each} for each in (0, 2)], SCHEMAS["trials"])
    assert list(table_points(tables)) == [Point("trials/mocl_x_0123456789", 0, {"complete": 1, "x/lr": 0.1})]


def test_each_variant_is_a_run_with_its_settings_and_a_deleted_one_is_sent_again(file, tmp_path, offline):
    from mlflow import MlflowClient

    def runs():
        overrides = ["tracking=[mlflow, tensorboard]", "variants.params.lr=[0.01, 0.05]"]
        run_sweep(file, overrides, out=tmp_path / "out", workers=0, search=False)
        found = client.search_runs([client.get_experiment_by_name("mocl_dist").experiment_id])
        assert len(found) == 2
        return {run.info.run_name: run for run in found}

    client = MlflowClient()
    before = runs()
    client.delete_run(before["tiny (params.lr=0.01)"].info.run_id)
    for name, run in runs().items():
        assert name == f"tiny (params.lr={run.data.params['params.lr']})"
        assert (run.info.run_id == before[name].info.run_id) == name.endswith("0.05)")
        (loss,) = (key for key in run.data.metrics if key.endswith("/loss"))
        assert [each.step for each in client.get_metric_history(run.info.run_id, loss)] == [1, 2]
    assert len(list((tmp_path / "out/tiny").glob("variants/*/tracking/tensorboard/stages/*/*/*"))) == 2


def test_settings_reach_a_tracker_without_credentials(tmp_path):
    fields = {"tasks": {"a": {"train": ["s3://key:secret@bucket/a.csv?token=1"]}}, "params": {"lr": 0.1}}
    settings = TrackedSweep("tiny", Folder.at(tmp_path), fields).settings
    assert settings == {"tasks.a.train": ["s3://bucket/a.csv"], "params.lr": 0.1}
