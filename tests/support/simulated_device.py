"""A second device over CPU memory, with CUDA's rules: tensors of two devices do not mix, reading a value
waits, and a captured step is replayed operation by operation, on the memory that it first used.

`install` changes PyTorch for good, so it needs a process of its own. PyTorch's own stand-ins would not do:
fake "cuda" tensors abort in autograd, and "meta" has no values and misses mixed devices.
"""

import contextlib
import traceback

import torch
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from mocl_dist.backbones.execution.devices import RECORDERS
from mocl_dist.backbones.execution.graphs import GraphError

NAME, CPU, aten = "sim", torch.device("cpu"), torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READS_VALUES = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten._unique2}

waits = []  # the line of the package behind each wait for the device
_tape = None  # the operations of the capture that is under way


def install():
    _setup_privateuseone_for_python_backend(NAME)
    RECORDERS[NAME] = Recorder
    module, tensor = getattr(torch, NAME), torch.tensor

    def placed_tensor(data, device=None, **options):
        # Transformers calls this to learn whether it builds on `meta`, and so must fill buffers in later.
        return tensor(data, device=CPU, **options).to(device or torch.empty(0).device)

    # These two work below the level that can be intercepted.
    torch.tensor = placed_tensor
    torch.Tensor.pin_memory = lambda self: self
    # What recomputing asks of a device. Stopping early raises an exception through the interception.
    module.get_rng_state = lambda *_: torch.get_rng_state()
    module.set_rng_state = lambda state, *_: torch.set_rng_state(state)
    module.device = lambda *_: contextlib.nullcontext()
    module.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    checkpoint._enable_checkpoint_early_stop = False
    torch.autograd.set_multithreading_enabled(False)


class Simulation(TorchDispatchMode):
    """Within it, tensors can be made on the device."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{NAME}:0")
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    # With these, `Module.to` replaces a parameter instead of assigning its `data`.
    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["held"])


class Recorder:
    budget_used = 0.0

    def __init__(self, device):
        pass

    def warm_up(self, step, inputs):
        return step(*inputs)

    def capture(self, step, inputs):
        global _tape
        _tape = tape = []
        try:
            outputs = step(*inputs)
        finally:
            _tape = None

        def replay():
            with torch.no_grad(), _disable_current_modes():
                for operation, arguments, options, first in tape:
                    results = operation(*arguments, **options)
                    if not operation._schema.is_mutable:
                        for old, new in zip(_tensors(first), _tensors(results), strict=True):
                            old.data.copy_(new)
            return outputs

        return replay

    def wait(self):
        pass


def _run(operation, arguments, options):
    tensors, target = _tensors([arguments, list(options.values())]), options.get("device")
    there = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, OnDevice)}
    if not there and (target is None or target.type != NAME):
        return operation(*arguments, **options)
    on_device = target.type == NAME if target else True
    if operation is aten.copy_.default:
        on_device = isinstance(arguments[0], OnDevice)
    _check(operation.overloadpacket, arguments, options, tensors, on_device)

    arguments = _mapped(lambda tensor: getattr(tensor, "held", tensor), arguments)
    options = {name: getattr(value, "held", value) for name, value in options.items()}
    options |= {"device": CPU} if target else {}
    results = operation(*arguments, **options)
    if _tape is not None and not operation.is_view:
        _tape.append((operation, arguments, options, results))
    if not on_device:
        return results
    changed = there if operation._schema.is_mutable else {}
    return _mapped(lambda tensor: changed[id(tensor)] if id(tensor) in changed else OnDevice(tensor), results)


def _check(operation, arguments, options, tensors, on_device):
    hosted = [tensor for tensor in tensors if not isinstance(tensor, OnDevice)]
    if operation in (aten._to_copy, aten.copy_):
        if not on_device or (hosted and (_tape is not None or not options.get("non_blocking"))):
            _wait()
        return
    if operation in INDEXING and isinstance(arguments[0], OnDevice):  # indices may be on the CPU
        indices = _tensors(arguments[1])
        if any(index.dtype == torch.bool or not isinstance(index, OnDevice) for index in indices):
            _wait()
        hosted = [tensor for tensor in _tensors(arguments[2:]) if not isinstance(tensor, OnDevice)]
    elif operation in READS_VALUES:
        _wait()
    if len(hosted) < len(tensors) and any(tensor.ndim for tensor in hosted):
        raise RuntimeError(f"{operation} got tensors on two devices")


def _wait():
    lines = (f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_stack(None))
    waits.append(next((line for line in lines if "/mocl_dist/" in line), "outside the package"))
    if _tape is not None:
        raise GraphError(f"a wait for the device while capturing, at {waits[-1]}")


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def _mapped(change, value):
    if isinstance(value, list | tuple):
        return [_mapped(change, part) for part in value]
    return change(value) if isinstance(value, torch.Tensor) else value
