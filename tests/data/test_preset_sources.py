from pathlib import Path

import pytest

from mocl_dist.data.tasks import load_task
from mocl_dist.errors import InputError
from mocl_dist.spec import DataSpec, TaskSpec, load_sweep

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "data"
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


def test_amazon_counts_stars_from_one_and_may_lack_a_title(tmp_path, offline_datasets):
    columns = {"class_index": [1, 5], "review_title": [None, "t"], "review_text": ["a", "b"]}
    rows = offline_datasets.Dataset.from_dict(columns)
    hub = hub_folder(tmp_path / "hub", {"train": rows, "test": rows})
    source = load_sweep("mtl5_t5").tasks["amazon"].model_copy(update={"hub": hub})
    assert load_task("amazon", source, DataSpec(overlap="keep")).test.select(
        ["row", "text", "label"]
    ).to_pydict() == {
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
