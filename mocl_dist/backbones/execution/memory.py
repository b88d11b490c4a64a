"""The ladder of settings that trade speed for memory, and how much memory there is."""

import contextlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

GIB = 2**30
CUDA_CONTEXT = 0.75 * GIB  # an allowance for what a process takes on a card, outside torch's allocator
CPU_TOKENS = 2048  # the most tokens in a scoring batch on a CPU; larger batches spill out of its caches


@dataclass(frozen=True)
class MemorySetting:
    name: str
    scoring_tokens: int  # the most tokens in a scoring batch, counting prefixes and padding
    graphs: bool = False  # CUDA graphs, whose memory scoring cannot reuse
    # Activation checkpointing. It saves and restores the random generator's state, which a graph cannot do.
    recompute: bool = False
    offload: bool = False


LADDER = (
    MemorySetting("resident", 32768, graphs=True),
    MemorySetting("small_batches", 8192, graphs=True),
    MemorySetting("no_graphs", 8192),
    MemorySetting("recompute", 4096, recompute=True),
    MemorySetting("offload", 4096, recompute=True, offload=True),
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


def allowed_fraction(total: int, limit_gib: float | None, gpu_share: float) -> float:
    """The fraction of a GPU's `total` bytes that this process may use for tensors."""
    share = total if gpu_share == 1 else max(gpu_share * total - CUDA_CONTEXT, 0)
    return min(share, limit_gib * GIB if limit_gib else total) / total


def take_peak(device: torch.device) -> int:
    if device.type == "cuda":
        peak = torch.cuda.max_memory_reserved(device)  # reserved, as a graph's replay allocates nothing
        torch.cuda.empty_cache()  # otherwise the next peak would start at this one
        torch.cuda.reset_peak_memory_stats(device)
        return peak
    if sys.platform == "linux":
        with contextlib.suppress(OSError, IndexError):  # some containers can neither read nor reset the peak
            peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
            Path("/proc/self/clear_refs").write_text("5")
            return peak
    import psutil

    return psutil.Process().memory_info().rss
