import numpy as np
import torch
from transformers import LlamaConfig

from benchmarks import language_memory, language_speed, untrained
from benchmarks.language_speed import ALPHA, PLANS, RANK, Script
from benchmarks.workload import LABELS, Split
from mocl_dist import load_results
from mocl_dist.backbones.base import Readout
from mocl_dist.registry import Registry
from mocl_dist.results.files import read_manifest
from mocl_dist.store import Folder
from tests.backbones.cases import assert_identical, assert_same
from tests.language.sweeps import LORA, sweep
from tests.support.models import WORDS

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


def test_the_untrained_scores_are_those_of_a_sweep_that_learns_nothing(llama, tmp_path):
    params, test = LORA | {"epochs": 1, "lr": 1e-12}, tmp_path / "any_word.csv"
    # References that even random words match in part.
    test.write_text("text,answer\n" + "".join(f"{WORDS[n]},{' '.join(WORDS[n:])}\n" for n in range(8)))
    order, overrides = ["animals", "fruits"], [f"tasks.fruits.test={test}"]
    results = sweep(tmp_path, llama, order, overrides, params=params, seeds=[0, 1])
    spec = read_manifest(Folder.at(results)).spec
    before = untrained.untrained_scores(spec)
    assert all(len(set(rows.values())) > 1 for rows in before.values())
    assert untrained.trained_scores(spec, load_results(results)["predictions"]) == {0: before, 1: before}


def test_a_gain_is_paired_by_row_and_averaged_over_seeds_and_then_tasks(capsys):
    before = {"a": {0: 0.0, 1: 1.0}, "b": {0: 0.5, 1: 0.5, 2: 0.5}}
    first = {"a": {1: 1.0, 0: 0.6}, "b": {0: 0.6, 1: 0.6, 2: 0.6}}
    untrained.print_table(before, {0: first, 7: first | {"a": {0: 0.2, 1: 1.0}}})
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "| a | 2 | 50.0 | 70.0 | 20.0 ± 39.2 | 30.0 | 10.0 |",  # gains of 40 and 0: a standard error of 20
        "| b | 3 | 50.0 | 60.0 | 10.0 ± 0.0 | 10.0 | 10.0 |",
        "| Mean | 5 | 50.0 | 65.0 | 15.0 ± 19.6 | 20.0 | 10.0 |",
    ]
