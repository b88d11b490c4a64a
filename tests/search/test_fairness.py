"""What a search does when the file says no more than how many trials it may have."""

import html
from collections import Counter

import pytest

from mocl_dist import run_sweep
from mocl_dist.driver.output.provenance import best_file, first_manifest
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.spec import load_sweep
from tests.support.commands import mocl, rows
from tests.support.tasks import write_sweep

METHODS = ["mocl", "epi", "per_task", "ewc"]


@pytest.fixture(scope="module")
def file(bert_folder, tmp_path_factory):
    fields = {"methods": METHODS, "orders": ["animals", "moods"], "routers": ["gaussian"]}
    folder = tmp_path_factory.mktemp("fair")
    return write_sweep(folder, bert_folder, params={"epochs": 1}, search={"trials": 3}, **fields)


@pytest.fixture(scope="module")
def folder(file):
    run_sweep(file, out=file.parent, workers=0)
    return file.parent / "tiny"


def test_every_method_has_as_many_trials_and_twins_share_theirs(folder):
    counts = Counter((row["method"], row["task"]) for row in rows(folder, "trials"))
    assert counts == {(method, task): 3 for method in ("mocl", "epi", "ewc") for task in ("animals", "moods")}
    epi, per_task = (
        [row["stage"] for row in rows(folder, "runs", method=method, config="tuned")]
        for method in ("epi", "per_task")
    )
    assert epi == per_task != []


def test_each_method_runs_with_its_own_winners(folder):
    stages = {row["stage"]: row for row in rows(folder, "stages")}
    for winner in rows(folder, "trials", winner=True):
        (run,) = rows(folder, "runs", method=winner["method"], task=winner["task"], config="tuned")
        for name in ("lr", "prefix_length", "ewc_strength"):
            assert stages[run["stage"]][name] == winner[name]


def test_a_methods_own_parameter_is_searched_and_judged_on_all_tasks(folder):
    trials = rows(folder, "trials", method="ewc", task="moods")
    assert len({row["ewc_strength"] for row in trials}) == 3
    assert any(row["value"] != row["task_value"] for row in trials)
    assert all(row["value"] == row["task_value"] for row in rows(folder, "trials", method="mocl"))


def test_the_report_says_that_they_were_tuned_alike_and_what_was_read(folder):
    text = html.unescape((folder / "report.html").read_text())
    assert "The 4 methods were tuned alike: each had 3 stream trials for each task." in text
    assert "epi and per_task train the same stages, so they share one search." in text
    assert "The search for ewc read earlier tasks' validation rows" in text
    assert "Tuning was unequal" not in text


def test_the_given_runs_can_be_left_out_and_added_later(t5_folder, tmp_path, capsys):
    search = {"trials": 2, "given_runs": False}
    fields = {"methods": ["sequential", "no_module"], "orders": ["animals", "moods"], "params": {"epochs": 1}}
    file, folder = write_sweep(tmp_path, t5_folder, search=search, **fields), tmp_path / "tiny"
    command = "sweep", file, "--out", tmp_path, "--workers", 0
    assert "final runs: 1 tuned\n" in mocl(capsys, *command, "--dry-run")
    printed, tuned = mocl(capsys, *command), rows(folder, "scores", config="tuned")
    runs = {(row["method"], row["config"]) for row in rows(folder, "scores")}
    assert runs == {("sequential", "tuned"), ("no_module", "given")}
    assert len(rows(folder, "comparisons")) == 1
    page = (folder / "report.html").read_text()
    assert "What tuning changed" not in page and "0 of 1" not in printed
    assert "no_module" in mocl(capsys, "report", folder, "--table", "main", "--format", "csv")

    trials = rows(folder, "trials")
    mocl(capsys, *command, "search.given_runs=true")
    assert [row["value"] for row in rows(folder, "trials")] == [row["value"] for row in trials]
    assert rows(folder, "scores", config="tuned") == tuned
    assert rows(folder, "scores", method="sequential", config="given")
    assert "What tuning changed" in (folder / "report.html").read_text()


def test_a_dry_run_shows_each_methods_space_and_cost(file, tmp_path, capsys):
    text = mocl(capsys, "sweep", file, "--out", tmp_path, "--workers", 0, "--dry-run")
    for methods in ("mocl", "epi and per_task", "ewc"):
        assert f"stream on {methods}, 3 trials for each task; 0 already finished, up to 6 stages" in text
    assert text.count("lr from 0.001 to 0.3; prefix_length of 10, 20, 50") == 3
    assert text.count("ewc_strength from 1 to 100000") == text.count("warm_start of false, true") == 1


def test_methods_share_a_search_only_while_their_stages_and_spaces_agree(file):
    def tuners(*overrides):
        return prepare(load_sweep(file, overrides), search=True).plan.tuners()

    assert tuners("orders=[moods]", "methods=[mocl, sequential, per_task]") == ["mocl"]
    assert tuners("params.methods.epi.moods.lr=0.01") == METHODS
    assert tuners("search.default_ranges=true", "search.space.methods.epi.moods.epochs=[1, 2]") == METHODS


def test_what_only_another_order_reads_gets_the_nearest_tasks_winner(file):
    orders = "orders=[[animals, moods, colours], [moods, animals, colours]]"
    plan = prepare(load_sweep(file, ["methods=ewc", orders]), search=True).plan
    won = {"animals": {"prefix_length": 50}, "moods": {"ewc_strength": 7.0}, "colours": {"ewc_strength": 9.0}}
    winners = {task: each.model_copy(update=won[task]) for task, each in plan.given("ewc").items()}
    for run in plan.runs("ewc", "tuned", plan.with_winners("ewc", winners)):
        assert [spec.config.method_params.get("ewc_strength") for spec in run.chain.specs] == [None, 7, 9]
        assert {spec.config.size for spec in run.chain.specs} == {50}


def test_the_best_file_keeps_a_winner_that_leaves_a_parameter_unset(file):
    overrides = ["methods=[mocl, per_task]", "params.module=lora", "search.space.alpha=[64, 512]"]
    prepared = prepare(load_sweep(file, overrides), search=True)
    winners = {method: prepared.plan.given(method) for method in ("mocl", "per_task")}
    winners["mocl"]["moods"] = winners["mocl"]["moods"].model_copy(update={"alpha": 512.0})
    best = load_sweep(best_file(first_manifest(prepared, "cpu", 0), winners)).params
    assert [best.of("moods", method).in_effect()["alpha"] for method in winners] == [512, None]
