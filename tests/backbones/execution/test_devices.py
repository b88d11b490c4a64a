"""Opening a device. A GPU has a stand-in for CUDA."""

import gc
import os
import re
from contextlib import nullcontext
from unittest.mock import MagicMock, Mock, patch

import pytest
import torch
from torch._native import registry

from mocl_dist.backbones.execution.devices import CudaRecorder
from mocl_dist.backbones.execution.graphs import GraphError
from mocl_dist.backbones.loading import open_device
from tests.support.processes import in_a_new_process


def products_before_and_after_opening():
    """With an override such as a CUDA build registers when it is imported, but for the CPU."""
    ones = torch.ones(1, 1, 1)
    registry.register_op_override("triton", "aten", "bmm", "CPU", lambda *_: True, lambda a, b: -a * b)
    registry._register_all_overrides()
    before = torch.bmm(ones, ones).item()
    card = Mock(total_memory=2**30)
    with patch.object(torch, "cuda", Mock(current_device=lambda: 0, get_device_properties=lambda _: card)):
        open_device("cuda")
    return before, torch.bmm(ones, ones).item()


def test_no_kernel_is_compiled_although_pytorch_was_imported_first():
    """In a process of its own, since an override cannot be removed."""
    assert in_a_new_process(products_before_and_after_opening) == (-1, 1)


def multiply_on_a_cpu(row_counts):
    open_device("cpu")
    for rows in row_counts:
        torch.ops.aten.mkldnn_linear(torch.ones(rows, 8).to_mkldnn(), torch.ones(8, 8).to_mkldnn())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_a_cpu_keeps_a_recent_kernel_and_drops_an_old_one(monkeypatch, capfd):
    """By oneDNN's own log, in a process that has not yet read the limit."""
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    monkeypatch.setenv("ONEDNN_VERBOSE", "profile_create")
    in_a_new_process(multiply_on_a_cpu, [*range(1, 101), 90, 1])
    found = re.findall(r"create:cache_(hit|miss),cpu,inner_product", capfd.readouterr().out)
    assert found == ["miss"] * 100 + ["hit", "miss"]


def test_a_users_own_limit_on_kernels_stays():
    with patch.dict(os.environ, ONEDNN_PRIMITIVE_CACHE_CAPACITY="500"):
        os.environ.pop("LRU_CACHE_CAPACITY", None)
        open_device("cpu")
        assert os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == "500"
        assert os.environ["LRU_CACHE_CAPACITY"] == "64"


def settings_after_opening_a_gpu(system_release):
    card = Mock(total_memory=2**30)
    with (
        patch.object(torch, "cuda", Mock(current_device=lambda: 0, get_device_properties=lambda _: card)),
        patch.object(torch._C, "_accelerator_setAllocatorSettings") as allocator,
        patch("platform.release", lambda: system_release),
        patch("mocl_dist.backbones.execution.devices._use_only_built_kernels"),
    ):
        open_device("cuda")
    return [call.args[0] for call in allocator.call_args_list]


def test_a_gpu_sums_in_fp32_and_gets_expandable_segments_where_they_are_safe(monkeypatch):
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True  # as PyTorch starts
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        monkeypatch.delenv(name, raising=False)
    assert settings_after_opening_a_gpu("6.8.0-generic") == ["expandable_segments:True"]
    assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    assert settings_after_opening_a_gpu("5.15.167.4-microsoft-standard-WSL2") == []
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync")
    assert settings_after_opening_a_gpu("6.8.0-generic") == []


def test_no_garbage_is_collected_during_a_capture_and_even_a_failed_one_turns_it_on_again(monkeypatch):
    def step():
        raise RuntimeError(f"collecting: {gc.isenabled()}")

    monkeypatch.setattr(torch, "cuda", MagicMock(graph=lambda *_, **__: nullcontext()))
    torch.cuda.stream.return_value = nullcontext()
    with pytest.raises(GraphError, match="collecting: False"):
        CudaRecorder(torch.device("cuda", 0)).capture(step, [])
    assert gc.isenabled()
