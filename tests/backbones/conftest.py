from functools import cache, partial

import pytest

from mocl_dist.backbones.sources.identity import identify
from mocl_dist.spec.backbone import BackboneSpec
from tests.support.models import tiny_bert, tiny_flan, tiny_roberta, tiny_t5

MAKERS = {
    # Distances in the tests pass this maximum.
    "t5": partial(
        tiny_t5, teachable=False, relative_attention_num_buckets=8, relative_attention_max_distance=10
    ),
    "teachable_t5": tiny_t5,
    "flan": tiny_flan,
    "shallow_decoder": partial(tiny_t5, teachable=False, num_layers=3, num_decoder_layers=1),
    "bert": tiny_bert,
    "roberta": tiny_roberta,
    "xlmr": partial(tiny_roberta, model_type="xlm-roberta"),
}
ENCODERS = ("bert", "roberta", "xlmr")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("t5")` is a ModelId. It has no dropout unless asked, so that it can be compared."""

    @cache
    def folder(name, dropout):
        fields = (
            ("hidden_dropout_prob", "attention_probs_dropout_prob") if name in ENCODERS else ("dropout_rate",)
        )
        return MAKERS[name](tmp_path_factory.mktemp(name), **dict.fromkeys(fields, dropout))

    def model(name, dropout=0.0, **spec):
        return identify(BackboneSpec(model=str(folder(name, dropout)), **spec), bf16_device=False)

    return model
