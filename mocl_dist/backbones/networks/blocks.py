"""The attention and feed-forward blocks of any Transformers model, found by their linear layers' names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn
from transformers.pytorch_utils import Conv1D

from mocl_dist.modules.base import Geometry

NAMES = {
    "query": ("q_proj", "q", "q_lin", "query", "query_proj"),
    "key": ("k_proj", "k", "k_lin", "key", "key_proj"),
    "value": ("v_proj", "v", "v_lin", "value", "value_proj"),
    "output": ("o_proj", "o", "out_lin", "out_proj", "c_proj", "Wo", "dense"),
}
# In these models one layer computes queries, keys and values. Its name does not tell their order, so each
# model type is listed.
FUSED_IN_TURN = {"gpt2": "c_attn", "modernbert": "Wqkv", "phi3": "qkv_proj"}
FUSED_BY_HEAD = {"deberta": "in_proj", "gpt_neox": "query_key_value", "bloom": "query_key_value"}

# A gate that is fused with the input projection is part of it, and shares its update, as in PEFT.
FEED_FORWARD_NAMES = {
    "feed_forward_gate": ("gate_proj", "wi_0"),
    "feed_forward_in": (
        *("up_proj", "wi_1", "wi", "c_fc", "dense_h_to_4h", "lin1", "intermediate.dense", "fc1", "fc_in"),
        *("gate_up_proj", "Wi"),
    ),
    "feed_forward_out": (
        *("down_proj", "wo", "c_proj", "dense_4h_to_h", "lin2", "output.dense", "fc2", "fc_out", "Wo"),
    ),
}
FeedForward = dict[str, nn.Module]  # a block's linear layers, by projection


class UnsupportedError(Exception):
    """Modules do not fit this model. The message continues a sentence that names the model."""


@dataclass(frozen=True)
class Block:
    module: Any
    layer: nn.Module  # the layer that holds this block
    depth: int  # that layer's index in its stack
    linears: dict[tuple[str, ...], nn.Module]  # keyed by the projections that each computes
    groups: int  # how many times a fused layer's output repeats the query, key and value

    @property
    def widths(self) -> tuple[int, int, int]:
        """The widths of the hidden states, the queries and the keys."""
        sizes = {names: _features(linear) for names, linear in self.linears.items()}
        inner, width = sizes.pop(("output",))
        outputs = [features for _, features in sizes.values()]
        shared = (sum(outputs) - inner) // 2
        if outputs not in ([inner, shared, shared], [inner + 2 * shared]) or any(
            features != width for features, _ in sizes.values()
        ):
            raise UnsupportedError("has attention of a shape that modules do not fit")
        return width, inner, shared


def find_blocks(model: Any) -> list[Block]:
    """Lists the attention blocks in the order of the model's definition, which stored modules rely on."""
    blocks = list(_blocks(model))
    if not blocks:
        raise UnsupportedError("has no attention layers that are named as usual")
    holders = {block.layer for block in blocks}
    stacks = (each for each in model.modules() if isinstance(each, nn.ModuleList) and holders & {*each})
    if getattr(model, "_is_stateful", False) or any({*stack} - holders for stack in stacks):
        raise UnsupportedError("mixes tokens by other means than attention")
    if len({block.widths for block in blocks}) > 1:
        raise UnsupportedError("has attention layers of different widths")
    return blocks


def find_feed_forwards(blocks: list[Block]) -> list[FeedForward]:
    """Lists the feed-forward block of each layer that holds one of the attention `blocks`, in their order."""
    attention = {part for block in blocks for part in (*block.module.modules(), *block.linears.values())}
    found = [_feed_forward(layer, attention) for layer in dict.fromkeys(block.layer for block in blocks)]
    sizes = [{name: _features(linear) for name, linear in each.items()} for each in found]
    if any(each != sizes[0] for each in sizes):
        raise UnsupportedError("has feed-forward blocks of different widths")
    geometry = geometry_of(blocks, found)
    if sizes[0] != {name: geometry.projection(name) for name in geometry.feed_forward_projections}:
        raise UnsupportedError("has feed-forward blocks of a shape that modules do not fit")
    return found


def geometry_of(blocks: list[Block], feed_forwards: Sequence[FeedForward] = ()) -> Geometry:
    width, inner, shared = blocks[0].widths
    layers = 1 + max(block.depth for block in blocks)
    geometry = Geometry(layers, len(blocks), width, inner, None if shared == inner else shared)
    if not feed_forwards:
        return geometry
    first = feed_forwards[0]
    expanded = _features(first["feed_forward_out"])[0]
    gate: Literal["none", "separate", "fused"] = "separate" if "feed_forward_gate" in first else "none"
    if _features(first["feed_forward_in"])[1] == 2 * expanded:
        gate = "fused"
    return replace(geometry, feed_forwards=len(feed_forwards), expanded=expanded, gate=gate)


def _feed_forward(layer: nn.Module, attention: set[nn.Module]) -> FeedForward:
    """Every matrix of a layer outside its attention must be a projection that we know."""
    matrices = {
        f".{path}": module
        for path, module in layer.named_modules()
        if module not in attention and any(each.ndim > 1 for each in module.parameters(recurse=False))
    }
    if any("expert" in path for path in matrices):
        raise UnsupportedError("has a mixture of experts in place of a feed-forward block")
    found: FeedForward = {
        projection: module
        for projection, names in FEED_FORWARD_NAMES.items()
        for path, module in matrices.items()
        if path.endswith(tuple(f".{name}" for name in names)) and isinstance(module, nn.Linear | Conv1D)
    }
    if len(found) < len(matrices) or not {"feed_forward_in", "feed_forward_out"} <= found.keys():
        raise UnsupportedError("has no feed-forward blocks that are named as usual")
    return found


def _blocks(model: Any) -> Iterator[Block]:
    kind = model.config.model_type
    fused_name = (FUSED_IN_TURN | FUSED_BY_HEAD).get(kind, "")
    for path, module in model.named_modules():
        parts = path.split(".")
        linears: dict[tuple[str, ...], Any] = {(name,): _linear(module, *NAMES[name]) for name in NAMES}
        output = linears.pop(("output",))
        if fused := _linear(module, fused_name):
            linears = {("query", "key", "value"): fused}
        if not all(linears.values()):
            continue
        # As in BERT, the output projection may be in a module beside this one.
        output = output or _linear(
            getattr(model.get_submodule(".".join(parts[:-1])), "output", None), "dense"
        )
        place = next((number for number, part in enumerate(parts) if part.isdigit()), None)
        if output and place is not None:
            layer = model.get_submodule(".".join(parts[: place + 1]))
            groups = model.config.num_attention_heads if kind in FUSED_BY_HEAD else 1
            yield Block(module, layer, int(parts[place]), linears | {("output",): output}, groups)


def _linear(module: nn.Module | None, *names: str) -> nn.Module | None:
    children = (getattr(module, name, None) for name in names)
    return next((child for child in children if isinstance(child, nn.Linear | Conv1D)), None)


def _features(linear: Any) -> tuple[int, int]:
    """The input and output sizes of a linear layer."""
    return (linear.nx, linear.nf) if isinstance(linear, Conv1D) else (linear.in_features, linear.out_features)
