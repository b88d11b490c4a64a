import json

import numpy as np
import pytest

from mocl_dist import run_sweep
from mocl_dist.driver.steps.preparing import prepare
from mocl_dist.errors import InputError
from mocl_dist.learning.scoring import Scorer
from mocl_dist.registry import Registry
from mocl_dist.spec import load_sweep, read_preset

SAPT_ORDERS = [
    [1572, 363, 1290, 181, 2, 1510, 639, 1729, 73, 1590, 748, 511, 591, 1687, 875],
    [748, 73, 1590, 639, 1572, 1687, 591, 363, 1510, 1729, 181, 511, 2, 1290, 875],
]


def test_mtl5_llama_holds_the_published_recipe():
    spec, t5 = read_preset("mtl5_llama"), read_preset("mtl5_t5")
    assert (spec.tasks, spec.orders, spec.backbone.max_length) == (t5.tasks, t5.orders, 512)
    assert (spec.data.train_per_class, spec.data.validation_per_class) == (16, 32)
    recipe = {"module": "lora", "rank": 4, "alpha": 16, "dropout": 0.1, "lr": 1e-3}
    recipe |= {"epochs": 40, "patience": 5, "batch_size": 8}
    assert all(spec.params.of(task, "mocl").model_dump(include={*recipe}) == recipe for task in spec.tasks)


def test_superni_t5_has_sapts_orders_and_never_validates_on_its_test_files():
    spec = read_preset("superni_t5")
    numbers = {
        name: int(task.local.train.removeprefix("superni/task").split("_")[0])
        for name, task in spec.tasks.items()
    }
    assert [[numbers[name] for name in order] for order in spec.orders] == SAPT_ORDERS
    for task in spec.tasks.values():
        assert (task.local.validation, task.local.test) == (None, task.local.train.replace("train.", "test."))
    with pytest.raises(InputError, match=r"give --data-dir.*CL_Benchmark/SuperNI"):
        load_sweep("superni_t5")


def test_superni_t5_runs_on_files_in_sapts_layout(t5_folder, tmp_path):
    source = read_preset("superni_t5").tasks["sst2"].local
    for name, count in [(source.train, 20), (source.test, 3)]:
        instances = [{"id": n, "input": f"film {n} of {count}", "output": "good"} for n in range(count)]
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"Definition": ["Is it good?"], "Instances": instances}))
    smaller = {
        "backbone.model": str(t5_folder),
        "orders": ["sst2"],
        "params.epochs": 1,
        "tasks.sst2.max_new_tokens": 3,
    }
    tables = run_sweep("superni_t5", smaller, data_dir=tmp_path, out=tmp_path / "out", workers=0)
    scores = [row for row in tables["scores"].to_pylist() if row["router"] == "known"]
    assert [(row["method"], row["metric"], row["rows"]) for row in scores] == [
        (method, "rouge_l", 3) for method in read_preset("superni_t5").methods
    ]


# In the paper's order: each task's epochs, and a right answer that differs from the reference "B cat".
TRACE = {
    "C-STANCE": (5, "B cat."),
    "FOMC": (3, "B cat."),
    "MeetingBank": (7, "B cats"),
    "Py150": (5, "B<STR_LIT> cat"),
    "ScienceQA": (3, "B\nfor another reason"),
    "NumGLUE-cm": (5, "B cat."),
    "NumGLUE-ds": (5, "B cat."),
    "20Minuten": (7, "b Cat"),
}


def test_trace_llama_holds_the_published_recipe():
    spec = read_preset("trace_llama")
    assert (spec.orders, spec.backbone.max_length) == ([list(TRACE)], 1024)
    recipe = {"module": "lora", "rank": 8, "alpha": 32, "dropout": 0.1, "lr": 1e-4, "batch_size": 128}
    for name, (epochs, _) in TRACE.items():
        assert (recipe | {"epochs": epochs}).items() <= dict(spec.params.of(name, "sequential")).items()
        assert (spec.tasks[name].truncate, spec.tasks[name].max_new_tokens) == ("start", 512)
    with pytest.raises(InputError, match=r"give --data-dir.*LLM-CL-Benchmark_5000"):
        load_sweep("trace_llama")


def test_trace_llama_reads_the_official_layout_and_scores_each_task_by_its_own_metric(t5_folder, tmp_path):
    for name in TRACE:
        (tmp_path / "trace" / name).mkdir(parents=True)
        for split, count in [("train", 4), ("eval", 3), ("test", 2)]:
            rows = [{"prompt": f"the {split} film {n}\n", "answer": "B cat"} for n in range(count)]
            (tmp_path / "trace" / name / f"{split}.json").write_text(json.dumps(rows, indent=4))
    smaller = {"backbone.model": str(t5_folder), "methods": "sequential"}
    tasks = prepare(load_sweep("trace_llama", smaller, tmp_path), search=False).tasks
    for name, task in tasks.items():
        assert (len(task.train[0]), len(task.validation[0]), len(task.test)) == (4, 3, 2)
        scorer = Scorer(Registry(), task.info, task.test)
        right, wrong = scorer.row_scores(np.array([TRACE[name][1], "A dog"], object))
        assert right == 1 > wrong
