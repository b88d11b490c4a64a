from pathlib import Path

import pyarrow as pa
import pytest

from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec, load_sweep, read_preset

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "data"
KEEP = DataSpec(overlap="keep")
PAIR, SENTENCES = ["premise", "hypothesis"], ["sentence1", "sentence2"]
# task: its text columns, label column, number of classes and test split on the hub
HUB = {
    "agnews": (["text"], "label", 4, "test"),
    "dbpedia": (["title", "content"], "label", 14, "test"),
    "yahoo": (["question_title", "question_content", "best_answer"], "topic", 10, "test"),
    "yelp": (["text"], "label", 5, "test"),
    "imdb": (["text"], "label", 2, "test"),
    "mnli": (PAIR, "label", 3, "validation_matched"),
    "cb": (PAIR, "label", 3, "validation"),
    "rte": (SENTENCES, "label", 2, "validation"),
    "wic": (["word", *SENTENCES], "label", 2, "validation"),
    "copa": (["premise", "choice1", "choice2", "question"], "label", 2, "validation"),
    "qqp": (["question1", "question2"], "label", 2, "validation"),
    "boolq": (["question", "passage"], "label", 2, "validation"),
    "multirc": (["paragraph", "question", "answer"], "label", 2, "validation"),
    "sst2": (["sentence"], "label", 2, "validation"),
}


def hub_folder(folder, splits, config=None):
    """A data set's repository, as the hub lays it out."""
    files = ", ".join(f"{{split: {split}, path: {split}.parquet}}" for split in splits)
    for split, rows in splits.items():
        rows.to_parquet(folder / f"{split}.parquet")
    card = f"---\nconfigs: [{{config_name: {config or 'default'}, data_files: [{files}]}}]\n---\n"
    (folder / "README.md").write_text(card)
    return str(folder)


def test_presets_read_the_columns_of_the_hub(tmp_path, offline_datasets):
    datasets, spec = offline_datasets, load_sweep("long15_t5")
    for name, (columns, label, classes, test) in HUB.items():
        rows = datasets.Dataset.from_dict(
            {column: [f"<{column}>"] * classes for column in columns} | {label: list(range(classes))}
        ).cast_column(label, datasets.ClassLabel(names=[f"spelt {n}" for n in range(classes)]))
        source = spec.tasks[name]
        hub = hub_folder(tmp_path / name, {"train": rows, test: rows.select([1])}, source.hub_config)
        task = load_task(name, source.model_copy(update={"hub": hub}), spec.data)
        (row,) = task.test.to_pylist()
        assert (len(task.classes), row["label"]) == (classes, task.classes[1])
        assert all(f"<{column}>" in row["text"] for column in columns)


@pytest.mark.parametrize(
    ("name", "data_set"),
    [
        ("news", "agnews"),
        ("related_questions", "yahoo"),
        ("related_articles", "dbpedia"),
        ("unrelated_reviews", "yelp"),
        ("unrelated_articles", "dbpedia"),
    ],
)
def test_transfer_takes_the_same_classes_from_the_hub_and_from_files(name, data_set, offline_datasets):
    datasets, tasks = offline_datasets, read_preset("transfer").tasks
    columns, label, classes, _ = HUB[data_set]
    numbers = list(range(classes))
    rows = datasets.Dataset.from_dict(
        {column: list(map(str, numbers)) for column in columns} | {label: numbers}
    )
    rows = rows.cast_column(label, datasets.ClassLabel(num_classes=classes))
    local = tasks[name].local
    from_one = pa.table({column: [n + 1 for n in numbers] for column in local.columns})
    on_hub, in_files = (
        load_task(name, TaskSpec(**dict(source) | {"hub": None, "train": table, "test": table}), KEEP)
        for source, table in [(tasks[name], rows), (local, from_one)]
    )
    assert on_hub.test.select(["row", "label"]) == in_files.test.select(["row", "label"])
    first = set(tasks["news"].labels.values())
    assert set(on_hub.classes) & first == (set() if name.startswith("unrelated") else first)


def test_amazon_counts_stars_from_one_and_may_lack_a_title(tmp_path, offline_datasets):
    columns = {"class_index": [1, 5], "review_title": [None, "t"], "review_text": ["a", "b"]}
    rows = offline_datasets.Dataset.from_dict(columns)
    hub = hub_folder(tmp_path / "hub", {"train": rows, "test": rows})
    source = load_sweep("mtl5_t5").tasks["amazon"].model_copy(update={"hub": hub})
    assert load_task("amazon", source, KEEP).test.select(["row", "text", "label"]).to_pydict() == {
        "row": [0, 1],
        "text": ["content: a", "title: t content: b"],
        "label": ["terrible", "wonderful"],
    }


def test_afrisenti_takes_its_published_splits(tmp_path, offline_datasets):
    rows = offline_datasets.Dataset.from_dict(
        {"tweet": list("abc"), "label": ["negative", "positive", "neutral"]}
    )
    splits = {"train": rows, "validation": rows.select([0, 1]), "test": rows.select([2])}
    spec = load_sweep("afrisenti_xlmr")
    hub = hub_folder(tmp_path / "hub", splits, "twi")
    task = load_task("twi", spec.tasks["twi"].model_copy(update={"hub": hub}), spec.data)
    assert (len(task.train), len(task.validation), task.test["text"].to_pylist()) == (3, 2, ["c"])
    with pytest.raises(InputError, match='no split "tests"; did you mean "test"'):
        load_task("twi", TaskSpec(hub=hub, hub_config="twi", text="tweet", test="tests"), spec.data)
    with pytest.raises(InputError, match=r"cannot be loaded.*--data-dir"):
        load_task("twi", TaskSpec(hub=hub, hub_config="absent"), spec.data)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the benchmark samples")
@pytest.mark.parametrize("preset", ["long15_t5", "wos_bert", "afrisenti_xlmr"])
def test_presets_read_the_benchmark_samples(preset):
    spec = load_sweep(preset, data_dir=SAMPLES)
    for name, source in spec.tasks.items():
        task = load_task(name, source, spec.data)
        assert set(task.test["label"].to_pylist()) == set(task.classes)
        assert not [finding for finding in task.findings if "left out" in finding]
        if preset == "afrisenti_xlmr":
            assert spec.published.rows[name].items() <= task.available.items()
        elif preset == "long15_t5":
            assert task.classes == tuple(load_sweep(preset).tasks[name].labels.values())
