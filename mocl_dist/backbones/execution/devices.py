"""What only a GPU does, or only a CPU. Everything else runs the same code on every device."""

import gc
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from weakref import WeakSet, finalize

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mocl_dist.backbones.execution.graphs import GraphError, Recorder, Replay, Step
from mocl_dist.backbones.execution.memory import is_out_of_memory
from mocl_dist.backbones.execution.nvidia import count_captured_nodes
from mocl_dist.backbones.execution.usage import gpu_memory

CACHED_KERNELS = 64  # enough for one step's shapes: with 16, a stage took a third longer
NODE_BYTES = 10 * 1024  # the most GPU memory that the driver is known to take for a kernel in a graph
GRAPH_SHARE = 0.25  # the graphs' budget, as a share of the memory that a worker may use


def dropout_generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


def limit_cached_kernels() -> None:
    """Limits the CPU kernel caches of oneDNN and PyTorch, which each hold 1,024 kernels by default.

    bf16 needs new kernels for each shape, so the caches would take gigabytes. Both libraries read their limit
    when they build their first kernel.
    """
    for limit in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(limit, str(CACHED_KERNELS))


def set_up_cuda() -> None:
    _use_only_built_kernels()
    _use_expandable_segments()
    # By default cuBLAS may round a product's partial sums to bf16.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def _use_expandable_segments() -> None:
    """Lets the allocator's blocks grow, so that a small graph captured early does not fragment the pool.

    The user's own settings of the allocator win. WSL's driver can fail on such blocks.
    """
    has_settings = os.getenv("PYTORCH_ALLOC_CONF") or os.getenv("PYTORCH_CUDA_ALLOC_CONF")
    if not has_settings and "microsoft" not in platform.release().lower():
        # The variables would come too late, since looking for a GPU has already read them.
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def _use_only_built_kernels() -> None:
    """Stops PyTorch from using Triton, which needs a compiler and Python's headers on every node.

    TORCH_DISABLE_NATIVE_JIT would come too late in a process that has already imported PyTorch.
    """
    if overrides := getattr(torch.backends, "python_native", None):  # older releases have none
        for language in overrides.all_dsls:
            getattr(overrides, language).disable()


def attention_kernels(device: torch.device) -> AbstractContextManager:
    """Selects the same attention kernel on every GPU.

    cuDNN's kernel is left out because it plans again for each shape, and tightly padded batches have many.
    """
    if device.type == "cuda":
        return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
    return nullcontext()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A collection could destroy a discarded backbone's graphs, which CUDA forbids during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _refusing_synchronization() -> Iterator[None]:
    """PyTorch then refuses before CUDA does. A capture that fails inside CUDA would leak its memory pool."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._replays: WeakSet[Replay] = WeakSet()
        self._generator = dropout_generator(device)

    @property
    def budget_used(self) -> float:
        return gpu_memory.in_graphs / (GRAPH_SHARE * gpu_memory.allowed)

    def warm_up(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        # Release the memory cached by earlier graphs and other streams, which this stream cannot use.
        torch.cuda.empty_cache()
        with self._on_stream():
            return step(*inputs)

    def capture(self, step: Step, inputs: Sequence[Tensor]) -> Replay:
        if not self._replays:  # a memory pool is freed with its last graph
            self._pool = torch.cuda.graph_pool_handle()
        graph, before = torch.cuda.CUDAGraph(), self._generator.clone_state()
        try:
            # Other threads, such as NCCL's watchdog, may call CUDA meanwhile.
            capturing = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
            with _without_garbage_collection(), self._on_stream(), capturing, _refusing_synchronization():
                outputs = step(*inputs)
                # An estimate, because the card's free memory also changes with other workers' work.
                size = NODE_BYTES * count_captured_nodes(self._stream.cuda_stream)
        except RuntimeError as error:
            self._generator.graphsafe_set_state(before)  # the old state may be stuck in capture mode
            if is_out_of_memory(error):  # the caller retries with a leaner memory setting
                raise
            raise GraphError(f"a step could not be captured: {error}") from error

        def replay() -> tuple[Tensor, ...]:
            graph.replay()
            return outputs

        gpu_memory.charge(size)
        finalize(replay, gpu_memory.refund, size).atexit = False
        self._replays.add(replay)
        return replay

    def wait(self) -> None:
        torch.cuda.synchronize(self._stream.device)

    def _on_stream(self) -> ExitStack:
        """A context that runs on the recorder's stream.

        On exit it lets that stream finish and restores the previous one, even when a capture fails.
        """
        self._stream.wait_stream(torch.cuda.current_stream())
        stack = ExitStack()
        stack.enter_context(torch.cuda.stream(self._stream))
        stack.callback(self._stream.synchronize)
        return stack


RECORDERS: dict[str, Callable[[torch.device], Recorder]] = {"cuda": CudaRecorder}  # by device type


@contextmanager
def restoring_torch_settings(device: torch.device) -> Iterator[None]:
    """Undoes changes to PyTorch's global switches, so that a plugin's do not reach the next job."""
    dtype, precision = torch.get_default_dtype(), torch.get_float32_matmul_precision()
    autocasts = torch.is_autocast_enabled(device.type)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_autocast_enabled(device.type, autocasts)
        if torch.get_float32_matmul_precision() != precision:
            torch.set_float32_matmul_precision(precision)
