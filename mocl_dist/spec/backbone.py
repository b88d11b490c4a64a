"""The `backbone` section of a sweep file."""

from typing import Literal

from pydantic import (
    Field,
    field_validator,
)

from mocl_dist.spec.section import Section


class BackboneSpec(Section):
    model: str = Field(
        default="google-t5/t5-small",
        description="The model's id on the Hugging Face hub, or its folder. See [Models](models.md).",
    )
    revision: str | None = Field(
        default=None, description="A branch, tag or commit on the hub. By default, the latest is used."
    )
    max_length: int = Field(
        default=128,
        ge=4,
        le=8192,
        description="The maximum length of a prompt, in tokens. A longer one is "
        "[truncated](prompts.md#truncation).",
    )
    precision: Literal["auto", "bf16", "fp32"] = Field(
        default="auto", description="`auto`, `bf16` or `fp32`. There is no fp16, because T5 overflows in it."
    )
    pooling: Literal["mean", "cls", "pooler"] = Field(
        default="mean",
        description="What an encoder's classification head reads: the `mean` over the tokens, the `cls` "
        "token, or the model's pretrained `pooler`.",
    )

    @field_validator("precision", mode="before")
    @classmethod
    def _refuse_fp16(cls, value: object) -> object:
        if value in ("fp16", "float16"):
            raise ValueError("T5's activations overflow in fp16, so it is not offered; use bf16 or fp32")
        return value
