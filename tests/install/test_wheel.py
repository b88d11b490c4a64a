"""A user's commands, from an environment that holds the wheel with no extras. MOCL_TEST_VENV names it."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import openpyxl
import pytest
import sentencepiece

from tests.language.sweeps import LORA, write
from tests.support import commands, models
from tests.support.commands import ROOT, rows, summary
from tests.support.tasks import write_sweep

pytestmark = [
    pytest.mark.wheel,
    pytest.mark.skipif("MOCL_TEST_VENV" not in os.environ, reason="run by `make test-wheel`"),
]

IMPORT_AND_LOAD = """
import importlib, pkgutil, sys

import mocl_dist
from mocl_dist.backbones.sources.identity import identify, load_tokenizer
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.spec.backbone import BackboneSpec

for module in pkgutil.walk_packages(mocl_dist.__path__, "mocl_dist."):
    importlib.import_module(module.name)
for folder in sys.argv[1:]:
    model = identify(BackboneSpec(model=folder, max_length=16), bf16_device=False)
    load_tokenizer(model)
    load_backbone(model, "cpu")
    print("loaded", folder)
"""


@pytest.fixture
def run(tmp_path):
    """Runs one of that environment's programs in a folder outside the checkout."""
    programs = Path(os.environ["MOCL_TEST_VENV"], "bin")
    environment = commands.environment(PATH=f"{programs}{os.pathsep}{os.defpath}")
    del environment["PYTHONPATH"]
    return lambda name, *arguments: commands.run([programs / name, *arguments], env=environment, cwd=tmp_path)


def assert_the_export_predicts_as_the_sweep(run, results, file, task):
    run("mocl-dist", "export", results, "export", "--method", "mocl", "--config", "given")
    output = results.parents[1] / "predicted.jsonl"
    run("mocl-dist", "predict", "export", file, "--task", task, "--output", output)
    found = [json.loads(line) for line in output.read_text().splitlines()]
    expected = rows(results, "predictions", method="mocl", config="given", task=task, router="known")
    expected.sort(key=lambda row: row["row"])
    assert [row["prediction"] for row in found] == [row["prediction"] for row in expected] != []
    assert [row["confidence"] for row in found] == pytest.approx(
        [row["confidence"] for row in expected], abs=1e-3
    )


def t5_with_only_a_sentencepiece_vocabulary(folder):
    """Transformers converts such a vocabulary with packages that it does not require."""
    models.tiny_t5(folder)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"extra_ids": 0}')
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            input=ROOT / "sweeps/demo/tickets.csv",
            model_writer=file,
            vocab_size=200,
            character_coverage=1,
            **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
        )
    return folder


def test_the_package_comes_from_the_wheel_and_no_extra_is_installed(run):
    home = run("python", "-c", "import mocl_dist; print(mocl_dist.__file__)").strip()
    assert Path(home).resolve().is_relative_to(Path(os.environ["MOCL_TEST_VENV"]).resolve())
    installed = {each["name"] for each in json.loads(run("pip", "list", "--format=json").splitlines()[0])}
    assert "torch" in installed and not installed & {"pytest", "peft", "mlflow-skinny", "wandb"}


def test_every_module_imports_and_every_architecture_loads(run, tmp_path):
    kinds = [*models.DECODERS, *models.ENCODERS, *models.ENCODER_DECODERS]
    folders = [models.tiny_model(tmp_path / kind, kind) for kind in kinds]
    assert run("python", "-c", IMPORT_AND_LOAD, *folders).count("loaded") == len(kinds)


def test_the_demo_on_an_encoder_decoder_with_ray_a_search_curves_and_figures(run, tmp_path):
    model = t5_with_only_a_sentencepiece_vocabulary(tmp_path / "t5")
    shorter = ["params.epochs=1", "search.trials=2", "orders=[[tickets, reviews]]", "methods=[mocl]"]
    run("mocl-dist", "sweep", "demo", f"backbone.model={model}", "tracking=tensorboard", *shorter)
    results = tmp_path / "results/demo"
    assert summary(results)["state"] == "finished" and rows(results, "trials")
    assert (results / "report.html").is_file() and list(results.rglob("*tfevents*"))
    run("mocl-dist", "report", results, "--figures", "figures")
    assert list((tmp_path / "figures").glob("*.pdf"))
    file = shutil.copy(ROOT / "sweeps/demo/tickets_test.csv", tmp_path)
    assert_the_export_predicts_as_the_sweep(run, results, file, "tickets")


def test_an_encoder_with_deepspeed_and_a_workbook(run, bert_folder, tmp_path):
    engine = "deepspeed" if sys.platform == "linux" else "torch"
    file = write_sweep(tmp_path, bert_folder, orders=[["moods", "animals"]], engine=engine)
    run("python", "-m", "mocl_dist.sweep", file, "--workers", 0)
    workbook = openpyxl.Workbook()
    for row in csv.reader((tmp_path / "moods_test.csv").read_text().splitlines()):
        workbook.active.append(row)
    workbook.save(tmp_path / "moods.xlsx")
    assert_the_export_predicts_as_the_sweep(run, tmp_path / "results/tiny", "moods.xlsx", "moods")


def test_a_decoder_that_classifies_and_generates(run, tmp_path):
    model = models.tiny_model(tmp_path / "llama")
    file = write(tmp_path, model, ["moods", "fruits"], params=LORA | {"epochs": 1})
    run("mocl-dist", "sweep", file, "--workers", 0)
    assert_the_export_predicts_as_the_sweep(run, tmp_path / "results/tiny", "fruits_test.jsonl", "fruits")
    task = ["--task", "animals", "--train", "animals.csv", "--text", "text", "--label", "label"]
    assert "moods, fruits, animals" in run("mocl-dist", "learn", "export", *task, "--output", "more")
