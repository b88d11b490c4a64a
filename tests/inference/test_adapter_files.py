"""PEFT loads an adapter strictly, and gives our logits, on every family in the manual."""

import json
from functools import partial

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from mocl_dist.backbones.sources.identity import identify
from mocl_dist.errors import InputError
from mocl_dist.inference.adapters.writing import adapter_files
from mocl_dist.inference.exports import write_folder
from mocl_dist.spec import BackboneSpec
from tests.backbones.cases import PROJECTIONS, Case, assert_same, backbone_of
from tests.support.models import (
    DECODERS,
    ENCODER_DECODERS,
    ENCODERS,
    tiny_bert,
    tiny_flan,
    tiny_model,
    tiny_roberta,
    tiny_t5,
)

MAKERS = {name: partial(tiny_model, model_type=name) for name in DECODERS | ENCODERS | ENCODER_DECODERS} | {
    "t5": partial(tiny_t5, teachable=False),
    "flan": tiny_flan,
    "bert": tiny_bert,
    "roberta": tiny_roberta,
    "xlm-roberta": partial(tiny_roberta, model_type="xlm-roberta"),
}
CLASSES = {
    "CAUSAL_LM": transformers.AutoModelForCausalLM,
    "SEQ_2_SEQ_LM": transformers.AutoModelForSeq2SeqLM,
    "SEQ_CLS": transformers.AutoModelForSequenceClassification,
    "FEATURE_EXTRACTION": transformers.AutoModel,
}
# Their layers have the names of Llama's, Flan-T5's or BERT's.
LIKE_ANOTHER = ("qwen2", "mistral", "gemma", "gemma2", "gemma3_text", "mt5", "roberta", "xlm-roberta")
EVERYTHING = [*PROJECTIONS, "feed_forward"]
ANSWER = [11, 12]


def check_logits(folder, name, projections, pooling="mean", **settings):
    """Two modules of different ranks, stacked. Returns the adapter's configuration."""
    saved = MAKERS[name](folder / "model", **settings)
    model = identify(BackboneSpec(model=str(saved), pooling=pooling), bf16_device=False)
    backbone = backbone_of(model)
    case = Case.of(backbone, "lora", sizes=(2, 3), lengths=(9,), alpha=4, projections=projections)
    composition, head, ids = case.kind.concatenate(case.modules), case.readout.head, torch.tensor(case.rows)
    write_folder(folder / "adapter", adapter_files(model, composition.factors, head))

    config = json.loads((folder / "adapter/adapter_config.json").read_text())
    with torch.no_grad():
        theirs = logits_in_peft(folder / "adapter", config, ids, pooling)
        if model.generates:
            decoding = backbone.network.eval().start(ids, torch.ones_like(ids).bool(), composition)
            assert_same([decoding.read(torch.tensor([ANSWER]), last=3)], [theirs], 1e-5)
        else:
            classes = torch.arange(theirs.shape[1])[:, None]
            losses = [backbone.loss(case.tokens, each, composition, case.readout, False) for each in classes]
            assert_same([-torch.stack(losses)], [theirs[0].log_softmax(0)], 1e-5)
    return config


def logits_in_peft(adapter, config, ids, pooling):
    kind = config["task_type"]
    options = {"attn_implementation": "eager", "use_kernels": False} | (
        {"num_labels": 5} if kind == "SEQ_CLS" else {}
    )
    source = CLASSES[kind].from_pretrained(config["base_model_name_or_path"], **options)
    model = peft.PeftModel.from_pretrained(source, adapter, strict_adapter_check="error")
    if kind == "CAUSAL_LM":
        return model(torch.tensor([[*ids[0], *ANSWER]])).logits[:, -3:]
    if kind == "SEQ_2_SEQ_LM":
        return model(ids, decoder_input_ids=torch.tensor([[0, *ANSWER]])).logits
    if kind == "SEQ_CLS":
        return model(ids).logits
    hidden, head = model(ids).last_hidden_state, load_file(adapter / "head.safetensors")
    return (hidden.mean(1) if pooling == "mean" else hidden[:, 0]) @ head["weight"].T + head["bias"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in LIKE_ANOTHER else []) for name in MAKERS]
)
def test_every_projection_of_every_family(tmp_path, name):
    check_logits(tmp_path, name, EVERYTHING)


@pytest.mark.parametrize("name", ["phi3", "bloom"], ids=["in turn", "by head"])
def test_a_fused_layer_holds_only_the_projections_that_were_adapted(tmp_path, name):
    config = check_logits(tmp_path, name, ["query", "value", "output"])
    assert config["r"] == 10 and list(config["rank_pattern"].values()) == [5]


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "mpnet"])
def test_a_head_on_the_pooler_goes_into_transformers_classifier(tmp_path, name):
    """Their attention's output is also named "output.dense", and must not be taken for the feed-forward's."""
    assert check_logits(tmp_path, name, ["value", "feed_forward"], "pooler")["task_type"] == "SEQ_CLS"


def test_deberta_v3_is_refused_only_where_peft_would_also_adapt_its_positions(tmp_path):
    check_logits(tmp_path / "exact", "deberta-v2", ["value", "output"], "cls", share_att_key=True)
    with pytest.raises(InputError, match=r"table of positions.*params.projections=\[value, output\]"):
        check_logits(tmp_path / "inexact", "deberta-v2", ["query", "value"], share_att_key=True)
