"""Opens a Transformers model to modules: prefixes through its attention function, updates through hooks.

Transformers passes nothing of ours down to every layer, so what a pass needs travels in a context variable.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

from mocl_dist.backbones.networks import products
from mocl_dist.backbones.networks.attention import layer_prefix
from mocl_dist.backbones.networks.batching import Batch, Packing
from mocl_dist.backbones.networks.blocks import (
    Block,
    UnsupportedError,
    find_blocks,
    find_feed_forwards,
    geometry_of,
)
from mocl_dist.backbones.networks.network import with_prefix
from mocl_dist.backbones.networks.watching import updated
from mocl_dist.modules.base import Geometry
from mocl_dist.modules.composition import Composition

ATTENTION = "mocl_dist"  # our functions' name in Transformers' registries


@dataclass
class Pass:
    composition: Composition
    recompute: bool = False
    # A packed batch. The model sees each token as a row of its own, and only attention sees the real rows.
    packed: Batch | None = None
    pick: Callable[[Tensor], Tensor] = lambda hidden: hidden  # selects the hidden states that need logits
    tokens: Tensor | None = None  # the token ids that need logits; None for the whole vocabulary
    rows: int = 0  # how many rows the latest attention block was given

    def __post_init__(self) -> None:
        # Computed now and not lazily, because a recomputed layer must do the same work both times.
        self.updates = self.composition.take(self.packing.rows) if self.packing else self.composition
        self.adapts_feed_forward = self.composition.adapts_feed_forward

    def run(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        before = _PASS.set(self)
        try:
            return forward(*arguments, **options)
        finally:
            _PASS.reset(before)

    @property
    def packing(self) -> Packing | None:
        return self.packed.packing if self.packed else None


_PASS: ContextVar[Pass] = ContextVar("mocl_dist_pass")


def open_attention(model: Any) -> bool:
    """Switches the model to our attention function, and returns whether the model allowed it."""
    model.set_attn_implementation(ATTENTION)
    return is_open(model)


def is_open(model: Any) -> bool:
    return bool(model.config._attn_implementation == ATTENTION)


def adapt(model: Any) -> Geometry:
    """Installs the hooks that apply modules. The model must then be called through `Pass.run`."""
    blocks = find_blocks(model)
    try:
        feed_forwards = find_feed_forwards(blocks)
    except UnsupportedError:  # `require_modules` refuses a module that would need them
        feed_forwards = []
    geometry = geometry_of(blocks, feed_forwards)
    for number, linears in enumerate(feed_forwards):
        for name, linear in linears.items():
            linear.register_forward_hook(partial(_add_feed_forward_update, number, name))
    for number, block in enumerate(blocks):
        _hook_projections(block, number, geometry)
        # A model's own attention knows its quirks, such as Gemma 2's soft cap, which the fused kernel lacks.
        own = getattr(sys.modules[type(block.module).__module__], "eager_attention_forward", None)
        block.module.attend = partial(
            _attend, sdpa_attention_forward if model._supports_sdpa else own, block.depth
        )
    for layer in {block.layer for block in blocks}:
        layer.forward = partial(_run_layer, layer.forward)
    for linear in [module for module in model.modules() if type(module) is nn.Linear]:
        linear.forward = partial(_linear, linear)  # type: ignore[method-assign]
    if (output := model.get_output_embeddings()) is not None:
        output.forward = partial(_logits, output)
    return geometry


def _hook_projections(block: Block, number: int, geometry: Geometry) -> None:
    # Only a projection's first call in a block gets an update. DeBERTa calls it again on its table of
    # positions, which is the same for every row.
    waiting: set[tuple[str, ...]] = set()

    def add_updates(names: tuple[str, ...], _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if names not in waiting:
            return output
        waiting.remove(names)
        current = _PASS.get()
        current.rows = len(inputs[0])
        updates = [current.updates.update(number, name, inputs[0]) for name in names]
        if len(names) == 1:
            return updated(output, updates[0], (names[0], number), inputs[0])
        sizes = [geometry.projection(name)[1] // block.groups for name in names]
        parts = output.unflatten(-1, (block.groups, -1)).split(sizes, -1)
        adapted = [
            updated(part, None if update is None else update.view_as(part), (name, number), inputs[0])
            for name, part, update in zip(names, parts, updates, strict=True)
        ]
        return torch.cat(adapted, -1).flatten(-2)

    block.module.register_forward_pre_hook(lambda *_: waiting.update(block.linears))
    for names, linear in block.linears.items():
        linear.register_forward_hook(partial(add_updates, names))


def _add_feed_forward_update(
    number: int, name: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor
) -> Tensor:
    current = _PASS.get()
    if not current.adapts_feed_forward:
        return output
    by_row = inputs[0].reshape(current.rows, -1, inputs[0].shape[-1])  # OPT flattens its rows here
    update = current.updates.update(number, name, by_row)
    return updated(output, None if update is None else update.reshape(output.shape), (name, number), by_row)


def _attend(
    attend: Any,
    depth: int,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    **options: Any,
) -> tuple[Tensor, None]:
    """Runs the model's attention with the layer's prefix before the keys and values.

    The query, key and value are [rows, heads, tokens, size]. Grouped keys and values have fewer heads.
    """
    current = _PASS.get()
    if packing := current.packing:
        query, key, value = (_unpack(packing, states) for states in (query, key, value))
    if prefix := layer_prefix(current.composition, depth, key.dtype):
        key, value = map(_put_before, prefix.summed().terms.unbind(1), (key, value))
        length = current.composition.prefix_length
        mask = with_prefix(mask, length)  # every token sees the prefix, whatever its window
        if options.get("position_bias") is not None:
            options["position_bias"] = with_prefix(options["position_bias"], length)
    attended, _ = attend(module, query, key, value, mask, **options)
    return packing.pack(attended) if packing else attended, None


def _unpack(packing: Packing, states: Tensor) -> Tensor:
    return packing.unpack(states).unflatten(-1, (states.shape[1], -1)).transpose(1, 2)


def _put_before(prefix: Tensor, states: Tensor) -> Tensor:
    by_head = prefix.unflatten(-1, (states.shape[1], -1)).transpose(1, 2)
    return torch.cat([by_head.expand(len(states), -1, -1, -1), states], 2)


def _mask(**options: Any) -> Tensor:
    """Builds the model's own attention mask, such as a causal or sliding-window one.

    It is always built, because checking whether it can be skipped would wait for the device.
    """
    if batch := _PASS.get().packed:
        rows, tokens = batch.mask.shape
        options |= {"batch_size": rows, "q_length": tokens, "kv_length": tokens, "attention_mask": batch.mask}
    options["allow_is_bidirectional_skip"] = False
    return eager_mask(**options)


def _run_layer(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    current = _PASS.get()
    if current.recompute and torch.is_grad_enabled():
        # The backward pass runs the layer again after this pass has ended, perhaps in another thread.
        return checkpoint(partial(current.run, forward, **options), *arguments, use_reentrant=False)
    return forward(*arguments, **options)


def _linear(module: nn.Linear, inputs: Tensor) -> Tensor:
    return products.linear(inputs, module.weight, module.bias)


def _logits(output: nn.Linear, hidden: Tensor) -> Tensor:
    """Computes only the logits that the pass needs.

    It replaces the output layer's `forward`, so whatever the model does to its logits still applies.
    """
    current = _PASS.get()
    hidden = current.pick(hidden).contiguous()  # otherwise the weights are read once for each row
    if current.tokens is None:
        return products.linear(hidden, output.weight, output.bias)
    bias = None if output.bias is None else output.bias[current.tokens].float()
    return F.linear(hidden.float(), output.weight[current.tokens].float(), bias)


AttentionInterface.register(
    ATTENTION, lambda module, *tensors, **options: module.attend(module, *tensors, **options)
)
AttentionMaskInterface.register(ATTENTION, _mask)
