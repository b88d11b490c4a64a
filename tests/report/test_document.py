import pytest
import yaml

from mocl_dist.registry import Range, Registry
from mocl_dist.report.budgets import budgets_table
from mocl_dist.report.cautions import unfinished
from mocl_dist.report.model import Listing
from mocl_dist.report.record import provenance
from mocl_dist.report.tuning import edge, sentences
from mocl_dist.results.files import read_manifest
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.runs.configs import traits_of
from mocl_dist.store import Folder
from tests.report.sweeps import (
    TRAITS,
    answered,
    blocks,
    cells,
    drawn,
    first,
    full_sweep,
    manifest_of,
    score_rows,
    simulate,
    tables_of,
    with_facts,
)

PUBLISHED = {
    "source": "A paper",
    "preset": "demo",
    "figures": [{"method": "mocl", "average": 75.9, "orders": [75.6]}, {"method": "epi", "average": 56.4}],
}
RUN = {"method": "mocl", "config": "given", "order": 1}


def shown_of(tables, manifest):
    return blocks(NamedSweep(tables, manifest))


@pytest.mark.parametrize(
    ("tuned", "sentence"),
    [
        ([0.600, 0.602], "Tuning helped mocl: +10.1 ± 1.3 points on test."),
        ([0.400, 0.402], "Tuning hurt mocl: -9.9 ± 1.3 points on test."),
        ([0.5, 0.6], "Tuning moved mocl by +5.0 ± 63.5 points on test, which is within the noise."),
        ([0.6], "Tuning moved mocl by +10.0 points on test, but one seed cannot tell that from noise."),
        ([0.6, None], "Whether tuning helped mocl is not known: some runs are missing."),
    ],
)
def test_the_verdict_claims_no_more_than_the_interval_allows(tuned, sentence):
    manifest = with_facts(manifest_of("a", seeds=list(range(len(tuned))), search={}), test_rows=10**9)
    rows = []
    for seed, value in enumerate(tuned):
        rows += score_rows(manifest, [[0.5]], seed=seed)
        rows += score_rows(manifest, [[value]], config="tuned", seed=seed)
    assert list(sentences(NamedSweep(tables_of(scores=rows), manifest), manifest.spec.search)) == [sentence]


def test_tuning_that_changes_no_prediction_is_no_change():
    manifest = manifest_of("a", seeds=[0, 1], search={})
    given = answered(manifest, {"mocl": [first(200), first(220)]}).tables
    both = {
        name: [row | {"config": config} for row in given[name].to_pylist() for config in ("given", "tuned")]
        for name in ("scores", "predictions")
    }
    sweep = NamedSweep(tables_of(**both), manifest)
    assert list(sentences(sweep, manifest.spec.search)) == ["Tuning left the test score of mocl unchanged."]


@pytest.mark.parametrize(
    ("value", "dimension", "place"),
    [
        (0.0011, Range(low=1e-3, high=0.3, log=True), "at the lower edge of"),
        (0.003, Range(low=1e-3, high=0.3, log=True), None),
        (0.29, Range(low=1e-3, high=0.3), "at the upper edge of"),
        (0.5, Range(low=1e-3, high=0.3), "outside"),
        (0, Range(low=0, high=0.5), None),
        (50, [10, 50, 20], "at the upper edge of"),
        (49, [10, 49, 50], None),
        (20, [20], None),
    ],
)
def test_edges_are_judged_on_the_scale_of_the_space(value, dimension, place):
    assert edge(value, dimension) == place


def test_winners_are_listed_with_their_edges_and_an_untuned_task_is_a_gap():
    manifest = manifest_of(search={"space": {"warm_start": []}})
    trial = {"method": "mocl", "task": "a", "state": "complete"}
    given = trial | {"trial": 0, "lr": 0.05, "prefix_length": 20, "value": 0.7, "winner": False}
    best = trial | {"trial": 1, "lr": 0.01234, "prefix_length": 50, "value": 0.8, "winner": True}
    table = shown_of(tables_of(trials=[given, best]), manifest)["Best parameters for each task"]
    assert cells(table) == [["a", "0.0123", "50", "80.0", "70.0", "2"], ["b", *["missing"] * 4, "0"]]
    assert "Prefix length 50 is at the upper edge of the space for a." in table.notes
    inherited = [each | {"study": "a", "prefix_length": 50} for each in (given, best)]
    table = shown_of(tables_of(trials=inherited), manifest)["Best parameters for each task"]
    assert not any("edge" in note for note in table.notes)


@pytest.mark.parametrize(("strategy", "marks"), [("stream", ["†", "", "†"]), ("joint", ["†", "†", "†"])])
def test_only_a_stream_search_on_its_own_order_is_free_of_hindsight(strategy, marks):
    given, tuned = blocks(full_sweep("ab", strategy=strategy, methods=["mocl"]))["Task known (TIL)"].rows
    assert [cell.marks for cell in given[2:5]] == ["", "", ""]
    assert [cell.marks for cell in tuned[2:5]] == marks


def test_published_figures_are_set_against_given_runs_only():
    manifest = manifest_of("a", published=PUBLISHED, search={})
    rows = score_rows(manifest, [[0.7]]) + score_rows(manifest, [[0.9]], config="tuned")
    shown = shown_of(tables_of(scores=rows), manifest)
    assert [row[2:4] for row in cells(shown["Task known (TIL)"])] == [["70.0", "75.9"], ["90.0", ""]]
    assert cells(shown["Published figures"]) == [
        ["mocl", "known", "70.0", "75.9", "-5.9", "75.6"],
        ["epi", "gaussian", "", "56.4", "", ""],
    ]


def test_any_difference_makes_published_figures_not_comparable():
    manifest = manifest_of("a", published=PUBLISHED, facts={"differences": ["a smaller model"]})
    shown = shown_of(tables_of(scores=score_rows(manifest, [[0.7]])), manifest)
    table = shown["Published figures (not comparable)"]
    assert cells(table)[0] == ["mocl", "known", "70.0", "75.9‡", "75.6‡"]
    assert "Differs: a smaller model" in table.notes
    assert cells(shown["Task known (TIL)"])[0][3] == "75.9‡"


@pytest.mark.parametrize("revealed", [True, False])
def test_the_report_says_when_inputs_give_the_task_away(revealed):
    table = shown_of(tables_of(), manifest_of(facts={"inputs_reveal_task": revealed}))["Task unknown (CIL)"]
    assert any("give its task away" in note for note in table.notes) == revealed


def test_a_failed_run_shows_as_a_gap_with_its_cause():
    manifest = manifest_of(seeds=[0, 1], routers=[], facts={"state": "failed"})
    rows = score_rows(manifest, [[0.9], [0.8, 0.7]]) + score_rows(manifest, [[0.7]], seed=1)
    tables = tables_of(scores=rows, failures=[RUN | {"seed": 1, "task": "b", "cause": "out of memory"}])
    shown = shown_of(tables, manifest)
    assert cells(shown["Task known (TIL)"]) == [["mocl", "given", "missing", "1 of 2"]]
    assert cells(shown["Scores after each task"]) == [["a", "80.0", ""], ["b", "missing", "missing"]]
    assert cells(shown["Work that failed"]) == [["mocl", "given", "1", "1", "b", "out of memory"]]
    assert (
        unfinished([NamedSweep(tables, manifest)]) == "Part of this sweep failed. Missing: 1 of 2 final runs."
    )


def test_weights_and_routes_match_values_worked_out_by_hand():
    manifest = manifest_of(seeds=[0, 1], routers=["key"])
    # Seed 1 pruned the module of b.
    weights = [(0, "a", "a", 1), (0, "b", "a", 0.4), (0, "b", "b", 0.6), (1, "a", "a", 1), (1, "b", "a", 1)]
    routes = [(0, "a", "a", 3), (0, "a", "b", 1), (1, "a", "a", 4), (0, "b", "b", 9)]
    tables = tables_of(
        scores=score_rows(manifest, [[0.9]]),
        weights=[RUN | {"seed": s, "task": t, "module": m, "weight": w} for s, t, m, w in weights],
        routes=[
            RUN | {"router": "key", "seed": s, "task": t, "routed_task": r, "rows": n}
            for s, t, r, n in routes
        ],
    )
    shown = shown_of(tables, manifest)
    assert cells(shown["Composition weights"]) == [["a", "100.0", ""], ["b", "70.0", "30.0"]]
    assert cells(shown["Routes under key"]) == [["a", "87.5", "12.5"], ["b", "missing", "missing"]]


def test_stored_parameters_leave_out_pruned_and_overwritten_modules():
    manifest = manifest_of("abc", methods=["mocl", "sequential"])
    stages, runs, scores = [], [], []
    for method, sizes in {"mocl": [100, 0, 300], "sequential": [100, 100, 100]}.items():
        scores += score_rows(manifest, [[0.5, 0.6, 0.7]], method)
        for after, (task, size) in enumerate(zip("abc", sizes, strict=True), 1):
            stage = {"stage": method + task, "task": task, "seed": 0}
            stages.append(stage | {"parameters": size, "kept": size > 0, "prune_threshold": 0.25})
            runs.append(RUN | stage | {"method": method, "after": after})
    shown = shown_of(tables_of(stages=stages, runs=runs, scores=scores), manifest)
    assert [row[2:] for row in cells(shown["Stored modules"])] == [
        ["2", "400", "", "400", "60.0"],
        ["1", "100", "", "100", "60.0"],
    ]
    assert "Where only modules were counted" in shown["Stored modules"].notes[2]
    assert [row[1] for row in cells(shown["Modules kept"])] == ["1", "0", "1"]
    assert drawn(shown["Score against stored parameters"], "x", "y") == [(400, 60), (100, 60)]


def test_a_task_that_reads_nothing_of_the_space_is_not_missing():
    manifest = manifest_of(search={"space": {"prune_threshold": [0, 0.2]}})
    trial = {"method": "mocl", "task": "b", "trial": 0, "state": "complete", "winner": True, "value": 0.5}
    tables = tables_of(trials=[trial], runs=[RUN | {"config": "tuned", "task": "a"}])
    rows = cells(shown_of(tables, manifest)["Best parameters for each task"])
    assert rows[0] == ["a", "0.05", "20", "0", "not searched", "", ""]


@pytest.mark.parametrize("differ", [True, False])
def test_published_row_counts_are_said_to_be_the_sources(differ):
    facts = {"differences": ["a has 50 training rows, not 115,000"], "row_counts_differ": differ}
    shown = shown_of(tables_of(), manifest_of("a", published=PUBLISHED, facts=facts))
    assert ("sizes of the source files" in shown["Published figures (not comparable)"].notes[-1]) == differ


@pytest.mark.parametrize(
    ("difference", "differ"), [("a has 50 training rows, not 115,000", True), ("1 seed, not 3", False)]
)
def test_an_earlier_releases_manifest_still_says_whether_row_counts_differ(tmp_path, difference, differ):
    manifest = manifest_of("a", published=PUBLISHED, facts={"differences": [difference]})
    (tmp_path / "sweep.json").write_text(manifest.model_dump_json(exclude={"row_counts_differ"}))
    assert read_manifest(Folder.at(tmp_path)).row_counts_differ == differ


def test_the_setup_says_what_rank_scoring_is_and_how_long_the_sweep_took():
    setup = dict(cells(shown_of(tables_of(), manifest_of(facts={"seconds": 3725.2}))["Setup"]))
    assert setup["scoring"].startswith("rank: greedy decoding within the labels")
    assert setup["wall time"] == "1:02:05"


def test_cost_and_labelled_rows_are_summed():
    manifest = manifest_of()
    shown = shown_of(simulate(manifest), manifest)
    assert ["Spent in all", "2.60", "9,360"] in cells(shown["Device time"])
    assert "420 distinct labelled rows" in shown["Data"].notes[0]


def test_the_pages_file_pins_the_models_revision():
    manifest = manifest_of()
    (listing,) = (block for block in provenance([manifest]) if isinstance(block, Listing))
    assert yaml.safe_load(listing.text)["backbone"]["revision"] == manifest.backbone["revision"]


def test_tasks_with_their_own_space_or_fewer_trials_are_told_apart():
    def searched(trials_of_a, **space):
        search = {"trials": 3, "space": {"lr": [0.1, 0.2, 0.3], **space}}
        manifest = manifest_of("abc", methods=["mocl", "per_task"], search=search)
        trials = [
            {"method": method, "task": task, "trial": trial, "lr": 0.1, "state": "complete", "value": 0.5}
            for method in manifest.spec.methods
            for task, count in {"a": trials_of_a, "b": 3, "c": 3}.items()
            for trial in range(count)
        ]
        sweep = NamedSweep(tables_of(trials=trials), manifest)
        return next(sentences(sweep, sweep.spec.search)), budgets_table(sweep, sweep.spec.search).rows[0][-1]

    assert searched(3) == (
        "The 2 methods were tuned alike: each had 3 stream trials for each task.",
        "lr of 0.1, 0.2, 0.3",
    )
    assert searched(2, tasks={"a": {"lr": [0.1, 0.5]}}) == (
        "The 2 methods were tuned alike: each had up to 3 stream trials for each task.",
        "For a: lr of 0.1, 0.5. For b and c: lr of 0.1, 0.2, 0.3.",
    )


def test_a_finished_sweep_without_given_runs_has_no_missing_transfer():
    traits = TRAITS | {"no_module": traits_of(Registry(), "no_module")}
    configs = {"mocl": "tuned", "per_task": "tuned", "no_module": "given"}
    manifest = manifest_of(methods=list(configs), search={"given_runs": False}, facts={"methods": traits})
    rows = [row for run in configs.items() for row in score_rows(manifest, [[0.5], [0.5, 0.5]], *run)]
    table = blocks(NamedSweep(tables_of(scores=rows), manifest))["Transfer"]
    assert [row[2] for row in cells(table)] == ["+0.0", "", ""]
    assert not any("missing" in note for note in table.notes)
