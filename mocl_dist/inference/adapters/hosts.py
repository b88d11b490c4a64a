"""The Transformers class that an adapter is loaded onto, and where an encoder's head goes in it."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from mocl_dist.backbones.base import Head
from mocl_dist.backbones.sources.identity import ModelId, fetch_files, settings_of
from mocl_dist.backbones.sources.pretrained import load_model, without_weights
from mocl_dist.learning.weights import named


@dataclass(frozen=True)
class Host:
    auto_class: str  # its name in Transformers
    task_type: str  # its name in PEFT

    def build(self, model: ModelId) -> Any:
        """The model without its weights, from which to read the layers' names."""
        return without_weights(settings_of(model), getattr(transformers, self.auto_class))


DECODER = Host("AutoModelForCausalLM", "CAUSAL_LM")
ENCODER_DECODER = Host("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM")
CLASSIFIER = Host("AutoModelForSequenceClassification", "SEQ_CLS")
ENCODER = Host("AutoModel", "FEATURE_EXTRACTION")  # the head is in a file of its own
HEAD_FILE = "head.safetensors"

# Transformers' classifiers of these types compute what `pooling: pooler` does: a linear layer on the tanh of
# another on the first token. BERT's uses the model's pooler as the inner layer; the others hold their own.
_SHARES_THE_POOLER = ("bert",)
_HOLDS_A_POOLER = ("roberta", "xlm-roberta", "mpnet")


def host_of(model: ModelId) -> Host:
    if model.generates:
        return DECODER if model.family == "decoder" else ENCODER_DECODER
    has_classifier = settings_of(model).config["model_type"] in (*_SHARES_THE_POOLER, *_HOLDS_A_POOLER)
    return CLASSIFIER if has_classifier and model.pooling == "pooler" else ENCODER


def classifier_tensors(model: ModelId, head: Head) -> dict[str, Tensor]:
    """The whole `classifier` module of the `CLASSIFIER` host."""
    if settings_of(model).config["model_type"] in _SHARES_THE_POOLER:
        return named("classifier", head)
    pooler = load_model(fetch_files(model), torch.float32, pooled=True).pooler.dense
    return named("classifier.dense", pooler.state_dict()) | named("classifier.out_proj", head)
