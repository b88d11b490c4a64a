import numpy as np
import torch
from transformers import LlamaConfig

from benchmarks import language_memory, language_speed
from benchmarks.language_speed import ALPHA, PLANS, RANK, Script
from benchmarks.workload import LABELS, Split
from mocl_dist.backbones.base import Readout
from mocl_dist.registry import Registry
from tests.backbones.cases import assert_identical, assert_same

CPU = torch.device("cpu")


def test_the_speed_benchmark_runs():
    assert len(language_speed.compare(PLANS["smoke"], CPU, 1)) == 4


def test_the_script_computes_what_the_product_does():
    source, split = PLANS["smoke"].model(), Split.random(12, 32)
    script, ours = Script(source, CPU, dropout=0.0), language_speed.new_backbone(source, CPU)
    attention, module = script.model.model.layers[0].self_attn, {}
    for name, linear in [("query", attention.q_proj), ("value", attention.v_proj)]:
        module[f"down.{name}"] = linear.lora_A["default"].weight[None]
        module[f"up.{name}"] = torch.nn.init.normal_(linear.lora_B["default"].weight).T[None]
    composition, readout = Registry().kind("lora", alpha=ALPHA).mix([module], None, RANK), Readout(LABELS, {})

    assert_identical(script.score(split, 4), ours.choose(split.tokens, composition, readout).classes)
    loss = ours.loss(split.tokens, torch.from_numpy(split.labels), composition, readout)
    trained = script.optimizer.param_groups[0]["params"]
    assert_same(*([x, *torch.autograd.grad(x, trained)] for x in (script.loss(split, np.arange(12)), loss)))


def test_live_bytes_are_the_most_held_at_once():
    with language_memory.LiveBytes([weight := torch.empty(10)]) as count:
        for _ in range(3):
            torch.empty(100).view(10, 10).add_(weight)
    assert (count.peak, count.live) == (440, 40)


def test_a_7b_model_trains_on_8_rows_of_512_within_40_gb():
    """From two depths, since every further layer adds the same."""
    one, two = (
        language_memory.training_bytes(LlamaConfig(num_hidden_layers=n), "lora", True) for n in (1, 2)
    )
    assert 2 * 6.7e9 < one + 31 * (two - one) < 40e9
