"""No finished result is lost: not to a changed sweep, a crash or `gc`."""

import json
import shutil
import tarfile

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import yaml

from mocl_dist import load_results, run_sweep
from mocl_dist.errors import DivergedError
from mocl_dist.results.files import read_manifest
from mocl_dist.results.schemas import SCHEMAS
from mocl_dist.store import Folder, Store
from tests.support.commands import ROOT, contents, ctrl_c_at_stage, mocl, predictions, rows, summary
from tests.support.tasks import write_sweep


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    search = {"trials": 2, "sampler": "grid", "space": {"lr": [0.001, 0.05]}}
    params = {"lr": 0.001, "prefix_length": 4, "epochs": 2}
    file = write_sweep(folder, bert_folder, orders=[["animals", "moods"]], search=search, params=params)
    run_sweep(file, out=folder / "out", workers=0)
    return file


@pytest.fixture
def out(file, tmp_path):
    return shutil.copytree(file.parent / "out", tmp_path / "out")


@pytest.fixture
def sweep(file, out, capsys):
    return lambda *more, expect=0: mocl(
        capsys, "sweep", file, "--out", out, "--workers", 0, *more, expect=expect
    )


def test_a_changed_sweep_sets_the_results_aside_once_and_they_stay_usable(sweep, out, capsys, tmp_path):
    before, stages, earlier = contents(out / "tiny"), contents(out / "stages"), out / "tiny/earlier/1"
    change = ["seeds=[1]", "--no-search"]
    with ctrl_c_at_stage(1):
        assert f"now in {earlier}" in sweep(*change, expect=130)
    assert contents(earlier) == before and not (out / "tiny/best.yaml").exists()
    assert "now in" not in sweep(*change) + sweep(*change)
    assert [path.name for path in earlier.parent.iterdir()] == ["1"]
    mocl(capsys, "gc", out, "--delete")
    assert stages.items() <= contents(out / "stages").items()
    assert "config tuned" in mocl(capsys, "export", earlier, tmp_path / "model")
    assert f"{earlier}/report.html" in mocl(capsys, "report", earlier)

    assert "earlier/2" in sweep() and summary(out / "tiny")["stages_trained"] == 0
    assert predictions(out / "tiny") == predictions(earlier)
    shutil.rmtree(out / "tiny/earlier/2")
    mocl(capsys, "gc", out, "--delete")
    assert contents(out / "stages") == stages


def test_changed_rows_under_the_same_file_name_are_a_changed_sweep(file, out, tmp_path):
    moved = shutil.copytree(file.parent, tmp_path / "moved", ignore=shutil.ignore_patterns("out"))
    run_sweep(moved / file.name, ["description=new", "workers.retries=0"], out=out, workers=0)
    assert not (out / "tiny/earlier").exists()
    (moved / "moods_test.csv").write_text((moved / "moods_test.csv").read_text() + "sad sad film,bad\n")
    run_sweep(moved / file.name, out=out, workers=0)
    assert predictions(out / "tiny/earlier/1") == predictions(file.parent / "out/tiny")


def test_tables_in_memory_are_the_sweep_of_their_files_until_a_row_changes(file, out):
    fields = yaml.safe_load(file.read_text())
    for task in fields["tasks"].values():
        task["train"] = pd.read_csv(file.parent / task["train"])
        task["test"] = pyarrow.csv.read_csv(file.parent / task["test"])
    run_sweep(fields, {"name": "tables"}, out=out, workers=0)
    assert summary(out / "tables")["stages_trained"] == 0
    assert predictions(out / "tables") == predictions(out / "tiny")
    fields["tasks"]["moods"]["train"]["text"] += " film"
    run_sweep(fields, {"name": "tables"}, out=out, workers=0)
    assert summary(out / "tables")["stages_trained"] > 0
    assert predictions(out / "tables/earlier/1") == predictions(out / "tiny")


def test_repeating_a_sweep_of_the_first_release_sets_nothing_aside(tmp_path):
    with tarfile.open(ROOT / "tests/releases/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run_sweep(tmp_path / "bert_lora.yaml", out=tmp_path / "out", workers=0)
    assert not (tmp_path / "out/bert_lora/earlier").exists()


def test_a_repeat_that_is_stopped_or_fails_leaves_the_finished_results(sweep, out, monkeypatch):
    before = contents(out / "tiny")
    shutil.rmtree(out / "stages")
    with ctrl_c_at_stage(1):
        sweep(expect=130)

    def diverge(*_):
        raise DivergedError("training diverged")

    monkeypatch.setattr(Store, "put", diverge)
    assert "keeps the results" in sweep(expect=1)
    assert contents(out / "tiny") == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "sweep.json").unlink(),
        lambda folder: (folder / "sweep.json").write_text("{"),
        lambda folder: [shutil.rmtree(folder / "tables"), *map(type(folder).unlink, folder.glob("[!d]*"))],
    ],
)
def test_gc_refuses_when_it_cannot_tell_what_a_sweep_uses(out, capsys, damage):
    stages = contents(out / "stages")
    damage(out / "tiny")
    assert "sweep.json" in mocl(capsys, "gc", out, "--delete", expect=2)
    assert contents(out / "stages") == stages


def test_gc_and_export_find_a_sweep_that_was_moved_into_a_subfolder(out, capsys, tmp_path):
    (out / "2024/paper").mkdir(parents=True)
    moved = (out / "tiny").rename(out / "2024/paper/tiny")
    assert "0 unused" in mocl(capsys, "gc", out, "--delete")
    mocl(capsys, "export", moved, tmp_path / "model")
    assert "no store here" in mocl(capsys, "gc", moved, expect=2)
    shutil.rmtree(out / "stages")
    assert "no stages/ beside or above" in mocl(capsys, "export", moved, tmp_path / "other", expect=2)


def test_export_takes_the_copy_that_the_sweep_used_when_an_older_one_turns_up(
    out, capsys, tmp_path, monkeypatch
):
    used = rows(out / "tiny", "runs", config="tuned")[0]
    store = Store(Folder.at(tmp_path / "elsewhere"))
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: 0)
        store.put(used["stage"], "weights.safetensors", b"a rival's", {})
    shutil.copytree(tmp_path / "elsewhere", out / "stages", dirs_exist_ok=True)
    mocl(capsys, "export", out / "tiny", tmp_path / "model")
    _, file = Store(Folder.at(out / "stages")).load(used["stage"], with_checksum=used["checksum"])
    exported = safetensors.numpy.load_file(tmp_path / "model" / "task-1.safetensors")
    assert all((exported[name] == tensor).all() for name, tensor in safetensors.numpy.load(file).items())


def test_deleted_stages_do_not_count_as_reused(sweep, out):
    sweep()
    assert summary(out / "tiny")["stages_reused"] == len(rows(out / "tiny", "stages"))
    assert "stages: 0 stored" not in sweep("--dry-run")
    shutil.rmtree(out / "stages")
    assert "stages: 0 stored" in sweep("--dry-run")
    sweep()
    assert summary(out / "tiny")["stages_reused"] == 0 < summary(out / "tiny")["stages_trained"]


def test_the_manifests_file_repeats_the_sweep_from_anywhere(out, tmp_path):
    before, manifest = predictions(out / "tiny"), read_manifest(Folder.at(out / "tiny"))
    (tmp_path / "again.yaml").write_text(yaml.safe_dump(manifest.sweep_file(), sort_keys=False))
    run_sweep(tmp_path / "again.yaml", out=out, workers=0)
    assert summary(out / "tiny")["stages_trained"] == 0 and predictions(out / "tiny") == before
    assert not (out / "tiny/earlier").exists()
    manifest.backbone["revision"] = "abc123"
    assert manifest.sweep_file()["backbone"]["revision"] == "abc123"


def test_the_manifest_has_the_command_and_the_wall_time_of_all_the_work(sweep, file, out):
    def manifest():
        return json.loads((out / "other/sweep.json").read_text())

    arguments = ["name=other", "seeds=[2]", "--no-search"]
    with ctrl_c_at_stage(2):
        sweep(*arguments, expect=130)
    first = manifest()["seconds"]
    sweep(*arguments)
    finished = manifest()
    assert first < finished["seconds"] <= first + summary(out / "other")["seconds"]
    assert (
        finished["command"]
        == f"mocl-dist sweep {file} --out {out} --workers 0 name=other 'seeds=[2]' --no-search"
    )
    assert finished["tasks"]["moods"]["commonest_score"] == 0.5
    sweep(*arguments)
    assert manifest() == finished


def test_old_tables_gain_todays_columns_and_keep_their_own(out, monkeypatch):
    path = out / "tiny/tables/stages.parquet"
    stages = pq.read_table(path)
    pq.write_table(stages.drop(["engine"]).append_column("temperature", stages["lr"]), path)
    monkeypatch.setitem(SCHEMAS, "later", pa.schema({"value": pa.float64()}))
    tables = load_results(out / "tiny")
    assert tables["stages"].column_names == [*stages.column_names, "temperature"]
    assert tables["stages"]["engine"].null_count == len(stages)
    assert tables["later"] == SCHEMAS["later"].empty_table()
