"""`mocl-dist export --peft`: which runs it writes, and what their model cards say."""

import json
import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import jinja2
import pyarrow as pa
import pytest
import torch
import yaml
from markdown_it import MarkdownIt

from mocl_dist.backbones.sources.identity import identify, load_tokenizer
from mocl_dist.data.rendering import Rendering
from mocl_dist.inference.adapters.card import model_card
from mocl_dist.inference.earlier_prompts import tokenize_as_trained
from mocl_dist.inference.exports import read_export
from mocl_dist.spec import BackboneSpec
from tests.language.sweeps import LORA, exported, predicted, sweep, texts
from tests.spec.test_guide_examples import blocks
from tests.support.commands import mocl
from tests.support.models import tiny_model

PLUGIN = """
from dataclasses import dataclass

import torch

from mocl_dist.plugin import Composition, Method, register


@register("fading", shares_first_stage=True)
class Fading(Method):
    forgets = True

    def mixing_weights(self, lineage, inputs):
        return torch.tensor([0.25, 1.0]).expand(len(inputs), -1)


@register("gated", shares_first_stage=True)
class Gated(Method):
    def mixing_weights(self, lineage, inputs):  # only a very long row would show that it varies
        return torch.tensor(inputs.tokens.lengths < 1000).float()[:, None].expand(-1, 2)


@dataclass(frozen=True)
class Squashed(Composition):
    inner: Composition = None

    def update(self, attention, projection, inputs):
        update = self.inner.update(attention, projection, inputs)
        return None if update is None else update.tanh()


@register("squashed", shares_first_stage=True)
class Squashing(Method):
    def compose(self, kind, lineage, inputs):
        return Squashed(inner=super().compose(kind, lineage, inputs))
"""
SMALL = {
    "params": LORA | {"rank": 2, "alpha": 6, "epochs": 1, "lr": 0.003},
    "data": {"train_rows": 6, "validation_per_class": 2},
    "routers": ["key"],
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    (folder / "mine.py").write_text(PLUGIN)
    methods = ["olora", "per_task", "mocl", "gainlora", "fading", "gated", "squashed"]
    model = tiny_model(folder / "model")
    return sweep(folder, model, ["moods", "fruits"], methods=methods, plugins=["mine.py"], **SMALL)


def export(capsys, results, target, *options, expect=0):
    plugin = results.parents[1] / "mine.py"
    plugins = ["--plugin", plugin] if plugin.exists() else []
    return mocl(capsys, "export", results, target, "--peft", *plugins, *options, expect=expect)


def code_of(card):
    """The card's code blocks by their headings."""
    tokens, blocks = MarkdownIt().parse(card), {}
    for before, token in pairwise(tokens):
        if before.type == "heading_open":
            heading = "loading" if before.tag == "h1" else token.content
        elif token.type == "fence":
            blocks[heading] = token.content
    return blocks


def follow_card(adapter, task, rows):
    """Runs the card's code on each row, and yields the names that it leaves."""
    blocks, names = code_of((adapter / "README.md").read_text()), {}
    exec(blocks["loading"].replace("THIS_FOLDER", str(adapter)), names)
    for row in rows:
        with torch.no_grad():
            exec(blocks[task].replace("the column text", row), names)
        yield names


def assert_labels_as_in_the_sweep(adapter, results, method):
    rows, expected = texts(results, "moods")[:2], predicted(results, "moods", method=method)[:2]
    for names, row in zip(follow_card(adapter, "moods", rows), expected, strict=True):
        if "answers" in names:
            classes, answers = zip(*names["answers"].items(), strict=True)
            tokens = [each for (each,) in names["tokenizer"](answers, add_special_tokens=False)["input_ids"]]
            logits = names["model"](**names["inputs"]).logits[0, -1, tokens]
        else:
            classes, logits = names["classes"], names["logits"]
        confidence, best = logits.softmax(0).max(0)
        assert (classes[best], confidence.item()) == (
            row["prediction"],
            pytest.approx(row["confidence"], 1e-4),
        )


@pytest.mark.parametrize("method", ["olora", "fading"], ids=["a sum of pairs", "a plugin's fixed weights"])
def test_one_adapter_answers_all_tasks_as_the_sweep_did(results, tmp_path, capsys, monkeypatch, method):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "peft", None)  # exporting must not need it
        export(capsys, results, tmp_path / "adapter", "--method", method)
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["target_modules"]) == (4, ["q_proj", "v_proj"])
    assert_labels_as_in_the_sweep(tmp_path / "adapter", results, method)
    with pytest.raises(AssertionError):  # the comparison can tell these runs apart
        assert_labels_as_in_the_sweep(tmp_path / "adapter", results, "per_task")
    (names,) = follow_card(tmp_path / "adapter", "fruits", texts(results, "fruits")[:1])
    written = names["output"][0, names["inputs"]["input_ids"].shape[1] :]
    expected = predicted(results, "fruits", method=method)[0]["prediction"]
    assert names["tokenizer"].decode(written, skip_special_tokens=True).strip() == expected != ""


@pytest.mark.parametrize("method", ["per_task", "mocl"], ids=["its own module", "nothing to weigh yet"])
def test_a_task_is_exported_with_its_own_module(results, tmp_path, capsys, method):
    export(capsys, results, tmp_path / "adapter", "--method", method, "--task", "moods")
    assert list(code_of((tmp_path / "adapter/README.md").read_text())) == ["loading", "moods"]
    assert_labels_as_in_the_sweep(tmp_path / "adapter", results, method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method per_task", "a module for each task; choose one with --task: moods, fruits"),
        ("--method per_task --task mods", 'the run has no "mods"'),
        ("--method mocl", "weighs its modules anew for each row"),
        ("--method gainlora --task moods", "weighs its modules anew for each row"),
        ("--method gated --task fruits", "weighs its modules anew for each row"),
        ("--method squashed --task fruits", "runs a plugin's own code"),
    ],
)
def test_what_cannot_be_exact_is_refused_with_the_reason(results, tmp_path, capsys, options, message):
    assert message in export(capsys, results, tmp_path / "adapter", *options.split(), expect=2)
    assert not list(tmp_path.iterdir())


def test_a_plugin_is_run_only_if_it_is_named_and_a_task_needs_peft(results, tmp_path, capsys):
    command = ["export", results, tmp_path / "adapter", "--method", "fading"]
    assert "give it with --plugin" in mocl(capsys, *command, "--peft", expect=2)
    assert "add --peft" in mocl(capsys, *command, "--task", "moods", expect=2)


def test_a_prefix_is_refused(tmp_path, bert_folder, capsys):
    results = sweep(tmp_path, bert_folder, ["moods"], **SMALL | {"params": {"prefix_length": 2, "epochs": 1}})
    assert "its modules are prefixes" in export(capsys, results, tmp_path / "adapter", expect=2)


@pytest.mark.parametrize("pooling", ["mean", "pooler"])
def test_an_encoder_gets_the_head_that_the_last_stage_retrained(tmp_path, bert_folder, capsys, pooling):
    model = shutil.copytree(bert_folder, tmp_path / "model")
    overrides = [f"backbone.pooling={pooling}"]
    results = sweep(tmp_path, model, ["moods", "animals"], overrides, methods=["multitask"], **SMALL)
    assert "a head for each task" in export(capsys, results, tmp_path / "adapter", expect=2)
    moved = model.rename(tmp_path / "moved")
    export(capsys, results, tmp_path / "adapter", "--task", "moods", "--backbone", moved)
    assert_labels_as_in_the_sweep(tmp_path / "adapter", results, "multitask")


FIELDS = {"title": "title", "translation.de": "body", "class": "kind"}


@pytest.mark.parametrize("appends_end_token", [False, True])
def test_the_cards_prompt_gives_the_tokens_of_training(results, tmp_path, appends_end_token):
    described, _ = read_export(exported(results, "olora"))
    folder = shutil.copytree(described.backbone.model, tmp_path / "model")
    if appends_end_token:
        shutil.copy(tiny_model(tmp_path / "encoder", "mpnet") / "tokenizer.json", folder)
    model = identify(BackboneSpec(model=str(folder), max_length=200), bf16_device=False)
    tokenizer = load_tokenizer(model)
    row = pa.table({column: [f"the column {column}"] for column in FIELDS.values()})
    for rendering in [
        Rendering(FIELDS),
        Rendering(FIELDS, field_names=False, chat_template=True),
        Rendering(FIELDS, '```\n# {title} {{"a": 1}}\n{translation.de}\\ {class} {title}\'s: '),
        Rendering(FIELDS, "{title}"),
        Rendering(FIELDS, "{title}", rule=2),  # an earlier release added a cue to this
    ]:
        task = described.tasks[1].model_copy(update={"rendering": rendering})
        code, names = code_of(model_card(described, [task], model))["fruits"], {"tokenizer": tokenizer}
        exec(re.sub("output = .*", "", code), names)
        (expected,) = tokenize_as_trained(row, rendering, tokenizer, 200, "decoder")
        assert names["inputs"]["input_ids"].tolist() == [expected.tolist()]


def test_the_guide_leads_to_an_adapter_whose_prompt_its_lm_eval_task_repeats(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MOCL_DIST_OUT", raising=False)
    sweep_file, lm_eval_task = blocks("adapters.md", "yaml")
    Path("news.yaml").write_text(sweep_file)
    for task, labels in {
        "topic": ["world", "sports", "business", "science"],
        "mood": ["good", "bad"],
    }.items():
        for file, words in {task: ["the", "my", "this"], f"{task}_test": ["that"]}.items():
            lines = [f"{word} {label},{label}" for label in labels for word in words]
            Path(f"{file}.csv").write_text("\n".join([f"title,{task}", *lines]))
    training, exporting = (shlex.split(line)[1:] for line in blocks("adapters.md", "sh")[0].splitlines())
    mocl(capsys, *training, f"backbone.model={tiny_model(tmp_path / 'model')}", "--workers=0")
    mocl(capsys, *exporting)

    (names,), theirs = follow_card(tmp_path / "adapter", "topic", ["goal"]), yaml.safe_load(lm_eval_task)
    assert jinja2.Template(theirs["doc_to_text"]).render(title=" goal ") == names["prompt"].format(
        title="goal"
    )
    assert [f" {choice}" for choice in theirs["doc_to_choice"]] == list(names["answers"].values())
