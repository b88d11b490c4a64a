"""`no_module`, `all_classes` and `evaluate`: what they predict, and the figures that the report gives."""

import csv
import io
import re
from statistics import fmean

import pandas as pd
import pyarrow as pa
import pytest
import torch
import transformers
import yaml

from mocl_dist import Learner, load_results, run_sweep
from mocl_dist.errors import InputError
from mocl_dist.report.document import labelled
from mocl_dist.report.reading import read_sweeps
from mocl_dist.runs.run import Score
from mocl_dist.spec import load_sweep
from mocl_dist.store import Folder
from tests.language.sweeps import exported, write_fruits
from tests.support.commands import ROOT, mocl, rows, summary
from tests.support.inline import Inline
from tests.support.models import tiny_model
from tests.support.tasks import write_sweep

ORDERS = [["animals", "colours", "moods"], ["animals", "moods", "colours"]]
HELD_OUT = ["twin", "everything", "fruits"]
PAGE = (ROOT / "docs" / "evaluations.md").read_text("utf-8")


@pytest.fixture(scope="module")
def file(t5_folder, tmp_path_factory):
    """`twin` has the test rows of `animals`, and `everything` those of all three learnt tasks."""
    folder = tmp_path_factory.mktemp("evaluations")
    file = write_sweep(
        folder,
        t5_folder,
        orders=ORDERS,
        methods=["no_module", "sequential", "mocl", "per_task"],
        routers=["all_classes", "gaussian"],
        scoring="likelihood",
        params={"lr": 0.05, "prefix_length": 4, "epochs": 3, "keep": "last", "batch_size": 6},
        evaluate={"held_out": HELD_OUT, "future_tasks": True, "routers": "every_task"},
    )
    pd.concat(pd.read_csv(folder / f"{task}_test.csv") for task in ORDERS[0]).to_csv(folder / "all.csv")
    fields = yaml.safe_load(file.read_text())
    fields["data"] = {"train_per_class": 8, "validation_share": 0}
    fields["tasks"] |= {
        "twin": {"test": "animals_test.csv"},
        "everything": {"test": "all.csv"},
        "fruits": {"test": write_fruits(folder / "f.jsonl", 6).name, "target": "answer", "max_new_tokens": 4},
    }
    file.write_text(yaml.safe_dump(fields, sort_keys=False))
    return file


@pytest.fixture(scope="module")
def results(file):
    run_sweep(file, out=file.parent / "out", workers=0)
    return file.parent / "out" / "tiny"


@pytest.fixture(scope="module")
def predictions(results):
    tables = load_results(results)
    final = tables["predictions"].append_column("after", pa.repeat(3, len(tables["predictions"])))
    every = pd.concat([final.to_pandas(), tables["earlier_predictions"].to_pandas()], ignore_index=True)
    return every.sort_values("row").groupby(["method", "router", "order", "after", "task"])


@pytest.fixture(scope="module")
def report(results):
    return {block.name: block for block in labelled(read_sweeps([Folder.at(results)]))}


def chosen(predictions, method, task, router="known", order=1, after=3):
    return predictions.get_group((method, router, order, after, task)).reset_index()


def assert_same(ours, expected):
    assert list(ours.prediction) == list(expected.prediction)
    assert list(ours.confidence) == pytest.approx(list(expected.confidence), abs=1e-4)


def recomputed(predictions, line):
    """Returns a function that gives a line's score in points, from the labels and predictions alone."""
    method, _, router = line.partition(", ")

    def score(order, after, task):
        if line == "no_module":  # it has only final predictions
            after = 3
        run = {"method": method, "router": router or "known", "order": order}
        found = chosen(predictions, after=after, task=task, **run)
        return 100 * (found.score if task == "fruits" else found.label == found.prediction).mean()

    return score


def over_runs(figure):
    return fmean(figure(order, tasks) for order, tasks in enumerate(ORDERS, 1))


def figures(table):
    return {row[0]: [cell and cell.value for cell in row[1:]] for row in table.rows}


def test_no_module_answers_as_transformers_does(file, t5_folder, predictions):
    model = transformers.T5ForConditionalGeneration.from_pretrained(t5_folder).eval()
    task = Inline(file, file.parent / "out").prepared.tasks["colours"]

    @torch.no_grad()
    def log_likelihood(prompt, label):
        return -model(torch.tensor([prompt.tolist()]), labels=torch.tensor([label])).loss * len(label)

    scores = [[log_likelihood(row, label) for label in task.info.label_tokens] for row in task.test.tokens]
    confidence, classes = torch.tensor(scores).softmax(-1).max(-1)
    expected = pd.DataFrame({"prediction": [task.info.classes[n] for n in classes], "confidence": confidence})
    assert_same(chosen(predictions, method="no_module", task="colours", order=2), expected)


def test_no_module_is_scored_once_and_trains_nothing(file, tmp_path):
    out, plain = (
        tmp_path / "out",
        ["methods=no_module", "routers=[]", "evaluate.routers=last", "search.trials=2", "seeds=[0, 1]"],
    )
    tables = run_sweep(file, plain, out=out, workers=0)
    assert len(Inline(file, out).store.usage()) == 6  # one for each task
    assert len(tables["stages"]) == len(tables["trials"]) == 0
    (line,) = summary(out / "tiny")["scores"]
    assert (line["runs_finished"], line["forgetting"], line["low"]) == (4, 0, line["high"])
    with pytest.raises(InputError, match="no_module trains nothing"):
        exported(out / "tiny")


def test_an_unlearnt_task_gets_the_weights_that_its_method_would_use(predictions):
    def pair(method, after, router="known"):
        twin = chosen(predictions, method=method, task="twin", after=after, router=router)
        return twin, chosen(predictions, method=method, task="animals")

    assert_same(*pair("sequential", 3))
    assert_same(*pair("per_task", 1))
    twin, own = pair("per_task", 3)
    assert list(twin.confidence) != pytest.approx(list(own.confidence), abs=1e-2)
    twin, own = pair("mocl", 3, "gaussian")
    routed = chosen(predictions, method="mocl", task="animals", router="gaussian")
    assert list(twin.routed_task) == list(routed.routed_task)
    assert_same(twin[twin.routed_task == "animals"], own[twin.routed_task == "animals"])
    everything = chosen(predictions, method="mocl", task="everything", router="gaussian")
    assert set(everything.routed_task) == set(ORDERS[0])


@pytest.mark.parametrize("method", ["sequential", "no_module"])
def test_all_classes_answers_as_one_task_with_all_the_classes_does(predictions, method):
    ours = pd.concat(
        chosen(predictions, method=method, task=task, router="all_classes") for task in ORDERS[0]
    )
    assert_same(ours, chosen(predictions, method=method, task="everything"))
    owners = dict(zip(ours.label, ours.task, strict=True))
    assert list(ours.routed_task) == [owners[each] for each in ours.prediction]
    second = chosen(predictions, method=method, task="colours", router="all_classes", after=2)
    assert {owners[each] for each in second.prediction} <= {"animals", "colours"}


def test_a_word_that_tasks_share_is_right_for_each_of_them(t5_folder, tmp_path):
    fields = {"methods": ["no_module", "sequential"], "routers": ["all_classes"], "params": {"epochs": 1}}
    file = write_sweep(tmp_path, t5_folder, **fields)
    numbered = "labels: {good: '1', bad: '0'}, label_words: {'1': good, '0': bad}"
    twin = f"tasks.twin={{train: {tmp_path / 'moods.csv'}, test: {tmp_path / 'moods_test.csv'}, {numbered}}}"
    run_sweep(file, [twin, "orders=[moods, twin]"], out=tmp_path, workers=0)
    for method in fields["methods"]:
        for task in ("moods", "twin"):
            scores = rows(tmp_path / "tiny", "scores", method=method, task=task, after=2)
            found = {(row["router"], row["metric"]): row["value"] for row in scores}
            assert found["all_classes", "strict"] == found["all_classes", "accuracy"] > 0
            assert found["all_classes", "strict"] == found["known", "accuracy"]


def test_an_export_predicts_among_all_classes_as_the_sweep_did(results, predictions):
    texts = pd.read_csv(results.parents[1] / "moods_test.csv")
    ours = Learner.load(exported(results, "sequential")).predict(texts, router="all_classes").to_pandas()
    assert_same(ours, chosen(predictions, method="sequential", task="moods", router="all_classes"))


def test_generated_text_that_is_no_class_goes_to_no_task(tmp_path):
    fields = {"methods": ["no_module"], "routers": ["all_classes"], "scoring": "generate"}
    file = write_sweep(tmp_path, tiny_model(tmp_path / "llama"), data={"test_rows": 3}, **fields)
    run_sweep(file, out=tmp_path, workers=0)
    found = rows(tmp_path / "tiny", "predictions", router="all_classes")
    assert {(row["prediction"][0], row["routed_task"], row["score"]) for row in found} == {("<", None, 0)}
    assert {row["value"] for row in rows(tmp_path / "tiny", "scores", metric="routing")} == {0}


def test_blend_answers_an_unlearnt_task_with_the_mix_of_all_modules(file, results):
    def answers(router):
        plain = [f"routers=[{router}]", "evaluate={held_out: [twin], future_tasks: false, routers: last}"]
        inline = Inline(file, results.parent, "methods=mocl", *plain)
        record = inline.result("mocl").further[Score(router or "known", 2, 3)]
        return pd.read_parquet(io.BytesIO(inline.store.read(record)))

    # With modules of one size, that mix is the composition of the latest stage.
    assert_same(answers("blend"), answers(""))


def test_an_encoder_joins_the_logits_of_its_heads(bert_folder, tmp_path):
    inline = Inline(write_sweep(tmp_path, bert_folder, methods=["replay"], routers=["all_classes"]), tmp_path)
    record = inline.result("replay").further[Score("all_classes", 2, 0)]
    ours = pd.read_parquet(io.BytesIO(inline.store.read(record)))
    stages, inputs = inline.task_weights("replay"), inline.test_examples("animals").inputs
    network, composition = inline.runner.backbone.network, inline.runner.predictor.compose(stages, inputs)
    names = [name for stage in stages for name in stage.config.task.classes]
    expected = []
    for tokens in inputs.tokens:
        ids = torch.tensor([tokens.tolist()])
        pooled = network.encode(ids, torch.ones_like(ids).bool(), composition).mean(1)[0]
        heads = [*stages[-1].old_heads, stages[-1].head]
        confidence, best = (
            torch.cat([head["weight"] @ pooled + head["bias"] for head in heads]).softmax(0).max(0)
        )
        expected.append({"prediction": names[best], "confidence": float(confidence)})
    assert_same(ours, pd.DataFrame(expected))


def test_the_incremental_figures_follow_from_the_predictions(predictions, report):
    def expected(line):
        score = recomputed(predictions, line)

        def so_far(order, tasks, after=3):
            return fmean(score(order, after, task) for task in tasks[:after])

        def forgotten(order, tasks):
            best = [max(score(order, after, tasks[n]) for after in range(n + 1, 3)) for n in (0, 1)]
            return fmean(best) - fmean(score(order, 3, task) for task in tasks[:2])

        incremental = over_runs(lambda *run: fmean(so_far(*run, after) for after in (1, 2, 3)))
        return pytest.approx([incremental, over_runs(so_far), over_runs(forgotten)])

    lines = ["no_module, all_classes", "sequential, all_classes", "mocl, gaussian"]
    found = figures(report["incremental"])
    assert found == {line: expected(line) for line in lines}
    assert found["sequential, all_classes"][2] > 10


def test_the_held_out_and_future_figures_follow_from_the_predictions(predictions, report):
    def expected(line):
        score = recomputed(predictions, line)
        held_out = [over_runs(lambda order, _, task=task: score(order, 3, task)) for task in HELD_OUT]
        future = over_runs(lambda order, tasks: fmean(score(order, n, tasks[n]) for n in (1, 2)))
        return {"held-out": [*held_out, fmean(held_out)], "future": [future]}

    lines = {line: expected(line) for line in ("no_module", "sequential", "mocl, gaussian", "per_task")}
    for name in ("held-out", "future"):
        found, baseline = figures(report[name]), lines["no_module"][name]
        assert found.pop("no_module") == pytest.approx([*baseline, ""])
        assert found == {
            line: pytest.approx([*each[name], each[name][-1] - baseline[-1]])
            for line, each in lines.items()
            if line != "no_module"
        }


def test_the_summary_has_the_reports_figures(results, report):
    lines = {
        ", ".join([each["method"], each["router"]]).removesuffix(", known"): each
        for each in summary(results)["scores"]
    }
    for field, table, column in (
        ("incremental", "incremental", 0),
        ("held_out", "held-out", 3),
        ("future", "future", 0),
    ):
        found = {name: 100 * each[field] for name, each in lines.items() if each[field] is not None}
        assert found == pytest.approx({name: row[column] for name, row in figures(report[table]).items()})
    by_task = [100 * lines["sequential"]["held_out_tasks"][task] for task in HELD_OUT]
    assert by_task == pytest.approx(figures(report["held-out"])["sequential"][:3])


def test_the_matrix_of_scores_is_full(predictions, report):
    score = recomputed(predictions, "sequential")
    matrix = figures(report["scores-after-each-task-sequential-given-order-2"])
    for task in ("colours", *HELD_OUT):  # it comes last, so all of its column but one cell is in the future
        column = [row[[*ORDERS[1], *HELD_OUT].index(task)] for row in matrix.values()]
        assert column == pytest.approx([score(2, n, task) for n in (1, 2, 3)])


def test_the_tables_say_which_tasks_had_been_learnt(results):
    scores = rows(results, "scores", method="sequential", order=1, after=2, router="known")
    expected = {"animals": "learnt", "colours": "learnt", "moods": "future"}
    assert {row["task"]: row["evaluation"] for row in scores} == expected | dict.fromkeys(
        HELD_OUT, "held_out"
    )


def test_with_the_task_unknown_a_score_is_marked_only_if_one_class_for_all_tasks_does_as_well(report):
    finals = [row[2] for row in report["incremental"].rows]
    assert any(50 / 3 < each.value < 35 for each in finals)  # below the floor with the task known
    assert [each.marks for each in finals] == ["↓" if each.value < 50.01 / 3 else "" for each in finals]


def test_a_held_out_score_is_marked_if_one_class_does_as_well(report):
    cells = [row[2] for row in report["held-out"].rows]  # `everything` has eight classes of equal size
    assert [each.marks for each in cells] == ["↓" if each.value <= 12.5 else "" for each in cells]
    cells = [row[1] for row in report["held-out"].rows]  # and `twin` three
    assert [each.marks for each in cells] == ["↓" if each.value < 33.4 else "" for each in cells]
    assert {each.marks for each in cells} == {"↓", ""}


def test_no_module_does_not_compete_in_forgetting(report):
    assert {row[0] for row in report["ranking-forgetting"].rows} == {"sequential", "mocl", "per_task"}


def test_evaluations_added_to_a_searched_sweep_train_nothing_and_change_no_average(file, tmp_path, capsys):
    small = ["--out", tmp_path, "--workers", 0, "orders=[animals, colours]", "params.epochs=1"]
    small += ["search={trials: 2, space: {lr: [0.01, 0.1]}}", "data.validation_share=0.1"]
    mocl(capsys, "sweep", file, *small, "methods=sequential", "routers=[]", "evaluate=null")
    before = summary(tmp_path / "tiny")["scores"]
    small.append("methods=[no_module, sequential]")
    for command in (["sweep", "--dry-run"], ["check"]):
        said = mocl(capsys, *command, file, *small)
        assert "warning: fruits" not in said
        assert "fruits: generative; held out, with 6 test rows" in said and " stored, 0 to train" in said
        assert "no_module, once; all_classes after every task; the held-out twin, everything, fruits" in said
    said = mocl(capsys, "sweep", file, *small)
    after = summary(tmp_path / "tiny")
    not_asked = {"held_out": None, "held_out_tasks": {}, "future": None}
    unchanged = [line | not_asked for line in after["scores"]]
    assert after["stages_trained"] == 0 and all(line in unchanged for line in before)
    assert "unequal" not in said and "Missing" not in said and "Held-out tasks" in said
    for name in ("ranking", "main", "held-out", "future", "incremental"):
        text = mocl(capsys, "report", tmp_path / "tiny", "--table", name, "--format", "csv")
        assert {"no_module", "sequential"} <= {
            cell.split(",")[0] for row in csv.reader(text.splitlines()) for cell in row
        }


def test_a_held_out_task_shows_its_test_rows(file, tmp_path, capsys):
    strange = f"tasks.everything.train={file.with_name('moods.csv')}"  # most test rows have no class of it
    said = mocl(capsys, "sweep", file, "--dry-run", "--show", 40, "--out", tmp_path, "--workers", 0, strange)
    assert "animals, training row 1 of 24" in said and "fruits, test row 6 of 6" in said
    assert re.search(r'twin, test row 1 of 30\n  prompt .*\n  target .*"(cat|dog|bird)«</s>»"', said)
    assert re.search(r'everything, test row 1 of 80\n  prompt .*\n  class: "(cat|dog|bird)"', said)


def test_the_backbone_alone_can_be_checked(file, tmp_path, capsys):
    said = mocl(capsys, "check", file, "--out", tmp_path, "--workers", 0, "methods=no_module")
    assert "rows a second; loads in" in said and "the check passed" in said


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["evaluate.held_out=[twins]"], 'unknown task "twins"'),
        (["evaluate.held_out=[moods]"], '"moods" is in `orders`'),
        (["orders=null", "evaluate.held_out=[twin]"], "tasks.everything.train: no data.*evaluate.held_out"),
        (["tasks.twin.test=null"], "tasks.twin.test: no data"),
        (["search={method: no_module}"], "no_module trains nothing"),
        (["tasks.moods.target=label"], 'all_classes chooses among classes, and "moods" is a generative'),
    ],
)
def test_a_slip_is_named(file, tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        run_sweep(file, overrides, out=tmp_path, workers=0)


@pytest.mark.parametrize(
    "overrides",
    [["methods=no_module"], ["evaluate.future_tasks=true"], ["evaluate.held_out=moods"]],
    ids=lambda each: each[0],
)
def test_an_encoder_is_refused(bert_folder, tmp_path, overrides):
    with pytest.raises(InputError, match=f"^{overrides[0].partition('=')[0]}.* is an encoder"):
        run_sweep(write_sweep(tmp_path, bert_folder), overrides, out=tmp_path, workers=0)


def test_default_and_random_orders_leave_the_held_out_tasks_out(file):
    assert load_sweep(file, ["orders=null"]).orders == ORDERS[:1]
    assert all(sorted(order) == ORDERS[0] for order in load_sweep(file, ["orders={random: 6}"]).orders)


def test_the_guides_examples_are_planned(file, t5_folder, capsys):
    first, split = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)[:2]
    (example := file.with_name("example.yaml")).write_text(first)
    said = mocl(
        capsys,
        "sweep",
        example,
        "--dry-run",
        "--workers",
        0,
        f"backbone.model={t5_folder}",
        "--out",
        file.parent / "out",
    )
    assert "order 1: animals > colours\n" in said and "the held-out moods" in said
    example.write_text(split)
    assert len(load_sweep(example).orders[0]) == 7


def test_the_report_counts_the_held_out_rows_that_were_trained_on(file, tmp_path, capsys):
    seen = ["data.overlap=keep", f"tasks.twin.test={file.with_name('animals.csv')}"]
    alone = ["methods=no_module", "routers=[]", "orders=[animals]", "evaluate.held_out=[twin]"]
    said = mocl(capsys, "sweep", file, "--out", tmp_path, "--workers", 0, *seen, *alone)
    assert "flatters the scores: 48 of 48 in twin" in " ".join(said.split())
