"""Real Optuna studies and journals, with a known function in place of training."""

import math
from itertools import product

import pytest

from benchmarks.simulation import simulated_facts
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.errors import DivergedError
from mocl_dist.learning.config import Epoch
from mocl_dist.runs.jobs import Stage
from mocl_dist.search.campaign import Campaign
from mocl_dist.search.journal import Journal
from mocl_dist.search.study import Study
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder, Record
from tests.support.tasks import write_sweep, write_task

BEST_RATES = {"animals": 0.1, "colours": 0.003, "moods": 0.02}
SEARCH = {"trials": 12, "space": {"lr": {"low": 1e-3, "high": 0.3, "log": True}, "prefix_length": [2, 4]}}


@pytest.fixture(scope="module")
def file(t5_folder, tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("search"), t5_folder, search=SEARCH)


@pytest.fixture
def open_campaign(file, tmp_path_factory):
    out = Folder.at(tmp_path_factory.mktemp("out"))

    def open_campaign(*overrides, folder=out, workers=1):
        plan = prepare(load_sweep(file, ["params.epochs=6", *overrides]), search=True).plan
        journal = Journal(folder)
        return Campaign(journal, plan, plan.spec.search, plan.spec.methods[0], workers)

    return open_campaign


def quality(config):
    return 1 / (1 + math.log10(config.lr / BEST_RATES[config.task.name]) ** 2) - 0.01 * config.size


def end(campaign, attempt):
    trial = attempt.study.cluster_trial(attempt.params)
    for (seed, chain), index in product(enumerate(trial.chains), trial.judged):
        spec = chain.specs[index]
        if spec.config.lr > 1:
            trial.error = DivergedError("diverged")
            break
        epochs = [Epoch(1.0, quality(spec.config) * n / 6, 1.0, n == 6) for n in range(1, 7)]
        trial.epochs[seed][index], trial.keys[seed][index] = epochs, "key"
        facts = simulated_facts(spec.config, epochs, quality(spec.config))
        trial.stages[seed][index] = Stage(spec, Record("key", "", "", "", facts.stored()))
    trial.done = True
    campaign.conclude(attempt, trial)


def search(campaign, trials=10_000):
    """Returns how many trials it ran."""
    for count in range(trials):
        attempt = campaign.ask()
        if attempt is None:
            return count
        end(campaign, attempt)
    return trials


def history(campaign):
    return [
        (each.number, each.state, each.value, each.params)
        for study in campaign.studies
        for each in study.results()
    ]


def test_stream_tunes_each_task_on_the_earlier_winners(open_campaign):
    campaign = open_campaign()
    assert search(campaign) == 36
    for task, rate in BEST_RATES.items():
        assert 1 / 2.5 < campaign.winners[task].lr / rate < 2.5
    assert campaign.studies[2].params["colours"] == campaign.winners["colours"]
    assert [study.label for study in campaign.studies] == ["mocl animals", "mocl colours", "mocl moods"]
    assert max(campaign.studies[0].importances, key=lambda row: row["importance"])["parameter"] == "lr"


@pytest.mark.parametrize("strategy", ["stream", "joint"])
def test_pruned_trials_are_recorded_as_such_with_less_work_and_never_win(open_campaign, strategy):
    campaign = open_campaign(f"search.strategy={strategy}")
    search(campaign)
    results = campaign.studies[0].results()
    whole = sum(len(stage.epochs) for stage in results[0].stages)
    pruned = [each for each in results if each.state == "pruned"]
    assert pruned and results[0].state == "complete"
    assert all(sum(len(stage.epochs) for stage in each.stages) < whole and not each.winner for each in pruned)
    assert [each.value for each in results if each.winner] == [
        max(e.value for e in results if e.state == "complete")
    ]
    unpruned = open_campaign(f"search.strategy={strategy}", "search.prune=false")
    search(unpruned)
    assert {state for _, state, *_ in history(unpruned)} == {"complete"}


def test_the_first_trial_is_the_files_own_even_outside_the_space(open_campaign):
    campaign = open_campaign(
        "params.lr=0.1", "params.prefix_length=1", "search.space.lr={low: 1e-3, high: 1e-2}"
    )
    search(campaign, 12)
    first, *others = campaign.studies[0].results()
    assert (first.params["animals"]["lr"], first.params["animals"]["prefix_length"], first.winner) == (
        0.1,
        1,
        True,
    )
    assert all(each.params["animals"]["lr"] <= 0.01 for each in others)


@pytest.mark.parametrize("strategy", ["stream", "joint"])
def test_a_search_that_is_cut_off_again_and_again_equals_an_undisturbed_one(
    open_campaign, tmp_path, strategy
):
    calm = open_campaign(f"search.strategy={strategy}", folder=Folder.at(tmp_path))
    ran = 0
    while not (rough := open_campaign(f"search.strategy={strategy}")).winners:
        ran += search(rough, 5)
        rough.ask()  # and dies with it under way
    assert (ran, history(rough)) == (search(calm), history(calm))


def test_a_trial_left_running_in_the_journal_keeps_its_number_and_parameters(open_campaign):
    dead = open_campaign("search.concurrency=2")
    first, second = dead.ask(), dead.ask()
    assert dead.ask() is None
    end(dead, first)
    adopted = open_campaign().ask()
    assert (adopted.trial.number, adopted.params) == (1, second.params)


def test_raising_trials_extends_a_study_and_lowering_it_hides_the_rest(open_campaign):
    settings = ("search.strategy=joint", "search.sampler=random")
    search(short := open_campaign(*settings, "search.trials=5"))
    assert search(longer := open_campaign(*settings, "search.trials=8")) == 3
    assert history(longer)[:5] == history(short) == history(open_campaign(*settings, "search.trials=5"))
    assert len({str(params) for *_, params in history(longer)}) == 8


def test_an_edited_file_starts_new_studies_only_where_it_must(open_campaign, tmp_path):
    search(open_campaign())
    assert search(open_campaign("seeds=[7]", "engine=deepspeed")) == 0
    assert search(open_campaign(f"tasks.moods.test={write_task(tmp_path / 'test.csv', 'moods', 9, 9)}")) == 0
    assert search(open_campaign("search.space.tasks.moods.prefix_length=[3, 5]")) == 12
    assert search(open_campaign("search.validation_per_class=2")) == 36


@pytest.mark.parametrize(("given", "trials"), [(4, 6), (9, 7)])
def test_a_grid_tries_every_point_once(open_campaign, given, trials):
    campaign = open_campaign(
        "search.sampler=grid", "search.space.lr=[0.01, 0.05, 0.1]", f"params.prefix_length={given}"
    )
    assert search(campaign) == 3 * trials
    points = [
        (each.params["animals"]["lr"], each.params["animals"]["prefix_length"])
        for each in campaign.studies[0].results()
    ]
    assert set(points) == {*product([0.01, 0.05, 0.1], [2, 4]), (0.05, given)} and len(points) == trials


def test_any_parameter_can_be_searched_and_differ_by_task(open_campaign):
    space = "search.space.tasks.moods={batch_size: {low: 2, high: 6}, prune_threshold: [0.1, 0.2]}"
    search(campaign := open_campaign(space, "search.strategy=joint", "search.seeds=[5, 6]"))
    tried = [each.params for each in campaign.studies[0].results()[1:]]
    assert {each["animals"]["batch_size"] for each in tried} == {8}
    assert len(sizes := {each["moods"]["batch_size"] for each in tried}) > 1 and sizes <= {2, 3, 4, 5, 6}
    assert {each["moods"]["prune_threshold"] for each in tried} == {0.1, 0.2}


def test_what_a_tasks_training_does_not_read_is_not_searched(open_campaign):
    space = "search.space.prune_threshold=[0.1, 0.2]"
    assert list(open_campaign(space).open[0].axes) == ["lr", "prefix_length"]
    search(
        campaign := open_campaign(space, "methods=sequential", "search.trials=4", "search.objective=new_task")
    )
    assert [list(study.axes) for study in campaign.studies] == [["lr", "prefix_length"], ["lr"], ["lr"]]
    lengths = {each.params["moods"]["prefix_length"] for each in campaign.studies[2].results()}
    assert lengths == {campaign.winners["animals"].prefix_length}


@pytest.mark.parametrize("lr", ["1e-38", "1", "2", "1e38"])
def test_the_given_value_does_not_decide_what_is_searched(open_campaign, lr):
    assert list(open_campaign(f"params.lr={lr}").open[0].axes) == ["lr", "prefix_length"]


def test_a_diverged_trial_fails_and_the_search_goes_on(open_campaign):
    search(campaign := open_campaign("params.lr=5"))
    first = campaign.studies[0].results()[0]
    assert (first.state, first.value, first.cause, first.winner) == ("failed", None, "diverged", False)
    assert campaign.winners["animals"].lr < 1
    search(hopeless := open_campaign("params.lr=5", "search.space.lr=[7, 9]"))
    assert hopeless.winners is None and "all of them diverged" in hopeless.failure


def test_no_trial_but_the_first_starts_after_the_time_limit_even_on_a_repeat(open_campaign):
    assert search(campaign := open_campaign("search.seconds=1e-9")) == 3
    assert campaign.winners and search(open_campaign("search.seconds=1e-9")) == 0


def test_independent_studies_run_side_by_side_to_the_same_trials(open_campaign, tmp_path):
    settings = ("methods=per_task", "search.trials=4")
    wide = open_campaign(*settings, workers=3)
    while attempts := list(iter(wide.ask, None)):
        assert [attempt.study.tasks for attempt in attempts] == [["animals"], ["colours"], ["moods"]]
        for attempt in reversed(attempts):
            end(wide, attempt)
    search(narrow := open_campaign(*settings, folder=Folder.at(tmp_path)))
    assert (history(wide), wide.winners) == (history(narrow), narrow.winners)
    assert len({params.lr for params in wide.winners.values()}) == 3


def test_an_independent_studys_name_does_not_depend_on_earlier_winners(open_campaign):
    """The first release opened each only once those were known."""
    search(campaign := open_campaign("methods=per_task", "search.trials=4"))
    for study in campaign.studies:
        order = study.order
        params = study.params | {task: campaign.winners[task] for task in order[:-1]}
        later = Study(campaign.journal, campaign.plan, campaign.search, "per_task", order, params)
        assert (later.name, later.trials_left) == (study.name, 0)


def test_tpe_never_starts_all_its_trials_at_once(open_campaign):
    assert open_campaign(workers=32).concurrency == 3
    assert open_campaign("search.sampler=random", workers=32).concurrency == 12
