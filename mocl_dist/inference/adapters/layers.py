"""Turns our updates into one LoRA pair for each linear layer of the Transformers model, as PEFT has them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from mocl_dist.backbones.networks.blocks import find_blocks, find_feed_forwards, geometry_of
from mocl_dist.inference.adapters.updates import not_exact
from mocl_dist.modules.base import FEED_FORWARD, Geometry
from mocl_dist.modules.lora import Factors


@dataclass(frozen=True)
class Pair:
    a: Tensor  # [rank, input size]
    b: Tensor  # [output size, rank], with the scale in it


def pairs_by_layer(model: Any, updates: Factors) -> dict[str, Pair]:
    """The pair of each adapted layer, by its path in `model`, which needs no weights."""
    if getattr(model.config, "share_att_key", False) and updates.keys() & {"query", "key"}:
        raise not_exact(
            "this DeBERTa also passes its table of positions through the query and key projections, where "
            "PEFT would add an update that training did not; train with params.projections=[value, output]"
        )
    blocks = find_blocks(model)
    feed_forwards = find_feed_forwards(blocks) if updates.keys() & FEED_FORWARD else []
    geometry = geometry_of(blocks, feed_forwards)
    pairs = {}
    for number, block in enumerate(blocks):
        for names, linear in block.linears.items():
            if updates.keys() & names:
                groups = block.groups if len(names) > 1 else 1
                pairs[linear] = _joined([_pair(updates, name, number, geometry) for name in names], groups)
    for number, linears in enumerate(feed_forwards):
        for name in updates.keys() & linears.keys():
            pairs[linears[name]] = _pair(updates, name, number, geometry)
    return {path: pairs[module] for path, module in model.named_modules() if module in pairs}


def lora_config(model: Any, pairs: Mapping[str, Pair]) -> dict[str, Any]:
    """The fields of PEFT's `LoraConfig` that describe the pairs. Each alpha is its rank, for a scale of 1."""
    ranks = {path: len(pair.a) for path, pair in pairs.items()}
    targets = _shortest_endings(ranks, [path for path, _ in model.named_modules()])
    # The largest rank is the default, since servers such as vLLM size their buffers by it.
    rank = max(ranks.values())
    others = {ending: each for ending, each in targets.items() if each != rank}
    return {
        "r": rank,
        "lora_alpha": rank,
        "rank_pattern": others,
        "alpha_pattern": others,
        "target_modules": list(targets),
        "fan_in_fan_out": any(isinstance(model.get_submodule(path), Conv1D) for path in pairs),
    }


def _pair(updates: Factors, projection: str, block: int, geometry: Geometry) -> Pair:
    """One projection's pair. It has rank 0 if the projection is not adapted."""
    if projection not in updates:
        inputs, outputs = geometry.projection(projection)
        return Pair(torch.empty(0, inputs), torch.empty(outputs, 0))
    down, up = updates[projection]
    return Pair(down[block], up[block].T)


def _joined(pairs: list[Pair], groups: int) -> Pair:
    """One pair for a layer that computes several projections, and repeats them in turn `groups` times."""
    parts = torch.block_diag(*(pair.b for pair in pairs)).split([len(pair.b) for pair in pairs])
    b = torch.cat([part.unflatten(0, (groups, -1)) for part in parts], 1).flatten(0, 1)
    return Pair(torch.cat([pair.a for pair in pairs]), b)


def _shortest_endings(ranks: Mapping[str, int], paths: list[str]) -> dict[str, int]:
    """Names the adapted layers as PEFT does, by endings of their paths, such as "q_proj", with their ranks.

    An ending must fit no layer that has another rank or none: BERT has several that end in "output.dense".
    """
    ranks_under: dict[str, set[int | None]] = {}
    for path in paths:
        for ending in _endings(path):
            ranks_under.setdefault(ending, set()).add(ranks.get(path))
    return {
        next(ending for ending in _endings(path) if ranks_under[ending] == {rank}): rank
        for path, rank in ranks.items()
    }


def _endings(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[-length:]) for length in range(1, len(parts) + 1)]
