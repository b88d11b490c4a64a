"""The attention blocks of any Transformers model, found by the names of their linear layers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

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


def geometry_of(blocks: list[Block]) -> Geometry:
    width, inner, shared = blocks[0].widths
    layers = 1 + max(block.depth for block in blocks)
    return Geometry(layers, len(blocks), width, inner, None if shared == inner else shared)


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
