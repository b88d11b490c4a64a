"""A small batch with modules, weights and a head, for any backbone."""

import gc
import re
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from mocl_dist.backbones.base import Readout
from mocl_dist.backbones.execution.devices import RECORDERS
from mocl_dist.backbones.frozen import FrozenBackbone
from mocl_dist.backbones.loading import load_network, open_device
from mocl_dist.data.tokens import Tokens
from mocl_dist.modules.base import ModuleKind
from mocl_dist.modules.composition import Composition
from mocl_dist.modules.lora import lora_factors
from mocl_dist.registry import Registry
from tests.support.engines import skip_without
from tests.support.inline import Inline
from tests.support.models import tiny_bert, tiny_model, tiny_t5
from tests.support.tasks import write_sweep

PROJECTIONS = ("query", "key", "value", "output")
LABELS = ((10, 1), (11, 12, 13, 1), (11, 12, 14, 15, 1), (11, 16, 1), (11, 1))

SMALLEST = {
    "t5": partial(tiny_t5, num_layers=1),
    "bert": partial(tiny_bert, num_hidden_layers=1),
    "llama": partial(tiny_model, dropout=0.1, num_hidden_layers=1),
}

kind_named = Registry().kind


def backbone_of(model, engine="torch", setting="resident", device="cpu"):
    skip_without(engine)
    return FrozenBackbone(load_network(model), open_device(device), engine, setting)


class Recorder:
    budget_used = 0.0

    def __init__(self):
        self.inputs, self.outputs, self.warm_ups = [], [], 0

    def warm_up(self, step, inputs):
        self.warm_ups += 1
        return step(*inputs)

    def capture(self, step, inputs):
        self.inputs.append(inputs)
        self.outputs.append(step(*inputs))
        return lambda: step(*inputs)

    def wait(self):
        pass


def graphed(model, engine="torch", setting="resident", kind=Recorder):
    recorder = kind()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECORDERS, "cpu", lambda _: recorder)
        return backbone_of(model, engine, setting), recorder


@contextmanager
def step_down_to(backbone, setting, backward=False):
    """Runs out of memory in the middle of each of T5's passes, on every rung above `setting`."""

    def fail(*_):
        if backbone.memory_setting != setting:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def fail_on_the_way_back(_, __, output):
        if output.requires_grad:
            output.register_hook(fail)

    gc.freeze()  # a step down collects garbage, which would otherwise walk every imported library
    try:
        with backbone.network.encoder[-1].register_forward_hook(fail_on_the_way_back if backward else fail):
            yield
    finally:
        gc.unfreeze()
    assert backbone.memory_setting == setting


def random_rows(lengths, seed=0):
    draws = np.random.default_rng(seed)
    return [draws.integers(5, 90, length).tolist() for length in lengths]


@dataclass
class Case:
    rows: list
    targets: torch.Tensor
    kind: ModuleKind
    modules: list
    weights: torch.Tensor
    size: int
    readout: Readout

    @classmethod
    def of(cls, backbone, kind="prefix", sizes=(9, 3, 7), lengths=(5, 23, 1, 12, 12), seed=0, **params):
        kind, draws = kind_named(kind, **params), torch.Generator().manual_seed(seed)

        def placed(tensors):
            # Noise, because LoRA's zeros would hide half of its gradients.
            noisy = {name: x + 0.05 * torch.randn(x.shape, generator=draws) for name, x in tensors.items()}
            return {name: x.to(backbone.device).requires_grad_() for name, x in noisy.items()}

        modules = [placed(kind.create(backbone.geometry, size, draws)) for size in sizes]
        weights = torch.rand(len(lengths), len(sizes), generator=draws).to(backbone.device).requires_grad_()
        readout = Readout(LABELS, placed(backbone.new_head(len(LABELS), draws)))
        targets = torch.arange(len(lengths)) % len(LABELS)
        return cls(random_rows(lengths, seed), targets, kind, modules, weights, sizes[-1], readout)

    @property
    def tokens(self):
        return Tokens.of(self.rows)

    @property
    def composition(self):
        return self.kind.mix(self.modules, self.weights, self.size)

    def answers(self, backbone):
        """The target of each row of the logits."""
        tokens = [token for label in self.targets for token in self.readout.label_tokens[label]]
        return torch.tensor(tokens) if backbone.network.generates else self.targets

    def with_gradients(self, loss):
        """The loss, then its gradient for the weights, each module and the head."""
        groups = [*self.modules, self.readout.head]
        tensors = [self.weights, *(tensor for group in groups for tensor in group.values())]
        return [each.cpu() for each in (loss.detach(), *torch.autograd.grad(loss, tensors))]

    def train(self, backbone):
        return self.with_gradients(backbone.loss(self.tokens, self.targets, self.composition, self.readout))

    def choose(self, backbone):
        return backbone.choose(self.tokens, self.composition, self.readout)


@dataclass(frozen=True)
class EveryProjection(Composition):
    """Low-rank updates, held in fields that the base class does not have."""

    pairs: tuple = ()
    scale: float = 1.0

    @classmethod
    def of(cls, backbone, scale=1.0):
        draws = torch.Generator().manual_seed(0)

        def drawn(*shape):
            return (0.1 * torch.randn(shape, generator=draws)).to(backbone.device).requires_grad_()

        widths = [backbone.geometry.projection(name) for name in PROJECTIONS] * backbone.geometry.attentions
        return cls(pairs=tuple((drawn(2, into), drawn(out, 2)) for into, out in widths), scale=scale)

    def update(self, attention, projection, inputs):
        down, up = self.pairs[4 * attention + PROJECTIONS.index(projection)]
        return (self.scale * inputs.float() @ down.T @ up.T).to(inputs.dtype)


def assert_same(actual, expected, tolerance=1e-4):
    """To rounding, relative to each tensor's own size, which must not be zero."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def assert_lora_matches_peft(backbone, oracle, case, targets, **config):
    """Compares the loss, gradients and choices with the case's one module. `targets` names PEFT's layers."""
    import peft

    (module,) = case.modules
    assert lora_factors(module).keys() == targets.keys()
    config = peft.LoraConfig(r=case.size, target_modules=f".*\\.({'|'.join(targets.values())})", **config)
    peft.inject_adapter_in_model(config, oracle.model)
    pairs = {projection: [] for projection in targets}
    for projection, (downs, ups) in lora_factors(module).items():
        pattern = rf".*\.({targets[projection]})"
        layers = [layer for path, layer in oracle.model.named_modules() if re.fullmatch(pattern, path)]
        for layer, down, up in zip(layers, downs, ups, strict=True):
            pair = layer.lora_A["default"].weight, layer.lora_B["default"].weight
            pair[0].data, pair[1].data = down.detach(), up.detach().T
            pairs[projection].append(pair)

    composition = case.kind.mix([module], None, case.size)
    ours = backbone.loss(case.tokens, case.targets, composition, case.readout)
    theirs = oracle.loss(case.rows, case.targets, None, case.readout)
    (ours + theirs).backward()
    assert_same([ours], [theirs], tolerance=1e-5)
    for projection, gradients in lora_factors({key: x.grad for key, x in module.items()}).items():
        downs, ups = zip(*((down.grad, up.grad.T) for down, up in pairs[projection]), strict=True)
        assert_same(gradients, [torch.stack(downs), torch.stack(ups)], tolerance=1e-3)
    choices = backbone.choose(case.tokens, composition, case.readout)
    torch.testing.assert_close(
        (choices.classes, choices.confidence), oracle.choose(case.rows, None, case.readout)
    )


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def run_every_method(folder, model, kind, *overrides, **setup):
    """Two tasks in bf16, trained and scored under every router, for each method that takes this module."""
    registry = Registry()
    trained = [name for name in registry.names("method") if registry.method(name).traits.trains]
    methods = [name for name in trained if kind in (registry.method(name).modules or [kind])]
    fields = {
        "methods": methods,
        "orders": [["animals", "moods"]],
        "data": {"train_per_class": 3, "validation_per_class": 2, "test_rows": 6},
        "params": {"module": kind, "lr": 0.01, "prefix_length": 4, "epochs": 1, "batch_size": 3},
    }
    file = write_sweep(folder, model, **fields)
    inline = Inline(file, folder / "out", "backbone.precision=bf16", *overrides, **setup)
    return inline, {method: inline.result(method) for method in methods}


def loss_curves(folder, model, precision, device):
    """Of two whole `mocl` stages. Give the model no dropout, which each device draws in its own way."""
    fields = {
        "orders": [["animals", "moods"]],
        "data": {"train_per_class": 4, "validation_per_class": 2, "test_rows": 6},
        "params": {"lr": 0.01, "prefix_length": 4, "epochs": 3, "patience": 3},
    }
    folder.mkdir()
    file = write_sweep(folder, model, **fields)
    # One epoch for the first stage, so that rounding cannot change which epoch the second builds on.
    overrides = f"backbone.precision={precision}", "params.tasks.animals.epochs=1"
    inline = Inline(file, folder / "out", *overrides, device=device)
    stages = inline.train(inline.run_of("mocl").chain).values()
    losses = [epoch["loss"] for stage in stages for epoch in stage.record.facts["epochs"]]
    return losses, inline.runner.backbone.graph_check


def assert_rounds_no_worse(actual, rounded, exact):
    """bf16's error differs from kernel to kernel, so it is held to a few times that of a CPU's bf16."""
    for ours, theirs, right in zip(actual, rounded, exact, strict=True):
        assert (ours - right).norm() <= 4 * (theirs - right).norm() + 0.03 * right.norm()


def compare_engines_on_a_gpu(*models):
    for model, (setting, plain_setting) in product(models, [("resident",) * 2, ("offload", "recompute")]):
        results = []
        for backbone in (
            backbone_of(model, *setting, "cuda")
            for setting in [("deepspeed", setting), ("torch", plain_setting)]
        ):
            torch.manual_seed(0)
            case = Case.of(backbone, "prefix" if backbone.network.capturable else "lora")
            results.append([*case.train(backbone), case.choose(backbone).confidence])
        assert_same(*results)
