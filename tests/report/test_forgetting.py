import numpy as np
from pytest import approx
from scipy import stats

from mocl_dist.report.forgetting import POOLED, forgetting_sentences
from mocl_dist.results.comparisons import comparisons_table, rankings
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec.traits import MethodTraits
from tests.report.sweeps import TRAITS, ablation, blocks, cells, first, manifest_of, score_rows, tables_of


def forgetful(**kept):
    """Each run learns 320 rows of task a. `kept[method][seed]` of those are still right after task b."""
    traits = TRAITS | dict.fromkeys(("ewc", "olora"), MethodTraits(forgets=True))
    manifest = manifest_of(methods=list(kept), seeds=[0, 1, 2], routers=[], facts={"methods": traits})
    rows = {"scores": [], "predictions": [], "earlier_predictions": []}
    for method, counts in kept.items():
        for seed, count in enumerate(counts):
            rows["scores"] += score_rows(manifest, [[0.8], [count / 400, 0.8]], method, seed=seed)
            run = {"method": method, "config": "given", "order": 1, "seed": seed, "router": "known"}
            for table, task, right in (
                ("earlier_predictions", "a", 320),
                ("predictions", "a", count),
                ("predictions", "b", 320),
            ):
                rows[table] += [
                    run | {"after": 1, "task": task, "row": row, "score": float(mark)}
                    for row, mark in enumerate(first(right))
                ]
    return NamedSweep(tables_of(**rows), manifest)


def test_forgetting_is_paired_by_row_and_pooled_over_the_methods_that_forget():
    kept = {"ewc": [300, 304, 296], "olora": [290, 286, 292], "sequential": [200, 208, 204]}
    sweep = forgetful(mocl=[320] * 3, per_task=[320] * 3, **kept)
    row = next(
        row
        for row in comparisons_table([sweep]).to_pylist()
        if (row["method"], row["other_method"]) == ("ewc", "olora")
    )
    lost = {method: np.array([first(320)]) * 1 - list(map(first, counts)) for method, counts in kept.items()}
    pairs = [("ewc", "olora"), ("ewc", "sequential"), ("olora", "sequential")]
    errors = [stats.sem((lost[one] - lost[other]).mean(1)) for one, other in pairs]
    gaps, level = lost["ewc"] - lost["olora"], 1 - 0.025 / 6  # mocl and per_task count as one of four
    margin = np.hypot(
        stats.t.ppf(level, 4) * max(errors[0], np.mean(np.square(errors)) ** 0.5),
        stats.norm.ppf(level) * np.hypot(stats.sem(gaps.mean(0)), 1 / 400),
    )
    found = [row[f"forgetting_{name}"] for name in ("difference", "low", "high", "verdict")]
    assert found == approx([gaps.mean(), gaps.mean() - margin, gaps.mean() + margin, "within noise"])
    assert [(row[0], row[3]) for row in cells(blocks(sweep)["Ranking by forgetting"])] == [
        ("mocl", "least"),
        ("per_task", "least"),
        ("ewc", "likely more"),
        ("olora", "clearly more"),
        ("sequential", "clearly more"),
    ]


def test_the_verdict_on_forgetting_appears_only_if_a_method_forgets():
    def sentences(**kept):
        sweep = forgetful(mocl=[320] * 3, per_task=[320] * 3, **kept)
        return forgetting_sentences(rankings([sweep])[0], [sweep])

    assert sentences() == []
    # 40 rows of 400 are lost, which gives 1.96 x 1.52.
    assert sentences(sequential=[280] * 3) == [
        "mocl and per_task forget nothing.",
        "Next is sequential, with a gap of 10.0 ± 3.0 points: more than noise.",
    ]


def test_in_a_long_ranking_those_that_forget_nothing_share_a_row():
    sweeps = ablation(routers=[])
    assert forgetting_sentences(rankings(sweeps)[0], sweeps)[0] == "12 of the 24 forget nothing."
    table = blocks(*sweeps)["Ranking by forgetting"]
    assert [row[3] for row in table.rows] == ["mocl", *["sequential"] * 12]
    assert table.notes[-1] == "The first row stands for 12 that forget equally little."


def test_each_tasks_forgetting_is_over_the_orders_in_which_it_is_not_last():
    manifest = manifest_of("abc", methods=["sequential"], orders=[[*"abc"], [*"bca"]])
    rows = score_rows(manifest, [[0.6], [0.9, 0.8], [0.5, 0.7, 0.6]], "sequential")
    rows += score_rows(manifest, [[0.8], [0.6, 0.7], [0.5, 0.75, 0.9]], "sequential", order=2)
    table = blocks(NamedSweep(tables_of(scores=rows), manifest))["Forgetting by task"]
    assert [table.columns, *cells(table)] == [
        ["Method", "a", "b", "c"],
        ["sequential", "40.0", "20.0", "-5.0"],
    ]


def test_a_note_says_why_a_gap_to_nothing_has_another_margin_than_the_forgetting():
    kept = {"ewc": [300, 304, 296], "olora": [290, 286, 292], "sequential": [200, 208, 204]}
    pooled = blocks(forgetful(mocl=[320] * 3, **kept))["Ranking by forgetting"]
    _, own, gap, *_ = pooled.rows[-1]
    assert own.figure == gap.figure and own.interval != gap.interval and POOLED in pooled.notes
    alone = blocks(forgetful(mocl=[320] * 3, ewc=kept["ewc"]))["Ranking by forgetting"]
    assert str(alone.rows[1][1]) == str(alone.rows[1][2]) and POOLED not in alone.notes
