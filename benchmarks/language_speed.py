"""A dbpedia epoch of `mtl5_llama`, beside a script on Transformers and PEFT.

`python -m benchmarks.language_speed`. Weights and tokens are random, so nothing is downloaded.
"""

import argparse
import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import peft
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.workload import BATCH_SIZE, LABELS, MODULES, Split, timed
from mocl_dist.backbones.base import Backbone
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.loading import open_device
from mocl_dist.backbones.networks.adapting import open_attention
from mocl_dist.backbones.networks.batching import padded, send
from mocl_dist.backbones.networks.wrapped import WrappedDecoder
from mocl_dist.data.rows import Rows, TaskInfo
from mocl_dist.data.tokens import Tokens
from mocl_dist.learning.config import TrainConfig
from mocl_dist.learning.inputs import Examples, inputs_of
from mocl_dist.learning.predicting import Predictor
from mocl_dist.learning.task import Task
from mocl_dist.learning.trainer import Trainer
from mocl_dist.learning.weights import TaskWeights

RANK, ALPHA, DROPOUT, RATE = 4, 16, 0.1, 1e-3
NAMES = tuple(map(str, range(len(LABELS))))


@dataclass(frozen=True)
class Plan:
    layers: int
    width: int
    inner: int  # of the feed-forward layers
    heads: tuple[int, int]  # of queries, and of keys and values
    vocabulary: int
    train_rows: int
    score_rows: int
    score_batch: int  # the script's

    def model(self) -> Any:
        torch.manual_seed(0)
        config = LlamaConfig(
            num_hidden_layers=self.layers,
            hidden_size=self.width,
            intermediate_size=self.inner,
            num_attention_heads=self.heads[0],
            num_key_value_heads=self.heads[1],
            vocab_size=self.vocabulary,
        )
        return LlamaForCausalLM(config).requires_grad_(False)


PLANS = {
    "cuda": Plan(22, 2048, 5632, (32, 4), 32000, 224, 448, 64),  # TinyLlama's shape
    "cpu": Plan(4, 576, 1536, (9, 3), 49152, 16, 32, 8),  # four of SmolLM2-135M's 30 layers
    "smoke": Plan(1, 32, 32, (4, 2), 200, 8, 12, 8),
}


class Script:
    """One LoRA module. Rows are padded on the right to their batch's longest, so that attention needs no
    mask. It computes logits only for answers, and scores sorted rows by the labels' first tokens."""

    def __init__(self, source: Any, device: torch.device, dropout: float = DROPOUT) -> None:
        config = peft.LoraConfig(
            r=RANK, lora_alpha=ALPHA, lora_dropout=dropout, target_modules=["q_proj", "v_proj"]
        )
        self.model: Any = peft.get_peft_model(copy.deepcopy(source).to(device), config).get_base_model()
        self.device, self.first_tokens = device, torch.tensor([label[0] for label in LABELS], device=device)
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0, fused=True)

    def epoch(self, train: Split, score: Split, score_batch: int) -> None:
        self.model.train()
        for rows in np.arange(len(train)).reshape(-1, BATCH_SIZE):
            self.loss(train, rows).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        self.score(score, score_batch)

    def loss(self, split: Split, rows: np.ndarray) -> Tensor:
        pairs = list(zip(split.tokens.take(rows), (LABELS[n] for n in split.labels[rows]), strict=True))
        hidden = self._hidden(Tokens.of([[*prompt, *label[:-1]] for prompt, label in pairs]))
        places = [
            row * hidden.shape[1] + len(prompt) - 1 + step
            for row, (prompt, label) in enumerate(pairs)
            for step in range(len(label))
        ]
        answers = [token for _, label in pairs for token in label]
        logits = self.model.lm_head(hidden.flatten(0, 1)[send(torch.tensor(places), self.device)])
        return F.cross_entropy(logits.float(), send(torch.tensor(answers), self.device))

    @torch.no_grad()
    def score(self, split: Split, batch_size: int) -> Tensor:
        self.model.eval()
        order, choices = np.argsort(-split.tokens.lengths), []
        for start in range(0, len(split), batch_size):
            rows = split.tokens.take(order[start : start + batch_size])
            last = self._hidden(rows)[torch.arange(len(rows)), torch.tensor(rows.lengths - 1)]
            choices.append(F.linear(last, self.model.lm_head.weight[self.first_tokens]).argmax(-1))
        return torch.cat(choices).cpu()[np.argsort(order)]

    def _hidden(self, rows: Tokens) -> Tensor:
        return self.model.model(send(padded(rows, 0)[0], self.device), use_cache=False).last_hidden_state


def new_backbone(source: Any, device: torch.device) -> Backbone:
    source = copy.deepcopy(source)
    open_attention(source)
    return FrozenBackbone(WrappedDecoder(source, []), device, "torch")


def new_trainer(backbone: Backbone, train: Split, score: Split, modules: int) -> Trainer:
    """It scores every row in every epoch, as the script does."""
    config = TrainConfig(
        TaskInfo("dbpedia", NAMES, NAMES, LABELS, "accuracy"),
        "mocl" if modules > 1 else "per_task",
        0,
        "lora",
        RANK,
        RATE,
        epochs=40,
        patience=40,
        batch_size=BATCH_SIZE,
        module_params={"alpha": ALPHA, "dropout": DROPOUT},
    )
    predictor, draws, history = Predictor(backbone), torch.Generator().manual_seed(0), []
    for _ in range(modules - 1):
        module = predictor.kind_of(config).create(backbone.geometry, RANK, draws)
        stage = TaskWeights(config, module, torch.rand(backbone.geometry.width, generator=draws), {})
        history.append(TaskWeights.from_tensors(config, stage.tensors(), backbone.device))

    def examples(split: Split) -> Examples:
        rows = Rows(split.tokens, split.labels, NAMES, "")
        return Examples(config.task, rows, inputs_of(backbone, split.tokens, lambda: split.embeddings))

    return Trainer(Task(predictor, config, history, examples(train), examples(score)), whole_curves=True)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """On a CPU, those of this process alone, which a busy machine changes little."""
    started = time.process_time()
    elapsed = timed(work, device)
    return time.process_time() - started if device.type == "cpu" else elapsed


def compare(plan: Plan, device: torch.device, repeats: int) -> dict[str, float]:
    """The best of `repeats`, taken in turns."""
    source = plan.model().to(torch.bfloat16 if device.type == "cuda" else torch.float32)
    train, score = (Split.random(rows, plan.width) for rows in (plan.train_rows, plan.score_rows))
    script, backbone = Script(source, device), new_backbone(source, device)
    works: dict[str, Callable[[], object]] = {
        "Transformers and PEFT": lambda: script.epoch(train, score, plan.score_batch),
        "One module": new_trainer(backbone, train, score, 1).run_epoch,
        f"MoCL over {MODULES} modules": new_trainer(backbone, train, score, MODULES).run_epoch,
        "Embedding the rows, once for all epochs": lambda: [backbone.embed(x.tokens) for x in (train, score)],
    }
    rounds = [[seconds(work, device) for work in works.values()] for _ in range(repeats)]
    return dict(zip(works, np.min(rounds, 0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    plan = PLANS[options.device]
    results = compare(plan, open_device(options.device), options.repeats)
    print(f"{options.device}, {torch.get_num_threads()} threads, torch {torch.__version__}; {plan}\n")
    print("| Work | Seconds | Of the script's time |\n|---|---|---|")
    for name, taken in results.items():
        print(f"| {name} | {taken:.2f} | {taken / next(iter(results.values())):.2f} |")


if __name__ == "__main__":
    main()
