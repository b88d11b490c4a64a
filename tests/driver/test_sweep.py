"""Whole sweeps, on the embedded Ray and in this process."""

import csv
import shutil
import sys
from itertools import product
from statistics import fmean

import optuna
import pytest
import yaml

from mocl_dist import load_results, run_sweep
from tests.support.commands import SWEEP, mocl, predictions, rows, run, summary, sweep
from tests.support.tasks import KEYWORDS, write_sweep

ROUTERS = {"mocl": {"known", "blend", "key", "gaussian"}, "epi": {"gaussian"}}


def test_every_run_is_scored_under_its_methods_routers(finished):
    methods = yaml.safe_load(finished.file.read_text())["methods"]
    for method, config, order in product(methods, ("given", "tuned"), (1, 2)):
        scores = rows(finished.folder, "scores", method=method, config=config, order=order, metric="accuracy")
        routers = ROUTERS.get(method, {"known"})
        assert {(row["router"], row["task"]) for row in scores if row["after"] == 3} == {
            *product(routers, KEYWORDS)
        }
        assert len([row for row in scores if row["after"] < 3]) == 3 * ("known" in routers)
    assert "Test scores of tiny" in finished.output and " reused, " in finished.output
    assert "\x1b" not in finished.output
    assert (finished.folder / "report.html").read_text().count("animals") > 5
    stored = [path for path in (finished.out / "stages").rglob("*") if path.is_file()]
    assert {path.suffix for path in stored} == {".json", ".safetensors", ".parquet"}


def test_scores_follow_from_predictions_and_predictions_from_the_files(finished):
    files = {
        task: list(csv.DictReader((finished.file.parent / f"{task}_test.csv").open())) for task in KEYWORDS
    }
    groups = {}
    for row in predictions(finished.folder):
        assert row["label"] == files[row["task"]][row["row"]]["label"]
        groups.setdefault(tuple(row.values())[:6], []).append(row)
    final = rows(finished.folder, "scores", after=3)
    assert len(groups) == sum(row["metric"] == "accuracy" for row in final)
    for score in final:
        group = groups[tuple(score[name] for name in ("method", "config", "order", "seed", "task", "router"))]
        right, home = (
            [row[a] == row[b] for row in group] for a, b in [("label", "prediction"), ("task", "routed_task")]
        )
        expected = {"accuracy": right, "routing": home, "strict": list(map(min, right, home))}[
            score["metric"]
        ]
        assert (score["value"], score["rows"]) == (pytest.approx(fmean(expected)), len(group))


def test_tuned_runs_use_the_best_complete_trials(finished):
    stages = {row["stage"]: row for row in rows(finished.folder, "stages")}
    best = yaml.safe_load((finished.folder / "best.yaml").read_text())["params"]["tasks"]
    for task in KEYWORDS:
        trials = rows(finished.folder, "trials", task=task)
        assert [row["trial"] for row in trials] == [0, 1, 2, 3, 4] and trials[0]["lr"] == 0.01
        winner = max((row for row in trials if row["state"] == "complete"), key=lambda row: row["value"])
        assert best[task] == {
            "lr": winner["lr"],
            "prefix_length": winner["prefix_length"],
            "warm_start": False,
        }
        used = [stages[row["stage"]] for row in rows(finished.folder, "runs", task=task, config="tuned")]
        assert {stage["lr"] for stage in used} == {winner["lr"]}
    pruned = rows(finished.folder, "trials", state="pruned")
    assert pruned and all(row["epochs"] < 6 for row in pruned)


def test_the_dashboard_opens_the_studies_under_readable_names(finished):
    from optuna_dashboard._storage_url import get_storage

    storage = get_storage(str(finished.folder / "optuna.log"))
    studies = optuna.get_all_study_summaries(storage)
    assert [study.study_name.split(" (")[0] for study in studies] == [f"mocl {task}" for task in KEYWORDS]
    assert all(study.best_trial.params.keys() == {"lr", "prefix_length"} for study in studies)


def test_a_repeat_and_best_yaml_train_nothing_and_need_no_ray(finished, out, monkeypatch):
    monkeypatch.setattr("mocl_dist.pool.connection.Connection.open", lambda _: pytest.fail("Ray was joined"))
    tables = run_sweep(finished.file, out=out, workers=1)
    assert tables["trials"].equals(load_results(finished.folder)["trials"])
    assert predictions(out / "tiny") == predictions(finished.folder)
    assert (summary(out / "tiny")["stages_trained"], summary(out / "tiny")["stages_reused"]) == (
        0,
        len(tables["stages"]),
    )
    run_sweep(out / "tiny/best.yaml", out=out, workers=1)
    assert summary(out / "tiny-best")["stages_trained"] == 0
    tuned = [row | {"config": "given"} for row in predictions(out / "tiny") if row["config"] == "tuned"]
    assert predictions(out / "tiny-best") == tuned


def test_changing_one_rate_retrains_that_stage_and_those_after_it_and_gc_finds_the_rest(
    finished, out, capsys
):
    change = [
        "methods=[mocl]",
        "orders=[[animals, colours, moods]]",
        "params.tasks.colours.lr=0.02",
        "--no-search",
    ]
    assert "0 unused" in mocl(capsys, "gc", out)
    plan = mocl(capsys, "sweep", finished.file, "--out", out, "--dry-run", *change)
    assert "stages: 1 stored, 2 to train" in plan and "time: about" in plan
    mocl(capsys, "sweep", finished.file, "--out", out, "--workers", 0, *change)
    assert (summary(out / "tiny")["stages_trained"], summary(out / "tiny")["stages_reused"]) == (2, 1)
    assert {row["config"] for row in rows(out / "tiny", "scores")} == {"given"} and not rows(
        out / "tiny", "trials"
    )

    def stored():
        return {path.parents[1].name for path in out.glob("stages/*/*/weights.safetensors")}

    assert "0 unused" in mocl(capsys, "gc", out)
    shutil.rmtree(out / "tiny/earlier")
    everything, used = stored(), {row["stage"] for row in rows(out / "tiny", "stages")}
    listed = {line.split()[0] for line in mocl(capsys, "gc", out).splitlines()}
    assert listed & everything == everything - used and stored() == everything
    mocl(capsys, "gc", out, "--delete")
    assert stored() == used
    assert "3 stored, 0 to train" in mocl(capsys, "sweep", finished.file, "--out", out, "--dry-run", *change)


def test_a_sweep_in_this_process_has_the_same_keys_and_tables_and_never_imports_ray(finished, tmp_path):
    script = "import sys, mocl_dist; mocl_dist.run_sweep(sys.argv[1], out=sys.argv[2], workers=0)"
    run([sys.executable, "-c", f"{script}; assert 'ray' not in sys.modules", finished.file, tmp_path])
    here, on_ray = load_results(tmp_path / "tiny"), load_results(finished.folder)
    for name, table in on_ray.items():
        columns = [column for column in table.column_names if column not in ("seconds", "peak_memory_bytes")]
        one, other = (sorted(map(str, each.select(columns).to_pylist())) for each in (table, here[name]))
        assert one == other, name


def test_other_test_labels_leave_the_search_unchanged(finished, tmp_path):
    """In a new store, so this also shows that one trial at a time repeats exactly."""
    swapped = []
    for task, classes in KEYWORDS.items():
        text = (finished.file.parent / f"{task}_test.csv").read_text()
        (tmp_path / f"{task}.csv").write_text(
            text.replace(f",{next(iter(classes))}\n", f",{list(classes)[1]}\n")
        )
        swapped.append(f"tasks.{task}.test={tmp_path / task}.csv")
    overrides = [*swapped, "methods=[mocl]", "orders=[[animals, colours, moods]]"]
    run_sweep(finished.file, overrides, out=tmp_path, workers=0)
    before, after = (
        load_results(folder)["trials"].drop("seconds") for folder in (finished.folder, tmp_path / "tiny")
    )
    assert after.to_pylist() == before.to_pylist()
    same_run = {"method": "mocl", "order": 1, "config": "tuned", "router": "known", "after": 3}
    assert rows(tmp_path / "tiny", "scores", **same_run) != rows(finished.folder, "scores", **same_run)


@pytest.mark.slow
def test_joint_tunes_several_methods_and_failed_work_exits_1(bert_folder, tmp_path):
    """The given rate of one task diverges: the given runs fail, and so does each first trial."""
    search = {"strategy": "joint", "trials": 3, "method": ["mocl", "per_task"], "space": {"lr": [0.01, 0.05]}}
    file = write_sweep(tmp_path, bert_folder, methods=["mocl", "per_task", "epi"], search=search)
    output = sweep(file, tmp_path, "params.tasks.colours.lr=1e38", "search.concurrency=2", expect=1)
    folder = tmp_path / "tiny"
    assert "colours: training diverged" in output and summary(folder)["state"] == "failed"
    trials = rows(folder, "trials", task="colours")
    assert {(row["method"], row["trial"]) for row in trials} == {*product(["mocl", "per_task"], range(3))}
    assert all((row["state"] == "failed") == (row["trial"] == 0) for row in trials)
    assert {(row["config"], row["mean"] is None) for row in summary(folder)["scores"]} == {
        ("given", True),
        ("tuned", False),
    }
    stages = {
        method: [row["stage"] for row in rows(folder, "runs", method=method, config="tuned")]
        for method in ("epi", "per_task")
    }
    assert stages["epi"] == stages["per_task"]
    assert "0 to train" in run([*SWEEP, folder / "best.yaml", "--out", tmp_path, "--dry-run"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["params.lrr=1"], 'params.lrr: unknown field; did you mean "lr"?'),
        (["tasks.moods.train=absent.csv"], "absent.csv"),
        (["tasks.moods.label=lable"], 'no column "lable"'),
        (["backbone.model=./absent"], "there is no folder"),
        (["backbone.precision=fp16"], "overflow"),
        (["params.module=lora"], "progprompt"),
        (["search.seeds=[0]"], "also in `seeds`"),
        (["--data-dir", "absent"], "not a folder"),
        (["--workers", "-1"], "--workers"),
        (["--out", "/tmp/ray/session/runtime_resources/working_dir_files/pkg/results"], "temporary copy"),
        (["--out", "/dev/null/results"], "--out"),
        (["workers.device=cuda", "workers.accelerator_type=None", "--dry-run"], "no node offers that"),
    ],
)
def test_bad_input_exits_2_with_its_cause_before_ray_is_joined(
    finished, tmp_path, capsys, monkeypatch, arguments, cause
):
    monkeypatch.setattr("mocl_dist.pool.connection.Connection.open", lambda _: pytest.fail("Ray was joined"))
    assert cause in mocl(capsys, "sweep", finished.file, "--out", tmp_path / "out", *arguments, expect=2)
    assert not (tmp_path / "out").exists()


def test_status_report_and_list_need_neither_ray_nor_pytorch(finished, out):
    script = """
import sys, mocl_dist
from mocl_dist import cli
assert "pyarrow" not in sys.modules
mocl_dist.load_results(sys.argv[1])
report = ["report", sys.argv[1]]
for command in (["list"], ["status", sys.argv[1]], report, [*report, "--format", "latex"]):
    cli.app(command, standalone_mode=False)
assert not {"ray", "torch", "optuna"} & set(sys.modules)
"""
    (out / "tiny/report.html").unlink()
    output = run([sys.executable, "-c", script, out / "tiny"])
    assert all(
        part in output for part in ("mtl5_t5", "demo", "tiny: finished", "15 trials", "\\begin{tabular}")
    )
    assert (out / "tiny/report.html").read_text() == (finished.folder / "report.html").read_text()


def test_results_in_a_newer_format_are_refused(out, capsys):
    manifest = out / "tiny/sweep.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2'))
    assert "upgrade mocl_dist" in mocl(capsys, "report", out / "tiny", expect=2)
    assert "upgrade mocl_dist" in mocl(capsys, "gc", out, "--delete", expect=2)
