"""Loads a backbone from a model's identity."""

import torch

from mocl_dist.backbones.base import Backbone
from mocl_dist.backbones.execution.devices import limit_cached_kernels, set_up_cuda
from mocl_dist.backbones.execution.usage import gpu_memory
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.networks.encoder import Encoder
from mocl_dist.backbones.networks.network import Network
from mocl_dist.backbones.networks.t5 import T5
from mocl_dist.backbones.networks.wrapped import WrappedDecoder, WrappedEncoder, WrappedSeq2Seq
from mocl_dist.backbones.sources.files import ModelFiles
from mocl_dist.backbones.sources.identity import ModelId, fetch_files, load_tokenizer
from mocl_dist.backbones.sources.pretrained import load_model
from mocl_dist.errors import InputError

DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


def load_backbone(
    model: ModelId, device: str, engine: str = "torch", limit_gib: float | None = None, gpu_share: float = 1.0
) -> Backbone:
    """Loads the model onto a device. `limit_gib` and `gpu_share` cap the whole process's GPU memory."""
    place = open_device(device, limit_gib, gpu_share)
    return FrozenBackbone(load_network(model), place, engine)


def open_device(device: str, limit_gib: float | None = None, gpu_share: float = 1.0) -> torch.device:
    if device == "cpu":
        limit_cached_kernels()
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("workers.device: cuda was asked for, but PyTorch finds no GPU; use cpu")
    set_up_cuda()
    place = torch.device("cuda", torch.cuda.current_device())
    gpu_memory.limit(place, limit_gib, gpu_share)
    return place


def load_network(model: ModelId) -> Network:
    """Loads the model's network on the CPU."""
    files = fetch_files(model)
    source = load_model(files, DTYPES[model.precision], pooled=model.pooling == "pooler")
    if model.pooling:
        return (Encoder if files.is_native else WrappedEncoder)(source, model.pooling)
    if model.family == "t5":
        return T5(source)
    kind = WrappedDecoder if model.family == "decoder" else WrappedSeq2Seq
    return kind(source, _end_tokens(model, files))


def _end_tokens(model: ModelId, files: ModelFiles) -> list[int]:
    """The tokens that end an answer: the tokenizer's, used in training, and any that the model names.

    A chat model may have been trained to end with other tokens than the tokenizer's.
    """
    named = [load_tokenizer(model).eos_token_id, files.config.get("eos_token_id")]
    if (files.folder / "generation_config.json").is_file():
        named.append(files.read_json("generation_config.json").get("eos_token_id"))
    return [
        token for each in named for token in (each if isinstance(each, list) else [each]) if token is not None
    ]
