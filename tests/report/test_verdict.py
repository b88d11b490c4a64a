import pytest
import vl_convert

from mocl_dist.report.cautions import cautions
from mocl_dist.report.formats import render_tables
from mocl_dist.report.verdict import leading
from mocl_dist.results.statistics import NamedSweep
from mocl_dist.spec.traits import MethodTraits
from tests.report.sweeps import (
    TRAITS,
    answered,
    blocks,
    cells,
    first,
    full_sweep,
    manifest_of,
    score_rows,
    tables_of,
    with_facts,
)


def contest(name=None, **right):
    """`right[method][seed]` is how many of 400 rows a run got right."""
    seeds = list(range(len(next(iter(right.values())))))
    manifest = manifest_of("a", methods=list(right), seeds=seeds, routers=[])
    return answered(manifest, {method: list(map(first, counts)) for method, counts in right.items()}, name)


@pytest.mark.parametrize(
    ("mocl", "per_task", "sentence"),
    [
        (
            [340, 300, 320],
            [300, 260, 280],
            "mocl leads per_task by 10.0 ± 2.2 points (task known): more than noise.",
        ),
        (
            [300, 300, 300],
            [302, 302, 302],
            "per_task leads mocl by 0.5 ± 0.8 points (task known): within the noise.",
        ),
        (
            [340],
            [300],
            "mocl leads per_task by 10.0 points (task known): one seed cannot tell that from noise.",
        ),
        ([302], [300], "mocl leads per_task by 0.5 points (task known): within the noise."),
        ([300, 320], [300, 320], "mocl and per_task tie at 77.5 (task known)."),
        ([300, 320], [320, 300], "mocl and per_task tie at 77.5 (task known)."),
    ],
)
def test_the_verdict_claims_no_more_than_seeds_and_rows_allow(mocl, per_task, sentence):
    assert leading([contest(mocl=mocl, per_task=per_task)])[0].lead() == sentence


def test_a_tie_counts_all_who_share_it():
    (standings,) = leading([contest(mocl=[300], per_task=[300], progprompt=[300], sequential=[100])])
    assert standings.lead() == "mocl, per_task and 1 more tie at 75.0 (task known)."


def test_more_rivals_ask_for_a_larger_lead():
    pair = {"mocl": [320, 325, 330], "per_task": [300, 300, 300]}
    assert leading([contest(**pair)])[0].lead().endswith(": more than noise.")
    (standings,) = leading([contest(**pair, progprompt=[299] * 3, sequential=[100, 101, 102])])
    # The seeds' error is 0.722 and the rows' 1.16, with t = 4.30 and z = 1.96, or 10.89 and 2.64 for 6 pairs.
    assert standings.lead() == "mocl leads per_task by 6.2 ± 3.9 points (task known): likely more than noise."
    assert next(standings.details()).startswith("Allowing for all 6 pairs, that is ± 8.5.")
    verdicts = [(row[0], row[3]) for row in cells(standings.table())]
    assert verdicts == [
        ("mocl", "best"),
        ("per_task", "likely behind"),
        ("progprompt", "likely behind"),
        ("sequential", "clearly behind"),
    ]


def test_an_unclear_gap_says_what_would_settle_it():
    def advice(**right):
        (standings,) = leading([contest(**right)])
        table = standings.table()
        return list(standings.details())[-1], dict(zip(table.columns, cells(table)[1], strict=True))[
            "To settle"
        ]

    sentence, cell = advice(mocl=[320, 350, 380], per_task=[300] * 3)
    assert (sentence, cell) == ("To settle it, the sweep needs about 6 seeds.", "6 seeds")
    # The rows' error is 0.432 of a gap of 0.5, and 1.96 + 0.84 errors must fit: 5.9 times the rows.
    sentence, cell = advice(mocl=[302] * 3, per_task=[300] * 3)
    assert (sentence, cell) == (
        "To settle it, the sweep needs about 2,500 test rows (it has 400).",
        "2,500 rows",
    )
    assert advice(mocl=[340], per_task=[300]) == (
        "To settle it, the sweep needs at least 3 seeds.",
        "3 seeds",
    )
    assert advice(mocl=[250, 300, 351], per_task=[300] * 3) == (
        "Even 50 seeds and 100 times the test rows might not settle it.",
        "too close",
    )
    note = leading([contest(mocl=[250, 300, 351], per_task=[300] * 3)])[0].table().notes[-1]
    assert note.endswith("If a gap is too close, even 50 seeds and 100 times the test rows might not do.")
    assert "To settle" not in leading([contest(mocl=[340] * 3, per_task=[300] * 3)])[0].table().columns


def test_the_gap_chart_holds_its_widest_bars_whole_and_says_which_bar_decides():
    chart = blocks(contest(mocl=[320, 350], per_task=[300, 290], progprompt=[310, 280]))["Gap to the best"]
    scene = vl_convert.vegalite_to_scenegraph(chart.figure)["scenegraph"]["items"][0]
    bars = [bar for mark in scene["items"] if mark["marktype"] == "rule" for bar in mark["items"]]
    ends = [bar[end] for bar in bars for end in ("x", "x2") if end in bar]
    assert len(ends) > 8 and 0 <= min(ends) < 20 and scene["width"] - 20 < max(ends) <= scene["width"]
    assert chart.note.startswith(
        "A gap is clear if its thin bar, which allows for all 3 pairs, does not reach 0."
    )


def test_variants_are_ranked_and_tabled_together():
    sweeps = [contest("small", mocl=[200, 201, 202]), contest("large", mocl=[300, 301, 302])]
    assert leading(sweeps)[0].lead().startswith("large leads small by 25.0 ± ")
    main = render_tables(sweeps, "markdown", "main")
    assert "| small | mocl | 50.2 ± " in main and "| large | mocl | **75.2 ± " in main


def test_sweeps_of_other_tasks_are_not_ranked_together():
    sweeps = [answered(manifest_of(task), {"mocl": [first(200)]}, task) for task in "ab"]
    assert [each.gaps for each in leading(sweeps)] == [[], []]
    assert "differ in their tasks" in cautions(sweeps)[0]


def test_the_best_is_bold_in_each_setting_and_the_least_forgetting_too():
    table = blocks(full_sweep("ab", 6))["Final test scores"]

    def bold(column):
        return {row[0] for row in table.rows if getattr(row[table.columns.index(column)], "best", False)}

    assert table.headings == {0: "Task known", 4: "Task unknown"}
    assert bold("Average") == {"mocl", "mocl, gaussian"}
    assert bold("Forgetting") == {"mocl", "per_task", "progprompt"}


def test_unequal_tuning_is_said():
    methods = ["mocl", "per_task", "sequential"]
    tuned = full_sweep("ab", 6, tuned=["mocl"], methods=methods)
    assert cautions([tuned]) == [
        "Tuning was unequal: mocl had 6 stream trials; per_task and sequential had the winners of mocl."
    ]
    equal = manifest_of(methods=methods, search={"objective": "new_task"})
    plain = NamedSweep(tables_of(), manifest_of(methods=methods), "plain")
    assert cautions([NamedSweep(tables_of(), equal)]) == cautions([plain]) == []
    assert cautions([NamedSweep(tables_of(), equal), plain]) == [
        "Tuning was unequal: demo had 16 stream trials; plain had no search."
    ]


def test_a_search_that_reads_old_rows_is_said():
    methods = ["mocl", "sequential"]
    manifest = manifest_of(methods=methods, search={})
    assert cautions([NamedSweep(tables_of(), manifest)]) == [
        "The search for sequential read earlier tasks' validation rows (objective: all_tasks)."
    ]
    many = ["sequential", "ewc", "lwf", "inc_lora", "olora", "nlora", "migu"]
    facts = {"methods": dict.fromkeys(many, MethodTraits(forgets=True))}
    manifest = manifest_of(methods=many, routers=[], params={"module": "lora"}, search={}, facts=facts)
    assert cautions([NamedSweep(tables_of(), manifest)])[0].startswith(
        "The search for sequential, ewc, lwf, inc_lora, olora, nlora and migu read "
    )


def test_a_score_no_better_than_the_commonest_class_is_flagged():
    sweep = contest(mocl=[241], per_task=[240])
    sweep = NamedSweep(sweep.tables, with_facts(sweep.manifest, commonest_score=0.6))
    assert cautions([sweep]) == ["No better than always answering the commonest class: per_task on a."]
    shown = blocks(sweep)
    assert cells(shown["Scores by task"]) == [
        ["mocl", "60.2"],
        ["per_task", "60.0↓"],
        ["commonest class", "60.0"],
    ]
    assert cells(shown["Final test scores"])[1] == ["per_task", "60.0↓"]


def test_a_method_that_keeps_old_data_is_marked_and_takes_no_prize_from_the_others():
    traits = TRAITS | {"sequential": MethodTraits(forgets=True, keeps_old_data=True)}
    scores = {"sequential": 0.9, "mocl": 0.5, "per_task": 0.4}
    manifest = manifest_of("a", methods=list(scores), routers=[], facts={"methods": traits})
    rows = [row for method, score in scores.items() for row in score_rows(manifest, [[score]], method)]
    sweep = NamedSweep(tables_of(scores=rows), manifest)
    (standings,) = leading([sweep])
    assert standings.lead().startswith("sequential (old data) leads mocl")
    assert list(standings.details())[-1].startswith("Without old data, mocl leads per_task by 10.0 points")
    assert render_tables([sweep], "markdown", "main").splitlines()[4:9] == [
        "| *Task known* | |",
        "| mocl | **50.0** |",
        "| per_task | 40.0 |",
        "| *Task known, with old data* | |",
        "| sequential | 90.0 |",
    ]
    assert (
        cautions([sweep])[0] == "Old data: sequential trained on earlier tasks' rows, and the others did not."
    )
