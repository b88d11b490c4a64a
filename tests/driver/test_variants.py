"""Sweeps with `variants`, in this process."""

import json
import shutil
import weakref

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from mocl_dist import Learner, WorkError, load_results, run_sweep
from mocl_dist.driver.maintenance.garbage import unused_entries
from mocl_dist.driver.output.writer import SweepWriter
from mocl_dist.driver.steps.preparing import prepare_variants, sharing_workers
from mocl_dist.results import influence, statistics
from mocl_dist.results.comparisons import comparisons_table
from mocl_dist.results.files import read_manifest
from mocl_dist.results.variants import read_variants, sweep_file_of, variant_folder
from mocl_dist.spec import load_variants, yaml_text
from mocl_dist.store import Folder, Store
from tests.support.commands import ctrl_c_at_stage, mocl, predictions, rows, summary
from tests.support.tasks import write_sweep

NAMES = [f"model={model}, params.tasks.moods.lr={lr}" for model in ("t5", "bert") for lr in (0.05, 0.01)]
LABELS = ["good", "bad"] * 20


@pytest.fixture(scope="module")
def file(t5_folder, bert_folder, tmp_path_factory):
    variants = {
        "model": {"t5": {}, "bert": {"backbone.model": str(bert_folder)}},
        "params.tasks.moods.lr": [0.05, 0.01],
    }
    fields = {"orders": ["animals", "moods"], "routers": [], "params": {"prefix_length": 2, "epochs": 1}}
    return write_sweep(tmp_path_factory.mktemp("variants"), t5_folder, variants=variants, **fields)


@pytest.fixture(scope="module")
def finished(file):
    run_sweep(file, out=file.parent / "out", workers=0)
    return file.parent / "out"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def counts(folder):
    return summary(folder)["stages_trained"], summary(folder)["stages_reused"]


def test_each_variant_equals_the_sweep_run_alone_and_shared_stages_train_once(
    file, finished, bert_folder, tmp_path
):
    folder = finished / "tiny"
    assert counts(folder) == (6, 0)
    assert [row["variant"] for row in summary(folder)["scores"]] == NAMES
    for name in ("scores", "predictions", "runs", "stages", "epochs"):
        assert pc.unique(load_results(folder)[name]["variant"]).to_pylist() == NAMES
    assert len({(row["variant"], row["other_variant"]) for row in rows(folder, "comparisons")}) == 6
    alone = ["variants=null", f"backbone.model={bert_folder}", "params.tasks.moods.lr=0.01"]
    run_sweep(file, alone, out=tmp_path, workers=0)
    last = [row | {"variant": None} for row in predictions(folder) if row["variant"] == NAMES[-1]]
    assert last == predictions(tmp_path / "tiny")
    assert [path.parent for path in folder.rglob("report.html")] == [folder]
    assert not unused_entries(Folder.at(finished))


def test_the_cost_of_shared_stages_and_scores_counts_once(finished):
    store, whole = Store(Folder.at(finished / "stages")), read_manifest(Folder.at(finished / "tiny"))
    facts = {key: store.find(key).facts for key in store.usage()}
    for cost, mark in [(whole.cost.training, "epochs"), (whole.cost.scoring, "scores")]:
        assert cost == pytest.approx(sum(each["seconds"] for each in facts.values() if mark in each))
    shared = {row["stage"] for row in rows(finished / "tiny", "runs", task="animals")}
    assert whole.cost.saved_by_sharing == pytest.approx(sum(facts[key]["seconds"] for key in shared))


def test_a_variants_results_appear_as_it_ends_and_are_joined_into_files_once(file, out, monkeypatch, capsys):
    folder, finish, seen = out / "again", SweepWriter.finish, []

    def watched_finish(writer, *rest):
        finish(writer, *rest)
        assert not (folder / "tables").exists() and (writer.folder.local_path / "summary.json").exists()
        seen.append(load_results(folder))
        assert f"in the tables: {2 * len(seen)} stages" in mocl(capsys, "status", folder)

    monkeypatch.setattr(SweepWriter, "finish", watched_finish)
    run_sweep(file, ["name=again"], out=out, workers=0)
    variants = [pc.unique(each["predictions"]["variant"]).to_pylist() for each in seen]
    assert variants == [NAMES[:count] for count in (1, 2, 3, 4)]
    assert all(pq.read_table(folder / f"tables/{name}.parquet") == table for name, table in seen[-1].items())


def test_comparing_variants_holds_the_predictions_of_one_at_a_time(finished, monkeypatch):
    unpacked = []

    def by_score(table, *keys):
        parts = Parts(influence.by_score(table, *keys))
        unpacked.append(weakref.ref(parts))
        return parts

    class Parts(dict):
        """Unlike a dict, it can be weakly referenced."""

    monkeypatch.setattr(statistics, "by_score", by_score)
    variants = read_variants(Folder.at(finished / "tiny"))
    assert comparisons_table(variants) == load_results(finished / "tiny")["comparisons"]
    assert len(unpacked) == 4 and [each() is None for each in unpacked] == [True, True, False, False]


def test_variants_share_workers_and_rows_unless_they_need_others(file):
    def prepared(*axes):
        return prepare_variants(load_variants(file, axes, None), search=True)

    def groups(variants):
        return sharing_workers([each.in_this_process() for each in variants])

    variants = prepared("variants.data.train_per_class=[4, 8]")
    assert groups(variants) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert len({id(each.tasks["moods"]) for each in variants}) == 4
    assert groups(prepared("search={trials: 2, seconds: 60}")) == [[0], [1], [2], [3]]


def test_variants_on_one_runner_keep_their_own_rows(bert_folder, tmp_path):
    """Their rows have equal digests, and their classes are numbered differently."""
    file = write_sweep(tmp_path, bert_folder, orders=[["moods"]], routers=[], data={})
    orders = [{each: each for each in order} for order in (["good", "bad"], ["bad", "good"])]
    own = {"train": "moods.csv", "validation": "moods_test.csv", "test": "moods_test.csv"}
    variants = {f"v{n}": {"tasks.moods": own | {"labels": each}} for n, each in enumerate(orders)}
    overrides = {"variants": {"labels": variants}, "data.overlap": "keep"}
    scores = run_sweep(file, overrides, data_dir=tmp_path, out=tmp_path, workers=0)["scores"]
    assert len(scores) == 2 and min(scores["value"].to_pylist()) >= 0.8


def test_variants_with_tables_in_memory_of_one_size_keep_their_own(file):
    tables = {
        word: {"tasks.moods.train": pa.table({"text": [f"{word} {n}" for n in range(40)], "label": LABELS})}
        for word in ("film", "music")
    }
    fields = {
        "extends": str(file),
        "variants": {"model": None, "params.tasks.moods.lr": None, "rows": tables},
    }
    one, other = prepare_variants(load_variants(fields, (), None), search=False)
    assert one.plan.tasks["moods"].train != other.plan.tasks["moods"].train


def test_dry_run_and_check_count_shared_stages_once(file, tmp_path, capsys):
    for command in (["sweep", "--dry-run"], ["check"]):
        said = mocl(capsys, *command, file, "--out", tmp_path, "--workers", 0)
        assert "in all, 4 variants: 0 stages stored, 6 to train" in said
    assert said.count("speed on") == 2 and "in all, time: " in said


def test_an_interrupted_sweep_shows_what_it_has_and_resumes(file, finished, tmp_path, capsys):
    folder = tmp_path / "tiny"
    with ctrl_c_at_stage(5), pytest.raises(KeyboardInterrupt):
        run_sweep(file, out=tmp_path, workers=0)
    assert (summary(folder)["state"], counts(folder)) == ("interrupted", (4, 0))
    assert [row["variant"] for row in rows(folder, "runs", task="animals")] == NAMES[:3]
    assert "interrupted" in mocl(capsys, "status", folder)
    mocl(capsys, "report", folder)
    assert not unused_entries(Folder.at(tmp_path))
    run_sweep(file, out=tmp_path, workers=0)
    assert counts(folder) == (2, 4) and not (folder / "earlier").exists()
    assert rows(folder, "predictions") == rows(finished / "tiny", "predictions")


@pytest.mark.parametrize("lost", ["sweep.json", "tables/scores.parquet"])
def test_repeating_an_unfinished_sweep_rebuilds_a_variants_damaged_file(file, finished, out, lost):
    manifest = out / "tiny" / "sweep.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"state": "running"}))
    variant_folder(Folder.at(out / "tiny"), NAMES[2]).write(lost, b"")
    run_sweep(file, out=out, workers=0)
    assert counts(out / "tiny") == (0, 6) and rows(out / "tiny", "scores") == rows(
        finished / "tiny", "scores"
    )


def test_changed_variants_set_the_whole_aside_and_gc_keeps_it(file, finished, out, tmp_path, capsys):
    run_sweep(file, ["variants.params.tasks.moods.lr=[0.05]"], out=out, workers=0)
    earlier = out / "tiny" / "earlier" / "1"
    assert counts(out / "tiny") == (0, 4) and len(list((out / "tiny" / "variants").iterdir())) == 2
    assert rows(earlier, "predictions") == rows(finished / "tiny", "predictions")
    assert not unused_entries(Folder.at(out))
    assert NAMES[3] in mocl(capsys, "export", earlier, tmp_path / "model", "--variant", NAMES[3])
    shutil.rmtree(earlier)
    assert len([key for key in unused_entries(Folder.at(out)) if "/" not in key]) == 2


def test_export_picks_a_variant_by_parts_of_its_name(finished, tmp_path, capsys):
    folder = finished / "tiny"
    assert NAMES[0] in mocl(capsys, "export", folder, tmp_path / "first")
    assert NAMES[2] in mocl(capsys, "export", folder, tmp_path / "bert", "--variant", "model=bert")
    assert json.loads((tmp_path / "bert" / "model.json").read_text())["backbone"]["family"] == "encoder"
    assert Learner.load(tmp_path / "bert").predict(["the cat"], task="animals")
    assert 'no "model=gpt"' in mocl(
        capsys, "export", folder, tmp_path / "x", "--variant", "model=gpt", expect=2
    )


def test_the_reports_file_repeats_every_variant(finished, out):
    fields = sweep_file_of([each.manifest for each in read_variants(Folder.at(out / "tiny"))])
    (out / "again.yaml").write_text(yaml_text.dump(fields))
    run_sweep(out / "again.yaml", out=out, workers=0)
    assert counts(out / "tiny") == (0, 6) and not (out / "tiny" / "earlier").exists()


def test_a_variant_that_fails_does_not_stop_the_next(file, out):
    with pytest.raises(WorkError, match=r"moods.lr=1e38: moods: training diverged"):
        run_sweep(
            file,
            ["variants.model.t5=null", "variants.params.tasks.moods.lr=[1e38, 0.01]"],
            out=out,
            workers=0,
        )
    assert [row["variant"] for row in rows(out / "tiny", "runs", task="moods")] == NAMES[3:]
    assert summary(out / "tiny")["state"] == "failed"


def test_a_failed_search_without_given_runs_stops_no_other_variant_and_its_trials_count(file, out):
    axes = ["variants.model.t5=null", "variants.params.tasks.moods.lr=[1e38, 0.01]"]
    with pytest.raises(WorkError, match=r'moods\.lr=1e38: .*no trial of "mocl moods" finished'):
        run_sweep(file, [*axes, "search={trials: 1, given_runs: false}"], out=out, workers=0)
    assert [row["variant"] for row in rows(out / "tiny", "runs", task="moods")] == NAMES[3:]
    assert counts(out / "tiny") == (2, 2)  # the trials' stages are new, and the winners' were stored


def test_variants_may_search_a_range_and_each_logs_its_tuned_score(file, out, capsys):
    axes = ["variants.model.t5=null", "variants.params.tasks.moods.lr=[0.05]"]
    search = "search={trials: 1, space: {lr: {low: 0.01, high: 0.1}}}"
    said = mocl(capsys, "sweep", file, *axes, search, "--out", out, "--workers", 0)
    (tuned,) = (row["mean"] for row in summary(out / "tiny")["scores"] if row["config"] == "tuned")
    assert f"{NAMES[2]}: test scores: mocl {100 * tuned:.1f}" in said
    assert [row["variant"] for row in rows(out / "tiny", "trials", winner=True)] == [NAMES[2]] * 2


def test_no_name_leads_out_of_the_variants_folder_or_into_anothers(tmp_path):
    names = ["../..", "..", "a=/x", "a=-x", "A=-x", "温度=1", "湿度=1", "x" * 999]
    folders = [variant_folder(Folder.at(tmp_path), name).parts[1].casefold() for name in names]
    assert len(set(folders)) == len(names) and all("/" not in each and 6 < len(each) < 99 for each in folders)
