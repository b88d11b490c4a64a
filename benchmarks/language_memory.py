"""What a large decoder needs of the card and of the host: `python -m benchmarks.language_memory`."""

import argparse
import multiprocessing
import tempfile
import weakref
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from mocl_dist.backbones.execution.gradients import loss_and_gradients
from mocl_dist.backbones.execution.layout import Layout
from mocl_dist.backbones.execution.usage import GIB, take_peak
from mocl_dist.backbones.loading import load_backbone
from mocl_dist.backbones.networks.adapting import open_attention
from mocl_dist.backbones.networks.wrapped import WrappedDecoder
from mocl_dist.backbones.sources.identity import ModelId, identify
from mocl_dist.data.tokens import Tokens
from mocl_dist.registry import Registry
from mocl_dist.spec.backbone import BackboneSpec

ROWS, LENGTH, ANSWER, MODULES = 8, 512, 50, 4
SIZES = {"lora": 4, "prefix": 50}
SMALLER: dict[str, Any] = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_key_value_heads": 4,
}


class LiveBytes(TorchDispatchMode):
    """The most bytes that the tensors made under it hold at once."""

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self.live = self.peak = 0
        self._seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._count(weights)

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = operation(*arguments, **options or {})
        self._count(tree_leaves(result))
        return result

    def _count(self, values: list[Any]) -> None:
        for storage in (each.untyped_storage() for each in values if isinstance(each, Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.live)

    def _free(self, size: int) -> None:
        self.live -= size


def training_bytes(config: LlamaConfig, kind: str, recompute: bool) -> int:
    """One step of MoCL in bf16, weights included, on the meta device."""
    with torch.device("meta"):
        source = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
    open_attention(source)
    network = WrappedDecoder(source, [])
    network.recompute = recompute
    module = Registry().kind(kind, **({"alpha": 16, "dropout": 0.1} if kind == "lora" else {}))
    modules = [module.create(network.geometry, SIZES[kind], torch.Generator()) for _ in range(MODULES)]
    modules[-1] = {name: tensor.requires_grad_() for name, tensor in modules[-1].items()}
    composition = module.mix(modules, torch.rand(ROWS, MODULES, requires_grad=True), SIZES[kind])
    batch = network.batch(Tokens.of([[5] * LENGTH] * ROWS), Tokens.of([[5] * ANSWER] * ROWS), False)
    layout, tensors = Layout.flatten(batch, composition, {})
    attention = patch("torch.nn.functional.scaled_dot_product_attention", _attend_as_on_a_gpu)
    with attention, LiveBytes(list(network.parameters())) as count:
        loss_and_gradients(network.loss, layout, *(tensor.to("meta") for tensor in tensors))
    return count.peak


def _attend_as_on_a_gpu(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, **_: Any) -> Tensor:
    """The kernel that the backbone chooses there. The meta device would keep every score."""
    bias = attn_mask.expand(*query.shape[:3], -1)
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, bias, True)[0]


def loading_ratio(tokenizer: str, stored: torch.dtype) -> float:
    """How much a process's resident memory grows at its peak, over the size of the weights in bf16."""
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as process:
        words = AutoTokenizer.from_pretrained(tokenizer)
        words.save_pretrained(folder)
        config = LlamaConfig(vocab_size=len(words), **SMALLER)
        config.save_pretrained(folder)
        with torch.device("meta"):
            shapes = AutoModelForCausalLM.from_config(config).state_dict()
        weights = {name: torch.ones(each.shape, dtype=stored) for name, each in shapes.items()}
        save_file(weights, Path(folder, "model.safetensors"))
        del weights
        model = identify(BackboneSpec(model=folder, precision="bf16"), False)
        return process.apply(_growth_in_loading, [model]) / sum(2 * each.numel() for each in shapes.values())


def _growth_in_loading(model: ModelId) -> int:
    take_peak(torch.device("cpu"))
    before = psutil.Process().memory_info().rss
    backbone: Any = load_backbone(model, "cpu")
    for weight in backbone.network.parameters():
        weight.view(-1)[::512].sum()  # a mapped page is resident only once it is read
    return backbone.take_peak_memory() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M")
    options = parser.parse_args()
    for stored in (torch.bfloat16, torch.float16, torch.float32):
        ratio = loading_ratio(options.tokenizer, stored)
        print(f"loading 1.2B weights from {stored}: {ratio:.2f} times their size")
    for kind in SIZES:
        for setting in ("resident", "recompute"):
            peak = training_bytes(LlamaConfig(), kind, setting == "recompute")
            print(f"Llama-2-7B, {kind}, {setting}: {peak / GIB:.1f} GiB")


if __name__ == "__main__":
    main()
