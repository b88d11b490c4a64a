"""Transformers' own models: built without weights, to be checked, or with them. No remote code runs."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from transformers.models.auto import modeling_auto

from mocl_dist.backbones.networks.adapting import open_attention
from mocl_dist.backbones.networks.blocks import (
    Block,
    UnsupportedError,
    find_blocks,
    find_feed_forwards,
    geometry_of,
)
from mocl_dist.backbones.sources.architecture import Architecture, Family, no_pooler, require_whole
from mocl_dist.backbones.sources.files import ModelFiles
from mocl_dist.backbones.sources.headers import Misshapen, Shapes
from mocl_dist.errors import InputError

CLASSES: dict[Family, Any] = {
    "t5": transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    "seq2seq": transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    "decoder": transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
    "encoder": transformers.MODEL_MAPPING,
}
STORED_AS = {torch.bfloat16: "BF16", torch.float32: "F32"}


def describe(files: ModelFiles) -> Architecture:
    family, config = _configure(files)
    if family == "seq2seq" and getattr(config, "decoder_start_token_id", None) is None:
        raise InputError(
            f'backbone.model: config.json of "{files.model}" has no decoder_start_token_id; add the number '
            "of the token that its answers start from"
        )
    try:
        with _quiet(), torch.device("meta"):
            model = CLASSES[family][type(config)](config)
            takes_prefix = open_attention(model)
        blocks = find_blocks(model)
        width = geometry_of(blocks).width
        if (output := model.get_output_embeddings()) is not None and output.in_features != width:
            raise UnsupportedError("changes its width after its last layer")
    except UnsupportedError as error:
        raise _unsupported(files, str(error)) from None
    except (ValueError, TypeError, ArithmeticError, RuntimeError, ImportError) as error:
        raise InputError(
            f'backbone.model: cannot build "{files.model}" from its config.json: {error}'
        ) from error
    positions = getattr(config, "max_position_embeddings", None)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if positions and (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # its positions start after the padding index, as RoBERTa's do
    return Architecture(
        family,
        model.num_parameters(),
        config.vocab_size,
        positions,
        takes_prefix,
        _feed_forward_problem(blocks),
    )


def without_weights(files: ModelFiles, auto_class: Any) -> Any:
    """Builds one of Transformers' `AutoModel` classes on the `meta` device."""
    with _quiet(), torch.device("meta"):
        return auto_class.from_config(_configure(files)[1], trust_remote_code=False)


def compare(files: ModelFiles, stored: Shapes) -> tuple[set[str], Misshapen]:
    """Finds the missing and the misshapen tensors, by loading the model on the `meta` device."""
    empty = {name: torch.empty(shape, device="meta") for name, shape in stored.items()}
    return _load(files, None, state_dict=empty, device_map="meta")[1:]


def load_model(files: ModelFiles, dtype: torch.dtype, pooled: bool) -> Any:
    """Loads the Transformers model on the CPU, with its weights frozen."""
    with ExitStack() as opened:
        if files.is_native or not files.weights()[0].endswith(".safetensors"):
            model, missing, misshapen = _load(files, files.folder, dtype=dtype)
        else:
            model, missing, misshapen = _load(
                files, None, dtype=dtype, state_dict=_open(files, dtype, opened)
            )
    require_whole(files.model, missing, misshapen, pooled)
    if pooled and not _has_trained_pooler(model):
        raise no_pooler(files.model)
    if not pooled and hasattr(model, "pooler"):
        model.pooler = None
    with _quiet():
        if not files.is_native:
            open_attention(model)
    return model.requires_grad_(False)


def _configure(files: ModelFiles) -> tuple[Family, Any]:
    kind = files.config["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        needs = (
            "code from its repository, which is never run"
            if "auto_map" in files.config
            else "a later release"
        )
        raise _unsupported(files, f"is unknown to Transformers {transformers.__version__}, and needs {needs}")
    try:
        with _quiet():  # a configuration can name an attention kernel to download
            config = transformers.AutoConfig.from_pretrained(
                files.folder, trust_remote_code=False, attn_implementation="eager"
            )
    except Exception as error:  # its validators raise exception types of their own
        raise InputError(f'backbone.model: config.json of "{files.model}" is not valid: {error}') from error
    if kind in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return "t5" if kind == "t5" else "seq2seq", config
    if kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        if not getattr(config, "is_decoder", False):
            return "encoder", config
    elif kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not config.is_encoder_decoder:
        return "decoder", config
    raise _unsupported(files, "is not a text encoder, decoder or encoder-decoder")


def _open(files: ModelFiles, dtype: torch.dtype, opened: ExitStack) -> dict[str, Any]:
    """Opens the stored tensors for lazy reading.

    Those already in `dtype` are memory-mapped, so that workers share them. The others are read, because a
    mapped tensor would stay in memory beside its converted copy.
    """
    slices = {}
    for name in files.weights():
        for backend in ("mmap", "pread"):
            file = opened.enter_context(safe_open(files.folder / name, "pt", backend=backend))
            for key in file.keys():  # noqa: SIM118
                if (file.get_slice(key).get_dtype() == STORED_AS[dtype]) == (backend == "mmap"):
                    slices[key] = file.get_slice(key)
    return slices


def _load(files: ModelFiles, source: Any, **options: Any) -> tuple[Any, set[str], Misshapen]:
    family, config = _configure(files)
    # `use_kernels` would download code from the hub.
    options |= {"config": config, "weights_only": True, "use_kernels": False}
    try:
        with _quiet():
            model, report = CLASSES[family][type(config)].from_pretrained(
                source, output_loading_info=True, ignore_mismatched_sizes=True, **options
            )
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(f'backbone.model: cannot load the weights of "{files.model}": {error}') from error
    misshapen = {
        name: (tuple(stored), tuple(expected)) for name, stored, expected in report["mismatched_keys"]
    }
    return model, set(report["missing_keys"]), misshapen


def _feed_forward_problem(blocks: list[Block]) -> str | None:
    try:
        find_feed_forwards(blocks)
    except UnsupportedError as error:
        return str(error)
    return None


def _has_trained_pooler(model: Any) -> bool:
    """Whether the model has a trained pooler. An untrained one still has its initial bias of zeros."""
    return any(
        name.startswith("pooler.") and name.endswith("bias") and bias.any()
        for name, bias in model.named_parameters()
    )


def _unsupported(files: ModelFiles, reason: str) -> InputError:
    return InputError(
        f'backbone.model: "{files.model}" has the architecture "{files.config["model_type"]}", which is not '
        f"supported: it {reason}"
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Keeps Transformers' progress bar and its table of unused weights out of the workers' logs."""
    logs = transformers.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()
