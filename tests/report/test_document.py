import pytest

from mocl_dist.report.document import sections, warning
from mocl_dist.report.model import Chart, Table
from mocl_dist.report.tuning import edge, verdict
from mocl_dist.results.statistics import Scores
from mocl_dist.spec import Range
from tests.report.sweeps import full_sweep, manifest_of, score_rows, simulate, tables_of

PUBLISHED = {
    "source": "A paper",
    "preset": "demo",
    "figures": [{"method": "mocl", "average": 75.9, "orders": [75.6]}, {"method": "epi", "average": 56.4}],
}
RUN = {"method": "mocl", "config": "given", "order": 1}


def blocks(tables, manifest):
    """Tables and charts by title; of views, the first."""
    return {
        block.title: block
        for section in sections(tables, Scores(tables, manifest), manifest)
        for block in section.blocks + next(iter(section.views.values()), [])
        if isinstance(block, Table | Chart)
    }


def cells(table):
    return [[str(cell) for cell in row] for row in table.rows]


@pytest.mark.parametrize(
    ("tuned", "sentence"),
    [
        ([0.600, 0.602], "Tuning helped mocl: +10.1 ± 1.3 points on test."),
        ([0.400, 0.402], "Tuning hurt mocl: -9.9 ± 1.3 points on test."),
        ([0.5, 0.6], "Tuning moved mocl by +5.0 ± 63.5 points on test, which is within the noise."),
        ([0.5, 0.5], "Tuning left the test score of mocl unchanged."),
        ([0.6], "Tuning moved mocl by +10.0 points on test, but one seed cannot tell that from noise."),
        ([0.6, None], "Whether tuning helped mocl is not known: some runs are missing."),
    ],
)
def test_the_verdict_claims_no_more_than_the_interval_allows(tuned, sentence):
    manifest = manifest_of("a", seeds=list(range(len(tuned))), search={})
    rows = []
    for seed, value in enumerate(tuned):
        rows += score_rows(manifest, [[0.5]], seed=seed)
        rows += score_rows(manifest, [[value]], config="tuned", seed=seed)
    tables = tables_of(scores=rows)
    assert verdict(tables, Scores(tables, manifest), manifest.spec.search) == [sentence]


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
    manifest = manifest_of(search={})
    trial = {"method": "mocl", "task": "a", "state": "complete"}
    given = trial | {"trial": 0, "lr": 0.05, "prefix_length": 20, "value": 0.7, "winner": False}
    best = trial | {"trial": 1, "lr": 0.01234, "prefix_length": 50, "value": 0.8, "winner": True}
    table = blocks(tables_of(trials=[given, best]), manifest)["Best parameters for each task"]
    assert cells(table) == [["a", "0.0123", "50", "80.0", "70.0", "2"], ["b", *["missing"] * 4, "0"]]
    assert "Prefix length 50 is at the upper edge of the space for a." in table.notes


@pytest.mark.parametrize(("strategy", "marks"), [("stream", ["†", "", "†"]), ("joint", ["†", "†", "†"])])
def test_only_a_stream_search_on_its_own_order_is_free_of_hindsight(strategy, marks):
    given, tuned = blocks(*full_sweep("ab", strategy=strategy, methods=["mocl"]))["Task known (TIL)"].rows
    assert [cell.mark for cell in given[2:5]] == ["", "", ""]
    assert [cell.mark for cell in tuned[2:5]] == marks


def test_published_figures_are_set_against_given_runs_only():
    manifest = manifest_of("a", published=PUBLISHED, search={})
    rows = score_rows(manifest, [[0.7]]) + score_rows(manifest, [[0.9]], config="tuned")
    shown = blocks(tables_of(scores=rows), manifest)
    assert [row[2:4] for row in cells(shown["Task known (TIL)"])] == [["70.0", "75.9"], ["90.0", ""]]
    assert cells(shown["Published figures"]) == [
        ["mocl", "known", "70.0", "75.9", "-5.9", "75.6"],
        ["epi", "gaussian", "", "56.4", "", ""],
    ]


def test_any_difference_makes_published_figures_not_comparable():
    manifest = manifest_of("a", published=PUBLISHED, facts={"differences": ["a smaller model"]})
    shown = blocks(tables_of(scores=score_rows(manifest, [[0.7]])), manifest)
    table = shown["Published figures (not comparable)"]
    assert cells(table)[0] == ["mocl", "known", "70.0", "75.9‡", "75.6‡"]
    assert "Differs: a smaller model" in table.notes
    assert cells(shown["Task known (TIL)"])[0][3] == "75.9‡"


@pytest.mark.parametrize("revealed", [True, False])
def test_the_report_says_when_inputs_give_the_task_away(revealed):
    table = blocks(tables_of(), manifest_of(facts={"inputs_reveal_task": revealed}))["Task unknown (CIL)"]
    assert any("give its task away" in note for note in table.notes) == revealed


def test_a_failed_run_shows_as_a_gap_with_its_cause():
    manifest = manifest_of(seeds=[0, 1], routers=[], facts={"state": "failed"})
    rows = score_rows(manifest, [[0.9], [0.8, 0.7]]) + score_rows(manifest, [[0.7]], seed=1)
    tables = tables_of(scores=rows, failures=[RUN | {"seed": 1, "task": "b", "cause": "out of memory"}])
    shown = blocks(tables, manifest)
    assert cells(shown["Task known (TIL)"]) == [["mocl", "given", "missing", "1 of 2"]]
    assert cells(shown["Scores after each task"]) == [["a", "80.0", ""], ["b", "missing", "missing"]]
    assert cells(shown["Work that failed"]) == [["mocl", "given", "1", "1", "b", "out of memory"]]
    assert (
        warning(Scores(tables, manifest), manifest)
        == "Part of this sweep failed. Missing: 1 of 2 final runs."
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
    shown = blocks(tables, manifest)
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
    shown = blocks(tables_of(stages=stages, runs=runs, scores=scores), manifest)
    assert [row[2:] for row in cells(shown["Stored modules"])] == [["2", "400", "60.0"], ["1", "100", "60.0"]]
    assert [row[1] for row in cells(shown["Modules kept"])] == ["1", "0", "1"]
    drawn = shown["Score against stored parameters"].figure["data"]
    assert [(trace["x"], trace["y"]) for trace in drawn] == [([400], [60]), ([100], [60])]


def test_every_searched_parameter_has_a_chart_of_its_trials():
    manifest = manifest_of(
        "a", params={"module": "lora"}, search={"space": {"rank": [4, 8], "prune_threshold": [0, 0.2]}}
    )
    trial = {"study": "s", "method": "mocl", "task": "a", "trial": 1, "state": "pruned", "winner": False}
    shown = blocks(tables_of(trials=[trial | {"rank": 4, "prune_threshold": 0.2, "value": 0.5}]), manifest)
    for title, x in {"Score against rank": 4, "Score against prune threshold": 0.2}.items():
        assert [(t["name"], t["x"], t["y"]) for t in shown[title].figure["data"]] == [("pruned", [x], [50])]


def test_cost_and_labelled_rows_are_summed():
    manifest = manifest_of()
    shown = blocks(simulate(manifest), manifest)
    assert ["Spent in all", "2.60", "9,360"] in cells(shown["Device time"])
    assert "420 distinct labelled rows" in shown["Data"].notes[0]
