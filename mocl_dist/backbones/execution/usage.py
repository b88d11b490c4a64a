"""How much memory a process may use, and how much it has used."""

import contextlib
import re
import sys
from pathlib import Path

import torch

GIB = 2**30
CUDA_CONTEXT = 0.75 * GIB  # an allowance for what a process takes on a card, outside torch's allocator


def allowed_fraction(total: int, limit_gib: float | None, gpu_share: float) -> float:
    """The fraction of a GPU's `total` bytes that this process may use for tensors and CUDA graphs."""
    share = total if gpu_share == 1 else max(gpu_share * total - CUDA_CONTEXT, 0)
    return min(share, limit_gib * GIB if limit_gib else total) / total


class GpuMemory:
    """This process's account on its GPU.

    The driver keeps CUDA graphs outside PyTorch's allocator, where PyTorch's cap and peak miss them.
    """

    def __init__(self) -> None:
        self.allowed = self.in_graphs = self._most_in_graphs = 0

    def limit(self, device: torch.device, limit_gib: float | None, gpu_share: float) -> None:
        self._device, self._total = device, torch.cuda.get_device_properties(device).total_memory
        self.allowed = int(allowed_fraction(self._total, limit_gib, gpu_share) * self._total)
        self._cap_tensors()

    def charge(self, graph_bytes: int) -> None:
        """Counts a new graph, or raises OutOfMemoryError if the tensors leave no room for it."""
        if torch.cuda.memory_reserved(self._device) + self.in_graphs + graph_bytes > self.allowed:
            raise torch.OutOfMemoryError("one more CUDA graph would pass this worker's limit")
        self.in_graphs += graph_bytes
        self._most_in_graphs = max(self._most_in_graphs, self.in_graphs)
        self._cap_tensors()

    def refund(self, graph_bytes: int) -> None:
        self.in_graphs -= graph_bytes
        self._cap_tensors()

    def take_peak(self) -> int:
        # Reserved memory, because a graph's replay allocates nothing.
        peak = torch.cuda.max_memory_reserved(self._device) + self._most_in_graphs
        torch.cuda.empty_cache()  # otherwise the next peak would start at this one
        torch.cuda.reset_peak_memory_stats(self._device)
        self._most_in_graphs = self.in_graphs
        return peak

    def _cap_tensors(self) -> None:
        fraction = max(self.allowed - self.in_graphs, 0) / self._total
        torch.cuda.set_per_process_memory_fraction(fraction, self._device)


gpu_memory = GpuMemory()  # one for the process, as PyTorch's cap is


def take_peak(device: torch.device) -> int:
    if device.type == "cuda":
        return gpu_memory.take_peak()
    if sys.platform == "linux":
        with contextlib.suppress(OSError, IndexError):  # some containers can neither read nor reset the peak
            peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
            Path("/proc/self/clear_refs").write_text("5")
            return peak
    import psutil

    return psutil.Process().memory_info().rss
