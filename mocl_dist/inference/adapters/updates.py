"""The low-rank updates that a run applies to every row, or the reason why it has none.

The method's own composition decides this, so it holds for a plugin as it does for a built-in method.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch

from mocl_dist.backbones.base import Backbone
from mocl_dist.errors import InputError
from mocl_dist.learning.inputs import Inputs
from mocl_dist.learning.predicting import Predictor
from mocl_dist.learning.weights import TaskWeights
from mocl_dist.modules.lora import Factors, LoraComposition
from mocl_dist.modules.prefix import Prefix
from mocl_dist.registry import Registry

_PREFIX = "its modules are prefixes, and no LoRA adapter computes the same; train with params.module=lora"
_BY_ROW = (
    "it weighs its modules anew for each row, and an adapter applies one update to all rows; choose a "
    "--method whose weights are fixed, such as per_task or olora"
)
_OWN_CODE = "its composition runs a plugin's own code, and an adapter can hold only LoRA's pairs"


class _UnseenRows(Inputs):
    """Two rows that may be counted, but not read.

    Trying sample rows could not show that all rows get the same update. Not reading them does.
    """

    def __init__(self) -> None:
        pass

    def __len__(self) -> int:
        return 2

    def __getattr__(self, name: str) -> Any:
        raise not_exact(_BY_ROW)


def not_exact(reason: str) -> InputError:
    return InputError(
        f"--peft: this run cannot be stored exactly, because {reason}. Without --peft, it can be exported "
        "for `mocl-dist predict`"
    )


@torch.no_grad()
def fixed_updates(registry: Registry, lineage: Sequence[TaskWeights]) -> Factors:
    """Each projection's A and scaled Bᵀ, in which the lineage's modules are stacked along the rank."""
    predictor = Predictor(cast(Backbone, None), registry=registry)  # composing never runs the backbone
    if isinstance(predictor.kind_of(lineage[-1].config), Prefix):
        raise not_exact(_PREFIX)
    composition = predictor.compose(lineage, _UnseenRows())
    if composition.prefix_length:
        raise not_exact(_PREFIX)
    if not isinstance(composition, LoraComposition) or type(composition).update is not LoraComposition.update:
        raise not_exact(_OWN_CODE)
    weights = composition.mixing_weights
    if weights is None:
        return composition.factors
    if not (weights == weights[0]).all():
        raise not_exact(_BY_ROW)
    return {name: (down, up * weights[0, :, None]) for name, (down, up) in composition.factors.items()}
