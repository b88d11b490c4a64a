"""The `workers` and `memory` sections of a sweep file."""

from typing import Literal

from pydantic import (
    Field,
    PositiveFloat,
)

from mocl_dist.spec.section import Section


class MemorySpec(Section):
    limit_gib: PositiveFloat | None = Field(
        default=None, description="The GPU memory that each worker may use, in GiB."
    )


class WorkersSpec(Section):
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="`auto`, `cpu` or `cuda`.")
    gpu_share: float = Field(
        default=1.0, gt=0, le=1, description="The share of a GPU that each worker takes."
    )
    accelerator_type: str | None = Field(
        default=None,
        description="Ray's name for the kind of GPU to use, such as `A100`. By default, any kind is used.",
    )
    idle_seconds: PositiveFloat = Field(
        default=120, description="A worker is released after it has been idle for this long."
    )
    retries: int = Field(
        default=2,
        ge=0,
        le=100,
        description="How many more times a job is tried after it crashes or loses its worker.",
    )
    checkpoint_seconds: float = Field(
        default=30, ge=0, description="The minimum time between two checkpoints of an unfinished stage."
    )
