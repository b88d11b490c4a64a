"""Identifies the model that a sweep names, without loading its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from mocl_dist.backbones.sources.architecture import Architecture, Family, check_weights, describe
from mocl_dist.backbones.sources.files import ModelFiles
from mocl_dist.backbones.sources.native import TOKENIZERS
from mocl_dist.errors import InputError

if TYPE_CHECKING:
    from mocl_dist.spec import BackboneSpec, Params


@dataclass(frozen=True)
class ModelId:
    model: str  # a hub id or an absolute folder
    revision: str | None  # the hub's commit
    digest: str  # of the weights, configuration and tokenizer; the same wherever they are kept
    family: Family
    max_length: int
    precision: Literal["bf16", "fp32"]
    pooling: str | None  # None unless the model is an encoder

    @property
    def generates(self) -> bool:
        """Whether it answers in tokens, and not through a head."""
        return self.family != "encoder"


def identify(spec: BackboneSpec, bf16_device: bool) -> ModelId:
    """Identifies a model, and refuses one whose configuration or headers show that it would not run."""
    files = ModelFiles.find(spec.model, spec.revision)
    architecture = describe(files)
    pooling = spec.pooling if architecture.family == "encoder" else None
    if architecture.positions and spec.max_length > architecture.positions:
        raise InputError(
            f"backbone.max_length: {spec.max_length} is more than the {architecture.positions} positions "
            f'of "{spec.model}"'
        )
    check_weights(files, pooled=pooling == "pooler")
    automatic: Literal["bf16", "fp32"] = "bf16" if bf16_device else "fp32"
    return ModelId(
        model=files.model,
        revision=files.revision,
        digest=files.digest(),
        family=architecture.family,
        max_length=spec.max_length,
        precision=automatic if spec.precision == "auto" else spec.precision,
        pooling=pooling,
    )


def fetch_files(model: ModelId) -> ModelFiles:
    """Returns this node's copy of exactly the identified files, and downloads only what is missing."""
    files = ModelFiles.at_hand(model.model, model.revision)
    if files and files.is_whole() and files.digest() == model.digest:
        return files
    files = ModelFiles.find(model.model, model.revision)
    if files.digest() != model.digest:
        raise InputError(
            f'backbone.model: the files of "{model.model}" are not those that this work began with'
        )
    files.download_weights()
    return files


def load_tokenizer(model: ModelId) -> Any:
    """Loads the Transformers tokenizer, and checks that the model has an embedding for every token."""
    import transformers

    files = settings_of(model)
    # `AutoTokenizer` imports PyTorch. Where the files leave no doubt about its choice, it is not needed.
    usual = TOKENIZERS.get(files.config["model_type"])
    named = (files.tokenizer_class or usual or "").removesuffix("Fast")
    kind = getattr(transformers, named if named == usual else "AutoTokenizer")
    try:
        tokenizer = kind.from_pretrained(files.folder, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises plain Exceptions
        raise InputError(f'backbone.model: cannot load the tokenizer of "{model.model}": {error}') from error
    if model.generates and tokenizer.eos_token_id is None:
        raise InputError(
            f'backbone.model: the tokenizer of "{model.model}" has no token to end an answer with; '
            'name one in its tokenizer_config.json, as in "eos_token": "[SEP]"'
        )
    embeddings = describe(files).embeddings
    past = {token for token, number in tokenizer.get_vocab().items() if number >= embeddings}
    # Gemma 3's text models share a tokenizer with those that read images, and bart-large-cnn has no mask.
    if past := past - {getattr(tokenizer, "image_token", None), tokenizer.mask_token}:
        raise InputError(
            f'backbone.model: the tokenizer of "{model.model}" has more tokens than the model: {len(past)}, '
            f"such as {min(past)!r}, lie past its {embeddings} embeddings; save the model's own tokenizer "
            "beside it, or the model after `resize_token_embeddings`"
        )
    return tokenizer


def require_modules(model: ModelId, stages: Sequence[Params]) -> None:
    """Refuses the modules of these stages if the model has no place for one of them."""
    if any(params.module == "prefix" for params in stages) and not _architecture(model).takes_prefix:
        raise no_prefix(model.model)
    adapts_feed_forward = any(
        params.module == "lora" and "feed_forward" in getattr(params, "projections", ()) for params in stages
    )
    if adapts_feed_forward and (problem := _architecture(model).feed_forward_problem):
        raise InputError(
            f'params.projections: "{model.model}" {problem}, so LoRA can adapt only its attention; '
            "leave out feed_forward"
        )


def require_room(model: ModelId, answer_tokens: int) -> None:
    """Checks that the model has enough positions for a prompt and an answer of `answer_tokens`."""
    positions = _architecture(model).positions
    # An encoder-decoder's answer follows only its start tokens, and not the prompt.
    prompt = model.max_length if model.family == "decoder" else 2
    if positions and prompt + answer_tokens > positions:
        raise InputError(
            f'backbone.max_length: "{model.model}" has {positions} positions, too few for rows of '
            f"{model.max_length} tokens and answers of {answer_tokens}; lower either"
        )


def no_prefix(model: str) -> InputError:
    return InputError(
        f'params.module: "{model}" cannot take a prefix, since its attention is not open to further keys '
        "and values; use params.module=lora"
    )


def weight_bytes(model: ModelId) -> int:
    """The size of the model's weights in fp32, in bytes."""
    return 4 * _architecture(model).parameters


def _architecture(model: ModelId) -> Architecture:
    return describe(settings_of(model))


def settings_of(model: ModelId) -> ModelFiles:
    """The model's configuration and tokenizer files, which identifying or loading it usually cached."""
    return ModelFiles.at_hand(model.model, model.revision) or ModelFiles.find(model.model, model.revision)
