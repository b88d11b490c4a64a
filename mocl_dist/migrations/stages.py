"""The entries of the store: stages, unfinished stages and scores."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from torch import Tensor

_STACKED = ("query", "value")
_SIDE = re.compile("(?<![A-Za-z])(down|up)(?![A-Za-z])")  # also within a name, as in "importance_down"


def upgraded_facts(facts: dict[str, Any], file: bytes) -> dict[str, Any]:
    """Adds `sizes`, from its weights file's header, to an old record that held only the module's size."""
    if "recipe" not in facts or "sizes" in facts:
        return facts
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    sizes: Counter[str] = Counter()
    for name, tensor in header.items():
        sizes[name.partition(".")[0]] += math.prod(tensor["shape"])
    return facts | {"sizes": dict(sizes)}


def upgraded_tensors(tensors: dict[str, Tensor], kind: str) -> dict[str, Tensor]:
    """LoRA's query and value used to be stacked in one `down` and one `up`. Now each has its own pair.

    Tensors that mirror the module, such as EWC's Fisher information and Adam's moments, are split with it.
    """
    shapes = {
        name.rpartition(".")[2]: tensor.shape
        for name, tensor in tensors.items()
        if name.removeprefix("now.") in ("module.down", "module.up")
    }
    if kind != "lora" or len(shapes) < 2:
        return tensors
    upgraded = {}
    for name, tensor in tensors.items():
        side = _SIDE.search(name)
        is_step = name.startswith("optimizer.") and name.endswith(".step")
        if side is None or not (is_step or tensor.shape == shapes[side[0]]):
            upgraded[name] = tensor
            continue
        for number, projection in enumerate(_STACKED):
            split = f"{name[: side.end()]}.{projection}{name[side.end() :]}"
            upgraded[split] = tensor.clone() if is_step else tensor[:, number].contiguous()
    return upgraded


def upgraded_checkpoint(tensors: dict[str, Tensor], kind: str, validation_rows: int) -> dict[str, Tensor]:
    """Converts a checkpoint's tensors, and adds the validation difficulty that the first release lacked."""
    unknown = {"difficulty": tensors["now.key"].new_zeros(validation_rows).double()}
    return unknown | upgraded_tensors(tensors, kind)


def upgraded_predictions(stored: pa.Table, metric: str, labels: pa.Array) -> pa.Table:
    """Adds the row scores that the first release did not store, if the metric is accuracy."""
    if "score" in stored.column_names or metric != "accuracy":
        return stored
    return stored.append_column("score", pc.equal(labels, stored["prediction"]).cast(pa.float64()))
