"""Which model a sweep means, settled without loading its weights."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelId:
    model: str  # a hub id or an absolute folder
    revision: str | None  # the hub's commit
    digest: str  # of the weights, configuration and tokenizer; the same wherever they are kept
    family: Literal["t5", "encoder"]
    max_length: int
    precision: Literal["bf16", "fp32"]
    pooling: str | None  # None for T5
