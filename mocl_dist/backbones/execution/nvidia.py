"""Questions put to NVIDIA's driver itself, which PyTorch cannot answer.

PyTorch sees no GPU if the driver is too old for it, or if it was built without CUDA, and work would then go
to the CPU unnoticed. So whether this machine has GPUs, and whether PyTorch can use them, are asked apart.
"""

import ctypes
import os
import socket

DRIVER = "libcuda.so.1"
# What `cuInit` returns where the driver's library is installed without a card, as on a login node.
STUB_LIBRARY, NO_DEVICE = 34, 100


def count_nvidia_gpus() -> int:
    """Counts the GPUs that CUDA_VISIBLE_DEVICES leaves visible, without the slow import of PyTorch."""
    if os.getenv("CUDA_VISIBLE_DEVICES") == "":  # this must choose the CPU even if the driver is broken
        return 0
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return 0
    status, count = driver.cuInit(0), ctypes.c_int()
    if status in (STUB_LIBRARY, NO_DEVICE):
        return 0
    if status or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 1  # a driver that fails, as after an update with no restart, cannot count its cards
    return count.value


def count_captured_nodes(stream: int) -> int:
    """Counts the kernels and copies in the CUDA graph that a stream is capturing."""
    driver, graph, nodes = ctypes.CDLL(DRIVER), ctypes.c_void_p(), ctypes.c_size_t()
    capturing = ctypes.byref(ctypes.c_int())
    status = driver.cuStreamGetCaptureInfo_v2(
        ctypes.c_void_p(stream), capturing, None, ctypes.byref(graph), None, None
    ) or driver.cuGraphGetNodes(graph, None, ctypes.byref(nodes))
    if status:
        raise RuntimeError(f"the driver cannot count a graph's nodes (CUDA error {status})")
    return nodes.value


def cuda_problem() -> str | None:
    """Why PyTorch cannot use a GPU here and how to mend that, or None if it can."""
    import torch

    try:
        torch.cuda.init()  # unlike `is_available`, this says why it failed
    except (RuntimeError, AssertionError) as error:
        problem = f"PyTorch {torch.__version__} cannot use a GPU on {socket.gethostname()}"
        if not torch.backends.cuda.is_built():
            return f"{problem}: it was built without CUDA. For an NVIDIA GPU, install a CUDA build of PyTorch"
        reason = " ".join(str(error).split()).rstrip(".")
        return (
            f"{problem}: {reason}. Its CUDA 13 build needs NVIDIA's driver 580 or later: update the driver, "
            "or install the CUDA 12 build (see docs/cluster.md)"
        )
    return None
