"""A generative stage, from its file to each epoch's score, against a script on Transformers and PEFT."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from rouge_score.rouge_scorer import RougeScorer

from mocl_dist.learning.trainer import Trainer
from mocl_dist.modules.lora import lora_factors
from tests.language.sweeps import write, write_fruits
from tests.support.inline import Inline
from tests.support.models import tiny_flan

TEMPLATE = "{text} answer"
# One batch holds every row, so their order does not matter.
PARAMS = {"module": "lora", "rank": 4, "alpha": 32, "lr": 0.002, "epochs": 8, "patience": 8, "batch_size": 60}


def flan_t5_small(folder, **settings):
    files = snapshot_download("google/flan-t5-small", allow_patterns=["*.json", "*.safetensors"])
    shutil.copytree(files, folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


class Script:
    """It takes nothing from the product but the random start of LoRA's A."""

    def __init__(self, folder, module):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        config = peft.LoraConfig(r=PARAMS["rank"], lora_alpha=PARAMS["alpha"], target_modules=["q", "v"])
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
        self.model = peft.inject_adapter_in_model(config, model)
        for projection, (downs, _) in lora_factors(module).items():
            layers = [layer for path, layer in model.named_modules() if path.endswith(f".{projection[0]}")]
            for layer, down in zip(layers, downs, strict=True):
                layer.lora_A["default"].weight.data = down.detach().clone()
        self.optimizer = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], PARAMS["lr"])

    def step(self, file):
        prompts, references = self._read(file)
        answers = self.tokenizer([first for first, *_ in references], padding=True, return_tensors="pt")
        loss = self.model(**prompts, labels=answers.input_ids.where(answers.attention_mask == 1, -100)).loss
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def score(self, file):
        (prompts, references), scorer = self._read(file), RougeScorer(["rougeL"], use_stemmer=True)
        outputs = self.model.generate(**prompts, max_new_tokens=6, do_sample=False, use_cache=False)
        pairs = zip(references, self.tokenizer.batch_decode(outputs, skip_special_tokens=True), strict=True)
        return sum(scorer.score_multi(*pair)["rougeL"].fmeasure for pair in pairs) / len(references)

    def _read(self, file):
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        prompts = self.tokenizer([TEMPLATE.format(**row) for row in rows], padding=True, return_tensors="pt")
        return prompts, [row["answer"] for row in rows]


@pytest.mark.parametrize("make", [tiny_flan, pytest.param(flan_t5_small, marks=pytest.mark.pretrained)])
def test_each_epochs_loss_and_score_are_the_scripts(tmp_path, make):
    model, validation = make(tmp_path / "model", dropout_rate=0.0), write_fruits(tmp_path / "dev.jsonl", 9, 2)
    file = write(tmp_path, model, ["fruits"], TEMPLATE, params=PARAMS, data={})
    inline = Inline(file, tmp_path / "out", f"tasks.fruits.validation={validation}")
    trainer = Trainer(inline.task("mocl", 0))
    script = Script(model, trainer.weights.module)
    while not trainer.done:
        epoch = trainer.run_epoch()
        assert epoch.loss == pytest.approx(script.step(tmp_path / "fruits.jsonl"), rel=1e-3)
        assert epoch.validation == pytest.approx(script.score(validation))
    first, *later = trainer.epochs
    assert later[-1].loss < first.loss and max(each.validation for each in later) > first.validation
