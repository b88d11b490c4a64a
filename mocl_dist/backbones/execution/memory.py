"""The ladder of settings that trade speed for memory."""

from dataclasses import dataclass

import torch

CPU_TOKENS = 2048  # the most tokens in a scoring batch on a CPU; larger batches spill out of its caches


@dataclass(frozen=True)
class MemorySetting:
    name: str
    scoring_tokens: int  # the most tokens in a scoring batch, counting prefixes and padding
    training_tokens: int | None = None  # a training batch with more tokens is split, down to single rows
    graphs: bool = False  # CUDA graphs, whose memory scoring cannot reuse
    # Activation checkpointing. It saves and restores the random generator's state, which a graph cannot do.
    recompute: bool = False
    offload: bool = False


# Splitting adds no work, so it comes before recomputing. It needs no graphs: a part that nearly fills the
# device's memory keeps it busy.
LADDER = (
    MemorySetting("resident", 32768, graphs=True),
    MemorySetting("small_batches", 8192, graphs=True),
    MemorySetting("no_graphs", 8192),
    *(MemorySetting(f"split_{tokens}", min(tokens, 8192), tokens) for tokens in (16384, 8192, 4096, 2048)),
    MemorySetting("recompute", 2048, 2048, recompute=True),
    MemorySetting("single_rows", 1024, 1, recompute=True),
    # Each pass fetches all the weights, so offloading starts with large parts again.
    MemorySetting("offload", 4096, 4096, recompute=True, offload=True),
    MemorySetting("offload_single_rows", 1024, 1, recompute=True, offload=True),
)


def ladder(first: str, has_graphs: bool, can_offload: bool) -> list[MemorySetting]:
    """The memory settings from `first` down, without those that this device or engine cannot use."""
    start = [setting.name for setting in LADDER].index(first)
    return [
        setting
        for setting in LADDER[start:]
        if (has_graphs or setting.name != "no_graphs") and (can_offload or not setting.offload)
    ]


def is_out_of_memory(error: RuntimeError) -> bool:
    """Recognises running out of memory, which cuBLAS, CUDA and the CPU's allocator word differently."""
    words = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)
